"""Matching a label table with a folder of slides, and naming every problem before any compute."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from napari_hcft.cohort.entries import (
    Entry,
    Split,
    class_names,
    grouped,
    misplaced_normal,
    order_is_obvious,
    parse_entry,
    tcga_patient,
)
from napari_hcft.cohort.splits import complete_splits, patients_in_two_splits, reasons_not_to_train
from napari_hcft.cohort.table import Row, read_table
from napari_hcft.errors import HcftError, did_you_mean, some_of
from napari_hcft.exchange.features import describe_features, feature_id, find_features
from napari_hcft.execution.batch import each_slide_in_threads
from napari_hcft.progress import Reporter, Stage
from napari_hcft.settings import Task, TaskKind, validated
from napari_hcft.slides import annotation_files, open_slide
from napari_hcft.slides.annotations import read_outlines
from napari_hcft.slides.grid import patch_span
from napari_hcft.slides.opening import files_by_slide, find_slides
from napari_hcft.store.config import Config

# Looking for near matches takes time in proportion to the square of the cohort.
_MAX_HINTS = 50
_FEWEST_SLIDES = 3


@dataclass
class Intake:
    """The slides that a study would have, and what stands in the way."""

    task: Task
    entries: list[Entry] = field(default_factory=list)
    unusable: list[str] = field(default_factory=list)
    """Rows and slides that cannot be used. A study can be made without them."""
    blockers: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def count(self, label: int, split: Split) -> int:
        return sum(entry.label == label and entry.split == split for entry in self.entries)


def choose_task(
    table: Path, rows: Sequence[Row], classes: Sequence[str], kind: TaskKind, normal: str | None
) -> Task:
    names = [name.strip() for name in classes] or class_names(rows)
    if not classes and kind == "ordered" and len(names) > 1 and not order_is_obvious(names):
        raise HcftError(
            f"{table}: the order of the classes decides what counts as a hard negative, and is not obvious. "
            f"List them mildest first, as in --classes {','.join(names[:10])}, or use --task subtypes."
        )
    if kind == "ordered" and (mildest := misplaced_normal(names)):
        raise HcftError(
            f"The classes are listed mildest first, so '{mildest}' cannot follow '{names[0]}'. "
            f"If any slide may hold '{names[0]}' tissue, make them subtypes, with that as the normal one."
        )
    labels = class_names(rows)
    if unused := [name for name in names if name.casefold() not in map(str.casefold, labels)]:
        raise HcftError(f"{table}: no slide is labelled '{unused[0]}'.{did_you_mean(unused[0], labels)}")
    if normal and kind == "subtypes":
        if normal.casefold() not in map(str.casefold, names):
            raise HcftError(f"The normal class '{normal}' is none of the classes ({', '.join(names)}).")
        names.sort(key=lambda name: name.casefold() != normal.casefold())
    return validated(Task, {"classes": names, "kind": kind, "normal": normal}, table)


def table_classes(table: Path, columns: Mapping[str, str], groups: Mapping[str, Sequence[str]]) -> list[str]:
    """The labels in a table, for a person to put in order."""
    names = class_names(grouped(read_table(table, columns), groups))
    return [name for name in names if name not in groups] + [name for name in groups if name in names]


def row_key(row: Row) -> str:
    """What a row's slide is matched by: its name without folder, ending or case."""
    return _key(row.slide.replace("\\", "/").rpartition("/")[2])


def _key(file_name: str) -> str:
    """macOS stores an accented letter as two characters."""
    return unicodedata.normalize("NFC", feature_id(file_name)).casefold()


