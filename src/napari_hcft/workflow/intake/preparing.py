"""Finding a study's tissue ahead of its rounds, and showing what was found."""

from functools import partial
from pathlib import Path

from napari_hcft.errors import HcftError
from napari_hcft.exchange.contact_sheet import write_contact_sheets
from napari_hcft.execution.batch import each_slide_in_threads
from napari_hcft.progress import Reporter, Stage
from napari_hcft.slides import masks
from napari_hcft.slides.opening import files_by_slide
from napari_hcft.workflow.features.roster import Roster
from napari_hcft.workflow.state import State


def take_masks(state: State, folder: Path, report: Reporter) -> None:
    """All are read before any is kept. A slide that cannot be opened is left for the roster to record."""
    if folder == state.folder.path / "masks":
        raise HcftError(f"{folder}: is where the study keeps its own copies. Keep yours in another folder.")
    files = files_by_slide(folder, masks.SUFFIXES)

    def read(name: str, *, keep: bool) -> None:
        with state.open_slide(name) as slide:
            given = masks.read_mask(files[name.casefold()], slide, state.tissue(name, slide, painted=False))
        if keep:
            state.folder.tissue.write_painted(name, given)

    names = [name for name in state.entries if name.casefold() in files]
    if not names:
        raise HcftError(f"{folder}: holds no mask that is named after one of the slides.")
    for keep in (False, True):
        each_slide_in_threads(partial(read, keep=keep), names, Stage.TISSUE, report)


def prepare_tissue(state: State, report: Reporter) -> None:
    Roster(state, list(state.entries.values()), state.settings.patches, report)
    store = state.folder.tissue
    doubts = {name: doubt for name in state.entries if (doubt := store.doubt(name)) is not None}
    write_contact_sheets(
        state.folder.contact_sheets,
        [(name, store.overlay(name)) for name in sorted(doubts, key=lambda n: -doubts[n])],
    )
