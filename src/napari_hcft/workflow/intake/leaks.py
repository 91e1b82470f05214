"""Checks that keep a patient, or a copy of a slide, from being both trained and tested on."""

import filecmp
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from napari_hcft.cohort.entries import Entry, tcga_patient
from napari_hcft.cohort.patients import join_patients, patient_key
from napari_hcft.cohort.splits import patients_in_two_splits
from napari_hcft.cohort.table import Row
from napari_hcft.cohort.vocabulary import marks_no_value
from napari_hcft.errors import some_of
from napari_hcft.slides.opening import main_file, slide_id
from napari_hcft.slides.paths import scene_number
from napari_hcft.workflow.intake.findings import Intake

# Uncompressed files of one size can share a fingerprint, if it samples only glass. Scans are larger.
_MAX_BYTES_TO_COMPARE = 256 * 2**20


def with_patients(intake: Intake, rows: Sequence[Row], *, required: bool) -> list[Row]:
    """The rows, each with a patient. Where patients are `required`, a row that names none is unusable."""
    complete, alone = [], 0
    for row in rows:
        if not marks_no_value(row.patient):
            complete.append(row)
        elif barcode := tcga_patient(row.slide):
            complete.append(replace(row, patient=barcode))
        elif required:
            marker = f" ('{row.patient}')" if row.patient else ""
            intake.unusable.append(
                f"{row.where}: the slide '{row.slide}' has no patient{marker}, though other slides have. "
                "Name its patient; if it is their only slide, its own id will do."
            )
        else:
            alone += 1
            complete.append(replace(row, patient=_own_patient(row)))
    if alone:
        intake.notes.append(
            "The table names no patients, so each slide counts as a patient of its own. If a column names "
            "them, give it as --patient-column, or a patient may be both trained and tested on."
        )
    return complete


def _own_patient(row: Row) -> str:
    """The scenes of one file are sections on one glass slide."""
    path = Path(row.file)
    return slide_id(path.name.rpartition("#")[0]) if scene_number(path) else row.slide


def check_leaks(
    intake: Intake, contents: Mapping[str, tuple[Path, str]], earlier: Mapping[str, Entry]
) -> None:
    """Join the patients who are one person, and refuse what would still leak.

    `contents` gives each slide's path and fingerprint, and `earlier` the slides that the study had.
    """
    respelt = _groups(intake.entries, lambda entry: patient_key(entry.patient))
    # Where a slide is its own patient, 7 and 007 are two files.
    respelt = [group for group in respelt if any(entry.patient != entry.id for entry in group)]
    barcodes = _groups(intake.entries, lambda entry: tcga_patient(entry.id).casefold())
    intake.entries, joined = join_patients(intake.entries, [*respelt, *barcodes])
    intake.entries, copied = join_patients(intake.entries, _allowed_copies(intake, contents, earlier))
    problems = patients_in_two_splits(intake.entries)
    intake.blockers += problems
    if joined:
        findings = intake.blockers if problems else intake.notes
        findings.append(
            f"By their spelling or their slides' barcodes, these are one patient each: {some_of(joined)}. "
            "If they are different people, give them ids that differ in more than zeros or punctuation."
        )
    if copied:
        intake.notes.append(f"These share a slide's file, so are one patient each: {some_of(copied)}.")


def _groups(entries: Iterable[Entry], key: Callable[[Entry], Hashable]) -> list[list[Entry]]:
    """The entries that share a key with another."""
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return [group for shared, group in groups.items() if shared and len(group) > 1]


def _allowed_copies(
    intake: Intake, contents: Mapping[str, tuple[Path, str]], earlier: Mapping[str, Entry]
) -> list[list[Entry]]:
    """Copies of one file that agree on their label, and on their split or patient. Others are refused."""
    readable = [entry for entry in intake.entries if entry.id in contents]
    allowed = []
    for alike in _groups(readable, lambda entry: contents[entry.id][1]):
        for copies in _identical(alike, contents):
            names = some_of([entry.features or entry.file for entry in copies])
            splits = {entry.split for entry in copies}
            together = len({e.patient.casefold() for e in copies}) == 1 or (
                len(splits) == 1 and None not in splits
            )
            if len(copies) == len(readable):
                intake.notes.append("All the slides are one file, so nothing can be learnt from them.")
            elif all(earlier.get(entry.id) == entry for entry in copies):
                intake.notes.append(f"These are copies of one file: {names}.")
            elif len({entry.label for entry in copies}) > 1:
                intake.blockers.append(
                    f"{names} are copies of one file, with different labels. List only one."
                )
            elif not together:
                intake.blockers.append(
                    f"{names} are copies of one file, which could be both trained and tested on. "
                    "List only one, or give them one patient."
                )
            else:
                allowed.append(copies)
    return allowed


def _identical(alike: Sequence[Entry], contents: Mapping[str, tuple[Path, str]]) -> list[list[Entry]]:
    """Of slides that share a fingerprint, the sets that really are copies."""
    copies: dict[Path, list[Entry]] = defaultdict(list)
    for entry in alike:
        path = main_file(contents[entry.id][0])
        original = next((known for known in copies if _same_bytes(known, path)), path)
        copies[original].append(entry)
    return [group for group in copies.values() if len(group) > 1]


def _same_bytes(first: Path, second: Path) -> bool:
    if first.samefile(second) or first.stat().st_size > _MAX_BYTES_TO_COMPARE:
        return True
    return filecmp.cmp(first, second, shallow=False)
