"""Scoring a finished model on another cohort. Nothing in the model changes."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from napari_hcft.cohort.entries import Split
from napari_hcft.cohort.patients import patient_key
from napari_hcft.errors import HcftError, bulleted, some_of
from napari_hcft.files import PathLike, write_text, writing_folder
from napari_hcft.progress import Reporter, silent
from napari_hcft.specs import slide_digest
from napari_hcft.store.folder import StudyFolder
from napari_hcft.workflow.inference.prediction import Model, load_model
from napari_hcft.workflow.inference.tables import write_tables
from napari_hcft.workflow.intake.external import take_in_external
from napari_hcft.workflow.results.calls import Calls, SplitResult, map_results
from napari_hcft.workflow.results.evaluation import Sites, as_json, site_results
from napari_hcft.workflow.results.truth import Truth
from napari_hcft.workflow.rounds.provenance import round_of
from napari_hcft.workflow.state import State


@dataclass(frozen=True)
class Validation:
    """The results of `validate`.

    Attributes
    ----------
    result : SplitResult
        The figures, as for a split in `Study.evaluate`.
    sites : Sites or None
        The figures by site, if the table has such a column.
    unfamiliar : list of str
        The slides that are unlike those that the model learnt from. They count in the figures.
    failures : dict
        The slides that could not be scored, with the cause.
    notes : list of str
        What was left out of the table, and what could not be checked.
    """

    result: SplitResult
    sites: Sites | None
    unfamiliar: list[str]
    failures: dict[str, str]
    notes: list[str]


def validate(
    model: Model | PathLike,
    *,
    slides: PathLike,
    labels: PathLike,
    out: PathLike,
    annotations: PathLike | None = None,
    groups: Mapping[str, Sequence[str]] | None = None,
    columns: Mapping[str, str] | None = None,
    slide_mpp: float | None = None,
    skip_unusable: bool = False,
    device: str = "auto",
    progress: Reporter = silent,
) -> Validation:
    """Score a model's calls and maps on slides that it has never seen, as from another hospital.

    Parameters
    ----------
    model : Model, str or Path
        A model, its file, or a study for its best round.
    slides : str or Path
        A folder of slides or, for a model of imported features, of feature files.
    labels : str or Path
        Their label table. Every row counts, whatever its split.
    out : str or Path
        A new or empty folder for `results.json`, `predictions.csv`, `lesions.csv` and `report.html`.
    annotations : str or Path, optional
        A folder of lesion outlines, to score the maps.
    groups : mapping, optional
        For each of the model's classes, the names that this table has for it.
    columns, slide_mpp, skip_unusable
        As for `Study.create`.

    Returns
    -------
    Validation

    Raises
    ------
    HcftError
        If the model has learnt from any of these slides or patients.

    Examples
    --------
    >>> validate("study", slides="leeds", labels="leeds.xlsx", out="leeds-results").result.auc
    """
    from napari_hcft.workflow.results.reporting import write_validation_report  # Loads matplotlib.

    model = model if isinstance(model, Model) else load_model(model, device=device)
    task, known_as = model.spec.task, model.study.config.groups if model.study else {}
    config, intake = take_in_external(
        model.spec, slides, Path(labels), annotations, groups or known_as, columns, slide_mpp, progress
    )
    if intake.blockers or not intake.entries or (intake.unusable and not skip_unusable):
        advice = "" if intake.blockers else "\nFix them, or leave these slides out with --skip-unusable."
        headline = f"{labels}: nothing was scored, because of these problems."
        raise HcftError(bulleted(headline, intake.unusable + intake.blockers) + advice)
    with TemporaryDirectory() as nowhere:
        cohort = State(StudyFolder(Path(nowhere)), config, {entry.id: entry for entry in intake.entries})
        notes = [*intake.notes, *intake.unusable, *_refuse_known(model, cohort, Path(labels))]
        for note in notes:
            logging.getLogger(__name__).warning(note)
        entries = cohort.in_learning_order(cohort.entries.values())
        with writing_folder(Path(out)) as folder:
            paths = [Path(slides, entry.features or entry.file) for entry in entries]
            outcome = model.on(cohort).predict_each(paths, folder, None, progress)
            if not (made := outcome.results):
                outcome.raise_failures()
            calls = Calls.of(
                entries,
                {entry.id: entry.label for entry in entries},
                lambda slide: list(made[slide].probability.values()) if slide in made else None,
            )
            validation = Validation(
                calls.result(len(entries), map_results(made, made.get, Truth(cohort), task)),
                site_results(cohort, calls),
                [slide for slide, prediction in made.items() if prediction.unfamiliar],
                {slide: str(error) for slide, error in outcome.failures.items()},
                notes,
            )
            write_tables(folder, task, outcome, {entry.id: cohort.label_of(entry) for entry in entries})
            write_text(folder / "results.json", as_json(validation))
            write_validation_report(folder / "report.html", cohort, model.spec, calls, made.get, validation)
    return validation


def _refuse_known(model: Model, cohort: State, table: Path) -> list[str]:
    """Returns a note on what could not be checked."""
    record = round_of(model.path)
    patients = (record.trained_on | record.validated_on) if record else {}
    digests = {*model.spec.learnt_from, *map(slide_digest, patients)}
    keys = {patient_key(patient) for patient in patients.values() if patient}
    entries = cohort.in_splits(Split.TEST)
    if seen := [entry.id for entry in entries if slide_digest(cohort.content(entry.id) or "") in digests]:
        raise HcftError(f"{table}: the model has learnt from {len(seen)} of these slides: {some_of(seen)}.")
    if shared := sorted({entry.patient for entry in entries if patient_key(entry.patient) in keys}):
        raise HcftError(
            f"{table}: the model has learnt from other slides of these patients: {some_of(shared)}. "
            "If they are different people, give them other ids in the table's patient column."
        )
    if record:
        return []
    unknown = "patients" if digests else "slides or patients"
    return [f"This model file does not say which {unknown} it learnt from. To check that, give its study."]
