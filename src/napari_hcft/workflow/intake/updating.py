"""Laying a new label table over a study's own rows, and following files that have moved."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from napari_hcft.cohort.entries import by_patient
from napari_hcft.cohort.table import Row, Table
from napari_hcft.cohort.vocabulary import marks_no_value
from napari_hcft.errors import SlideError, some_of
from napari_hcft.slides.opening import fingerprint, main_file
from napari_hcft.store.entries import read_rows
from napari_hcft.workflow.intake.findings import Intake
from napari_hcft.workflow.intake.leaks import with_patients
from napari_hcft.workflow.intake.matching import Files, match_rows, name_key
from napari_hcft.workflow.state import State


def updated_rows(
    intake: Intake, state: State, files: Files, table: Table | None
) -> tuple[list[Row], dict[str, str]]:
    """The rows of a study after an update, each with its `file` in `files`.

    Returns
    -------
    rows
        The study's own first. A slide whose file is gone has none.
    renamed
        The old id of each slide that the table lists under its file's new name, by new id.
    """
    source = state.folder.entries.name if table else ""
    own = [
        replace(row, table=source, file=row.features if state.config.features else row.file)
        for row in read_rows(state.folder.entries)
    ]
    places = {row.slide: file for row in own if (file := _find_by_name(row, files))}
    followed = _find_by_content([row.slide for row in own if row.slide not in places], state, files, places)
    places |= followed
    if followed:
        intake.notes.append(f"Found by content: {some_of([f'{s} is now {f}' for s, f in followed.items()])}.")
    known = {name_key(slide): file for slide, file in places.items()}
    matched = match_rows(intake, table or Table([]), files, known)
    listed = {name_key(row.slide) for row in table or ()}
    for row in own:
        if row.slide not in places and name_key(row.slide) not in listed:
            intake.unusable.append(_not_found(row, files))

    own = [replace(row, file=places[row.slide]) for row in own if row.slide in places]
    by_file = {row.file: row for row in own}
    names_patients = any(not marks_no_value(row.patient) for row in table or ())
    changed, added, renamed = [], [], {}
    for row in matched:
        if not (old := by_file.get(row.file)):
            added.append(row)
            continue
        if names_patients and old.patient == old.slide:  # It only stood in for a patient until now.
            old = replace(old, patient="")
        if old.slide in followed and name_key(old.slide) not in listed:
            renamed[row.slide] = old.slide
            changed.append(_laid_over(row, old))
        else:
            changed.append(replace(_laid_over(row, old), slide=old.slide))
    changed = with_patients(intake, changed, required=names_patients)
    added = with_patients(intake, added, required=names_patients or _needs_patients(state))
    replaced = {by_file[row.file].slide for row in changed}
    return [*(row for row in own if row.slide not in replaced), *changed, *added], renamed


def _find_by_name(row: Row, files: Files) -> str | None:
    """Where it was, or the only file of its name in any letter case, ending or subfolder."""
    namesakes = files.by_key.get(name_key(row.file), [])
    if row.file in namesakes:
        return row.file
    if row.file and not namesakes:
        with suppress(SlideError):  # The search may list it otherwise, as it does a file of several scenes.
            main_file(files.folder / row.file)
            return row.file
    namesakes = namesakes or files.by_key.get(name_key(row.slide), [])
    return namesakes[0] if len(namesakes) == 1 else None


def _find_by_content(
    missing: Sequence[str], state: State, files: Files, places: Mapping[str, str]
) -> dict[str, str]:
    """For slides whose files are gone, the files of no other row that hold what theirs held."""
    wanted = {state.content(slide): slide for slide in missing}
    found: dict[str, str] = {}
    for file in files.apart_from(places.values()) if wanted else ():
        with suppress(SlideError):
            if slide := wanted.get(fingerprint(files.folder / file)):
                found.setdefault(slide, file)
    return found


def _not_found(row: Row, files: Files) -> str:
    if len(namesakes := files.by_key.get(name_key(row.file), [])) > 1:
        return f"{row.where}: '{row.slide}' could be {' or '.join(namesakes)}."
    return f"{row.where}: there is no slide '{row.slide}' in {files.folder}."


def _laid_over(row: Row, old: Row) -> Row:
    """What the new row leaves blank stays as it was."""
    others = dict(old.others)
    for heading, cell in row.others:
        others[heading] = cell or others.get(heading, "")
    return replace(
        row,
        patient=old.patient if marks_no_value(row.patient) else row.patient,
        split=row.split or old.split,
        mpp=row.mpp or old.mpp,
        others=tuple(others.items()),
    )


def _needs_patients(state: State) -> bool:
    """Whether a new slide may well be a known patient's: some have several, or their column was named."""
    patients = by_patient(entry for entry in state.entries.values() if "#" not in entry.file)
    return "patient" in state.config.columns or any(len(slides) > 1 for slides in patients.values())
