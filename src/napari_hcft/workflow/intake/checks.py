"""Checking a cohort's classes, rows and slides, and naming every problem before any compute."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from napari_hcft.cohort.entries import (
    Entry,
    class_names,
    grouped,
    misplaced_normal,
    order_is_obvious,
    parse_entry,
)
from napari_hcft.cohort.splits import complete_splits, reasons_not_to_train
from napari_hcft.cohort.table import Row, read_table
from napari_hcft.errors import HcftError, did_you_mean, some_of
from napari_hcft.exchange.features import FeatureFile, describe_features
from napari_hcft.execution.batch import each_slide_in_threads
from napari_hcft.progress import Reporter, Stage
from napari_hcft.settings import Task, TaskKind, validated
from napari_hcft.slides import open_slide
from napari_hcft.slides.grid import patch_span
from napari_hcft.slides.opening import find_slides, fingerprint
from napari_hcft.store.config import Config
from napari_hcft.workflow.features.tiling import slides_taking
from napari_hcft.workflow.intake.annotation_checks import check_annotations
from napari_hcft.workflow.intake.feature_checks import check_fit, other_magnifications
from napari_hcft.workflow.intake.findings import Intake
from napari_hcft.workflow.intake.leaks import check_leaks
from napari_hcft.workflow.intake.matching import Files, name_key

__all__ = ["Intake", "check_rows", "choose_task", "table_classes", "take_in"]

_FEWEST_SLIDES = 3


@dataclass(frozen=True)
class _Checked:
    entry: Entry
    path: Path
    """The slide, or its imported features."""
    content: str
    enlarged_from: float | None = None
    """The slide's pixel size, if it has less detail than the patches."""
    features: FeatureFile | None = None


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
    labels = {row.label for row in rows}
    if unused := [name for name in names if name.casefold() not in set(map(str.casefold, labels))]:
        raise HcftError(
            f"{table}: no slide is labelled '{unused[0]}'.{did_you_mean(unused[0], sorted(labels))}"
        )
    if normal and kind == "subtypes":
        if normal.casefold() not in map(str.casefold, names):
            raise HcftError(f"The normal class '{normal}' is none of the classes ({', '.join(names)}).")
        names.sort(key=lambda name: name.casefold() != normal.casefold())
    return validated(Task, {"classes": names, "kind": kind, "normal": normal}, table)


def table_classes(table: Path, columns: Mapping[str, str], groups: Mapping[str, Sequence[str]]) -> list[str]:
    """The labels in a table, for a person to put in order."""
    names = class_names(grouped(read_table(table, columns), groups))
    return [name for name in names if name not in groups] + [name for name in groups if name in names]


def take_in(
    intake: Intake,
    rows: Sequence[Row],
    config: Config,
    slide_mpp: float | None,
    report: Reporter,
    earlier: Mapping[str, Entry] | None = None,
) -> None:
    """Check rows that have been matched with their files, and add them to `intake` with their splits.

    A slide in `earlier`, which the study has already, stays as it was if its new row is unusable.
    """
    check_rows(intake, rows, config, slide_mpp, report, earlier)
    intake.entries = complete_splits(sorted(intake.entries, key=lambda e: e.id), config.settings.seed)
    intake.blockers += reasons_not_to_train(intake.entries, intake.task)
    intake.notes += _rare_classes(intake)
    if any(row.split for row in rows) and (blank := sum(not row.split for row in rows)):
        intake.notes.append(f"Rows with no split join their patient's, or else training: {blank} of them.")
    check_annotations(intake, config, report)