def take_in(rows: Sequence[Row], config: Config, slide_mpp: float | None, report: Reporter) -> Intake:
    """With imported features, every row needs a feature file, and its slide is optional."""
    settings, intake = config.settings, Intake(config.settings.task)
    slides = _by_key(find_slides(config.slides)) if config.slides else {}
    source = config.features or config.slides
    assert source
    files = _by_key(find_features(config.features)) if config.features else slides
    _match_rows(intake, rows, files, source)

    enlarged: list[float] = []

    def checked(entry: Entry) -> Entry:
        if config.features:
            entry = replace(entry, features=entry.file, file="")
            describe_features(source / entry.features, entry.mpp, settings.patches)
            if not (config.slides and len(found := slides.get(_key(entry.id), [])) == 1):
                return replace(entry, mpp=entry.mpp or slide_mpp)
            with open_slide(found[0], mpp=entry.mpp, fallback_mpp=slide_mpp) as slide:
                return replace(entry, file=found[0].relative_to(config.slides).as_posix(), mpp=slide.mpp)
        with open_slide(source / entry.file, mpp=entry.mpp) as slide:
            if slide.mpp is not None or slide_mpp is None:
                if patch_span(slide, settings.patches) < settings.patches.size and slide.mpp:
                    enlarged.append(slide.mpp)
                return entry
        return checked(replace(entry, mpp=slide_mpp))

    outcome = each_slide_in_threads(checked, intake.entries, Stage.INTAKE, report)
    intake.unusable += map(str, outcome.failures.values())
    intake.blockers += patients_in_two_splits(intake.entries)
    intake.entries = complete_splits(list(outcome.results.values()), settings.seed)
    intake.blockers += reasons_not_to_train(intake.entries, settings.task)
    if not any(row.patient or tcga_patient(row.slide) for row in rows):
        intake.notes.append(
            "The table names no patients, so each slide counts as a patient of its own. If a column names "
            "them, give it as --patient-column, or a patient may be both trained and tested on."
        )
    if enlarged:
        intake.notes.append(
            f"At up to {max(enlarged):.3g} µm per pixel, {len(enlarged)} slide(s) have less detail than "
            f"the patches' {settings.patches.mpp:g}, and will be enlarged."
        )
    intake.notes += _rare_classes(intake)
    if any(row.split for row in rows) and (blank := sum(not row.split for row in rows)):
        intake.notes.append(f"Rows with no split join their patient's, or else training: {blank} of them.")
    if config.annotations:
        _check_annotations(intake, config.annotations, config.groups)
    return intake


def _rare_classes(intake: Intake) -> list[str]:
    """They are often a slip in one cell."""
    classes, counts = intake.task.classes, Counter(entry.label for entry in intake.entries)
    return [
        f"Only {count} slide(s) are '{classes[label]}', too few to learn and test it."
        + did_you_mean(classes[label], set(classes) - {classes[label]})
        for label, count in sorted(counts.items())
        if count < _FEWEST_SLIDES
    ]


def _by_key(paths: Iterable[Path]) -> dict[str, list[Path]]:
    files = defaultdict(list)
    for path in paths:
        files[_key(path.name)].append(path)
    return dict(files)


def _match_rows(intake: Intake, rows: Sequence[Row], files: Mapping[str, list[Path]], folder: Path) -> None:
    keys = list(map(row_key, rows))
    repeats = Counter(keys)
    unlisted = [feature_id(paths[0].name) for key, paths in files.items() if key not in repeats]
    accepted: dict[str, Entry] = {}
    disputed = set()
    for key, row in zip(keys, rows, strict=True):
        try:
            if not row.slide:
                raise HcftError(f"{row.where}: names no slide.")
            entry = parse_entry(row, intake.task)
            if key not in files:
                hint = did_you_mean(row.slide, unlisted) if len(intake.unusable) < _MAX_HINTS else ""
                raise HcftError(f"{row.where}: there is no slide '{row.slide}' in {folder}.{hint}")
            if len(files[key]) > 1:
                raise HcftError(f"{row.where}: '{row.slide}' could be {' or '.join(map(str, files[key]))}.")
            name = feature_id(files[key][0].name)
            entry = replace(
                entry,
                id=name,
                patient=row.patient or tcga_patient(name) or name,
                file=files[key][0].relative_to(folder).as_posix(),
            )
            if accepted.setdefault(key, entry) != entry:
                disputed.add(key)
                raise HcftError(f"{row.where}: '{row.slide}' is listed before, with other values.")
        except HcftError as error:
            intake.unusable.append(str(error))
    intake.entries = sorted(
        (entry for key, entry in accepted.items() if key not in disputed), key=lambda e: e.id
    )
    if repeated := [entry.id for key, entry in accepted.items() if repeats[key] > 1 and key not in disputed]:
        intake.notes.append(f"Listed more than once, and used once: {some_of(repeated)}.")
    if unlisted:
        intake.notes.append(f"Not listed, and left out: {some_of(unlisted)}.")


def _check_annotations(intake: Intake, folder: Path, groups: Mapping[str, Sequence[str]]) -> None:
    files = files_by_slide(folder, annotation_files.SUFFIXES)
    bare = []
    for entry in intake.entries:
        if path := files.get(entry.id.casefold()):
            try:
                read_outlines(path, intake.task, entry.label, groups)
            except HcftError as error:
                intake.blockers.append(str(error))
        elif entry.label in intake.task.lesions:
            bare.append(entry.id)
    if bare:
        intake.notes.append(f"No annotation file, so left out of patch-level scores: {some_of(bare)}.")
