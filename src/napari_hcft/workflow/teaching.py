"""What rounds learn from besides slide labels: verdicts and outlines on today's training slides."""

from collections.abc import Iterable
from pathlib import Path

from napari_hcft.cohort.entries import Split
from napari_hcft.slides.annotation_folder import find_slide_files
from napari_hcft.slides.opening import fingerprint
from napari_hcft.store.verdicts import Action
from napari_hcft.workflow.state import State


def teaching(state: State, actions: Iterable[Action]) -> list[str]:
    """The ids of the verdicts that a round would learn from. A slide's outlines count as one."""

    def teaches(action: Action) -> bool:
        return any(
            state.entries[slide].split == Split.TRAIN
            for name in action.slide_names
            for slide in judged_slides(state, action, name)
        )

    extent = "complete" if state.config.complete_outlines else "partial"
    outlines = [
        f"{extent} outlines {fingerprint(path)} of {state.content(slide)}"
        for slide, path in outline_files(state).items()
    ]
    return [*(action.id for action in actions if teaches(action)), *outlines]


def judged_slides(state: State, action: Action, name: str) -> list[str]:
    """Today's ids for the slide that a verdict knew as `name`."""
    return state.slides_that_were(name, action.slides.get(name) or state.format_1_slides.get(name))


def outline_files(state: State) -> dict[str, Path]:
    """The training slides whose outlines teach, each with its file."""
    if not (folder := state.config.teach_from):
        return {}
    slides = {entry.id: entry.file for entry in state.entries.values()}
    files = find_slide_files(folder, slides, state.config.slides).files
    return {slide: path for slide, path in files.items() if state.entries[slide].split == Split.TRAIN}
