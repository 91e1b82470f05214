"""Making a new study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from napari_hcft.cohort.entries import grouped
from napari_hcft.cohort.split_files import read_splits
from napari_hcft.cohort.table import Row, Table, read_table
from napari_hcft.cohort.vocabulary import marks_no_label, marks_no_value
from napari_hcft.errors import HcftError, bulleted, some_of
from napari_hcft.files import PathLike, existing_folder
from napari_hcft.models.presets import PRESETS
from napari_hcft.progress import Reporter, silent
from napari_hcft.settings import DatasetName, Recipe, TaskKind, merged, validated
from napari_hcft.store.config import Config, write_config
from napari_hcft.store.entries import write_entries
from napari_hcft.store.folder import StudyFolder
from napari_hcft.study_settings import RECIPES, Settings
from napari_hcft.workflow.features.importing import common_settings
from napari_hcft.workflow.intake.checks import choose_task, take_in
from napari_hcft.workflow.intake.confounders import confounder_notes
from napari_hcft.workflow.intake.datasets import DATASETS
from napari_hcft.workflow.intake.findings import Intake
from napari_hcft.workflow.intake.leaks import with_patients
from napari_hcft.workflow.intake.matching import Files, match_rows, name_key
from napari_hcft.workflow.intake.preparing import prepare_tissue, take_masks
from napari_hcft.workflow.intake.updating import updated_rows
from napari_hcft.workflow.state import State


@dataclass(frozen=True)
class Draft:
    """A study that has been checked but not written."""

    table: Path
    config: Config
    intake: Intake
    masks: Path | None = None
    replaces: bool = False

    def write(self, path: Path, *, skip_unusable: bool, progress: Reporter) -> None:
        """Write the study and find its tissue."""
        intake, folder = self.intake, StudyFolder(path)
        if intake.blockers or (intake.unusable and not skip_unusable):
            headline = f"{self.table}: nothing was written, because of these problems."
            advice = "" if intake.blockers else "\nFix them, or leave these slides out with --skip-unusable."
            raise HcftError(bulleted(headline, intake.unusable + intake.blockers) + advice)
        if not self.replaces:
            check_vacant(path)
        state = State(folder, self.config, {entry.id: entry for entry in intake.entries})
        if self.masks:
            intake.notes += take_masks(state, self.masks, progress)
        write_entries(folder.entries, intake.entries, intake.task)
        write_config(folder.config, self.config)
        prepare_tissue(state, progress)
        intake.notes += confounder_notes(state)


def check_vacant(path: Path) -> None:
    folder = StudyFolder(path)
    if folder.config.exists():
        raise HcftError(
            f"{path}: is already a study. Edit its slides.csv or study.toml, or choose a new folder."
        )
    for name in (folder.entries.name, "masks", "rounds", "features", "contact-sheets"):
        if (path / name).exists():
            raise HcftError(
                f"{path}: already holds '{name}', which a study needs for itself. Choose a new folder."
            )


def draft_study(
    *,
    slides: PathLike | None = None,
    labels: PathLike | None = None,
    features: PathLike | None = None,
    splits: PathLike | None = None,
    masks: PathLike | None = None,
    dataset: DatasetName | None = None,
    classes: Sequence[str] = (),
    groups: Mapping[str, Sequence[str]] | None = None,
    task: TaskKind = "ordered",
    normal: str | None = None,
    annotations: PathLike | None = None,
    teach_from: PathLike | None = None,
    complete_outlines: bool = False,
    recipe: Recipe = "default",
    settings: Mapping[str, Any] | None = None,
    slide_mpp: float | None = None,
    columns: Mapping[str, str] | None = None,
    progress: Reporter = silent,
) -> Draft:
    """Check what a study would be made of, writing nothing. The arguments are those of `Study.create`."""
    if recipe not in RECIPES:
        raise HcftError(f"There is no recipe '{recipe}'. There are: {', '.join(RECIPES)}.")
    if not (slides or features):
        raise HcftError("Give a folder of slides with --slides, or of features with --features.")
    folder, values = existing_folder(slides), RECIPES[recipe]
    unannotated: tuple[str, ...] = ()
    if labels and not dataset:
        source, table = Path(labels), read_table(Path(labels), columns)
    elif dataset and folder and not labels and (known := DATASETS.get(dataset)):
        source, table = folder, Table(known.read_rows(folder))
        values = merged(values, known.settings)
        if not classes:
            classes, groups, task = known.classes, known.groups, known.kind
        annotations, unannotated = (
            annotations or (folder if known.has_annotations else None),
            known.unannotated,
        )
    else:
        raise HcftError(f"Give either a table with --labels, or one of {', '.join(DATASETS)} with --dataset.")
    if splits:
        table = _with_splits(table, Path(splits))
    rows = grouped(table, groups or {})
    values = merged(values, settings or {})
    values["task"] = choose_task(source, rows, classes or _covering(groups or {}, rows), task, normal)
    values["encoder"] = {} if features else _located(values.get("encoder", {}))
    chosen = validated(Settings, values, "Settings")
    config = Config(
        chosen,
        folder,
        existing_folder(features),
        existing_folder(annotations),
        teach_from=existing_folder(teach_from),
        complete_outlines=complete_outlines,
        unannotated=unannotated,
        groups=groups or {},
        columns=table.columns,
    )
    intake = Intake(chosen.task, notes=list(table.notes))
    names_patients = any(not marks_no_value(row.patient) for row in rows)
    rows = match_rows(intake, replace(table, rows=rows), Files.of(config))
    take_in(intake, with_patients(intake, rows, required=names_patients), config, slide_mpp, progress)
    if config.features and intake.imported:
        values = merged(values, common_settings(intake.imported, chosen.patches))
        values["rounds"] = min(chosen.rounds, int(chosen.selection.method != "wsi-ft"))
        config = replace(config, settings=validated(Settings, values, config.features))
    return Draft(source, config, intake, existing_folder(masks))


def draft_update(
    state: State,
    *,
    labels: PathLike | None = None,
    slides: PathLike | None = None,
    features: PathLike | None = None,
    annotations: PathLike | None = None,
    teach_from: PathLike | None = None,
    complete_outlines: bool | None = None,
    masks: PathLike | None = None,
    slide_mpp: float | None = None,
    columns: Mapping[str, str] | None = None,
    progress: Reporter = silent,
) -> Draft:
    """Check a study with new folders, or with the rows of `labels` added to its own or laid over them."""
    if features and not state.config.features:
        raise HcftError(f"{state.folder.path}: makes its own features. Start a new study from imported ones.")
    given = {"slides": slides, "features": features, "annotations": annotations, "teach_from": teach_from}
    folders: dict[str, Any] = {name: existing_folder(folder) for name, folder in given.items() if folder}
    config = replace(state.config, **folders)
    if complete_outlines is not None:
        config = replace(config, complete_outlines=complete_outlines)
    intake, table = Intake(config.settings.task), None
    if labels:
        table = read_table(Path(labels), columns, remembered=config.columns)
        table = replace(table, rows=grouped(table, config.groups))
        config = replace(config, columns={**config.columns, **table.columns})
        intake.notes += table.notes
    rows, renamed = updated_rows(intake, state, Files.of(config), table)
    earlier = dict(state.entries)
    for slide, old_id in renamed.items():
        earlier[slide] = replace(earlier.pop(old_id), id=slide)
    if (moved := features or slides) and not any(row.slide in earlier for row in rows):
        raise HcftError(
            f"{moved}: holds none of the study's slides. A study has one folder for them all, "
            f"so put new ones in or below {state.config.features or state.config.slides}."
        )
    take_in(intake, rows, config, slide_mpp, progress, earlier)
    source = Path(labels) if labels else state.folder.entries
    return Draft(source, config, intake, existing_folder(masks), replaces=True)


def _with_splits(table: Table, splits: Path) -> Table:
    """CLAM's split files leave some slides out on purpose."""
    split_of = {name_key(slide): split for slide, split in read_splits(splits).items()}
    if unknown := sorted(split_of.keys() - {name_key(row.slide) for row in table}):
        raise HcftError(
            f"{splits}: names {len(unknown)} slide(s) that have no label, such as '{unknown[0]}'."
        )
    rows = [replace(row, split=split) for row in table if (split := split_of.get(name_key(row.slide)))]
    notes = list(table.notes)
    if any(row.split for row in table):
        notes.append(f"The splits in {splits.name} replace the table's own.")
    if left_out := [row.slide for row in table if name_key(row.slide) not in split_of]:
        notes.append(f"In no split of {splits.name}, and left out: {some_of(left_out)}.")
    return replace(table, rows=rows, notes=notes)


def _covering(groups: Mapping[str, Sequence[str]], rows: Sequence[Row]) -> list[str]:
    """Groups give the order of the classes, if they take in every label."""
    labels = {row.label for row in rows if row.label and not marks_no_label(row.label)}
    return [name for name in groups if name in labels] if labels <= groups.keys() else []


def _located(encoder: Mapping[str, Any]) -> dict[str, Any]:
    """With whole paths, since the study will be run from elsewhere. What cannot be found is refused now."""
    located = dict(encoder)
    if weights := encoder.get("weights"):
        if not Path(weights).is_file():
            raise HcftError(f"{weights}: no such weights file.")
        located["weights"] = str(Path(weights).resolve())
    if (name := encoder.get("name")) and (Path(name).is_file() or Path(name, "config.json").is_file()):
        located["name"] = str(Path(name).resolve())
    elif name and name not in PRESETS:
        from napari_hcft.models.weights import repository_of  # Loads torch.

        repository_of(name)
    return located
