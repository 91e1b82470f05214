"""Finding a study's tissue ahead of its rounds, and showing what was found."""

from functools import partial
from pathlib import Path

from napari_hcft.errors import HcftError, bulleted, some_of
from napari_hcft.exchange.contact_sheet import write_contact_sheets
from napari_hcft.execution.batch import each_slide_in_threads
from napari_hcft.progress import Reporter, Stage
from napari_hcft.slides import masks
from napari_hcft.slides.annotation_folder import find_slide_files
from napari_hcft.workflow.features.roster import Roster
from napari_hcft.workflow.state import State


def take_masks(state: State, folder: Path, report: Reporter) -> list[str]:
    """Read every mask, then store them all. Returns a note on each kind of file that was not used."""
    if folder == state.folder.path / "masks":
        raise HcftError(f"{folder}: is where the study keeps its own copies. Keep yours in another folder.")
    slides = {entry.id: entry.file for entry in state.entries.values()}
    found = find_slide_files(folder, slides, state.config.slides, tissue=True)
    if not found.files:
        raise HcftError(f"{folder}: holds no mask that is named after one of the slides.")

    def read(name: str, *, store: bool) -> None:
        with state.open_slide(name) as slide:
            given = masks.read_mask(found.files[name], slide, state.tissue(name, slide, painted=False))
        if store:
            state.keep_mask(name, given)

    names = list(found.files)
    failures = each_slide_in_threads(partial(read, store=False), names, Stage.TISSUE, report).failures
    if faulty := [error for name, error in failures.items() if error.args[0] == found.files[name]]:
        raise HcftError(bulleted(f"{folder}: nothing was written, because of these masks.", faulty))
    each_slide_in_threads(partial(read, store=True), names, Stage.TISSUE, report)
    if failures:
        return [*found.notes, f"Masks not read, as their slides cannot be: {some_of(list(failures))}."]
    return found.notes


def prepare_tissue(state: State, report: Reporter) -> None:
    Roster(state, list(state.entries.values()), state.settings.patches, report)
    store = state.folder.tissue
    doubts = {name: doubt for name in state.entries if (doubt := store.doubt(name)) is not None}
    write_contact_sheets(
        state.folder.contact_sheets,
        [(name, store.overlay(name)) for name in sorted(doubts, key=lambda n: -doubts[n])],
    )