def check_rows(
    intake: Intake,
    rows: Sequence[Row],
    config: Config,
    slide_mpp: float | None,
    report: Reporter,
    earlier: Mapping[str, Entry] | None = None,
) -> None:
    """The part of `take_in` that holds whether or not anything is to be trained."""
    earlier = earlier or {}
    slides = Files(config.slides, find_slides(config.slides)) if config.features and config.slides else None

    entries, corrected = _parse_rows(intake, rows), set()
    # In a study that has slides already, --slide-mpp must not change those that are only listed again.
    if config.slides and not config.features and not earlier:
        corrected = slides_taking(slide_mpp, {e.id: config.slides / e.file for e in entries}, report)

    def check(entry: Entry) -> _Checked:
        if entry.id in corrected and entry.mpp is None:
            entry = replace(entry, mpp=slide_mpp)
        if config.features:
            return _check_features(entry, config, slides, slide_mpp)
        return _check_slide(entry, config, slide_mpp)

    outcome = each_slide_in_threads(check, entries, Stage.INTAKE, report)
    intake.unusable += map(str, outcome.failures.values())
    checked = {each.entry.id: each for each in outcome.results.values()}
    if config.features:
        files = {name: (each.path, each.features) for name, each in checked.items() if each.features}
        for name in other_magnifications(intake, files, config, earlier):
            del checked[name], files[name]
        intake.imported = dict(files.values())
    intake.entries = list({**earlier, **{name: each.entry for name, each in checked.items()}}.values())
    check_leaks(intake, {name: (each.path, each.content) for name, each in checked.items()}, earlier)
    if enlarged := [each.enlarged_from for each in checked.values() if each.enlarged_from]:
        intake.notes.append(
            f"At up to {max(enlarged):.3g} µm per pixel, {len(enlarged)} slide(s) have less detail than "
            f"the patches' {config.settings.patches.mpp:g}, and will be enlarged."
        )


def _parse_rows(intake: Intake, rows: Sequence[Row]) -> list[Entry]:
    """One entry for each slide whose rows can be read, and agree."""
    accepted: dict[str, Entry] = {}
    repeated, disputed = [], set()
    for row in rows:
        try:
            entry = parse_entry(row, intake.task)
        except HcftError as error:
            intake.unusable.append(str(error))
            continue
        key = row.slide.casefold()
        if key not in accepted:
            accepted[key] = entry
        elif accepted[key] == entry:
            repeated.append(entry.id)
        else:
            disputed.add(key)
            intake.unusable.append(f"{row.where}: '{row.slide}' is listed before, with other values.")
    if repeated := [slide for slide in dict.fromkeys(repeated) if slide.casefold() not in disputed]:
        intake.notes.append(f"Listed more than once, and used once: {some_of(repeated)}.")
    return [entry for key, entry in accepted.items() if key not in disputed]


def _check_slide(entry: Entry, config: Config, slide_mpp: float | None) -> _Checked:
    assert config.slides
    path, patches = config.slides / entry.file, config.settings.patches
    with open_slide(path, mpp=entry.mpp) as slide:
        if slide.mpp is None and slide.pixel_size is None and slide_mpp is not None:
            return _check_slide(replace(entry, mpp=slide_mpp), config, None)
        is_enlarged = patch_span(slide, patches) < patches.size
        return _Checked(entry, path, fingerprint(path), slide.mpp if is_enlarged else None)


def _check_features(entry: Entry, config: Config, slides: Files | None, slide_mpp: float | None) -> _Checked:
    """Every row needs its feature file, and its slide is optional."""
    assert config.features
    path = config.features / entry.file
    entry = replace(entry, features=entry.file, file="")
    by_key = slides.by_key if slides else {}
    found = by_key.get(name_key(path.name)) or by_key.get(name_key(entry.id), [])
    if slides and len(found) == 1:
        with open_slide(slides.folder / found[0], mpp=entry.mpp, fallback_mpp=slide_mpp) as slide:
            entry = replace(entry, file=found[0], mpp=slide.mpp)
            described = describe_features(path, entry.mpp, config.settings.patches)
            check_fit(path, described, slide)
    else:
        entry = replace(entry, mpp=entry.mpp or slide_mpp)
        described = describe_features(path, entry.mpp, config.settings.patches)
    return _Checked(entry, path, fingerprint(path), features=described)


def _rare_classes(intake: Intake) -> list[str]:
    """They are often a slip in one cell."""
    classes, counts = intake.task.classes, Counter(entry.label for entry in intake.entries)
    return [
        f"Only {count} slide(s) are '{classes[label]}', too few to learn and test it."
        + did_you_mean(classes[label], set(classes) - {classes[label]})
        for label, count in sorted(counts.items())
        if count < _FEWEST_SLIDES
    ]
