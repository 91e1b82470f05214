"""What a study's annotations say of its patches."""

from functools import partial
from pathlib import Path

from napari_hcft.slides.annotation_files import Frame
from napari_hcft.slides.annotation_folder import find_slide_files
from napari_hcft.slides.annotations import Outlines, read_annotation
from napari_hcft.workflow.state import State


class Truth:
    """Each annotation file is read once."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._files: dict[str, Path] = {}
        self._outlines: dict[str, Outlines] = {}
        if folder := state.config.annotations:
            slides = {entry.id: entry.file for entry in state.entries.values()}
            self._files = find_slide_files(folder, slides, state.config.slides).files

    def outlines(self, slide: str) -> Outlines | None:
        """None if nothing is known. A normal slide needs no file to say that it has no lesion."""
        entry, task, config = self._state.entry(slide), self._state.settings.task, self._state.config
        if slide in config.unannotated or not self._files:
            return None
        if slide in self._files and slide not in self._outlines:
            frame = Frame(partial(self._state.origin, slide), partial(self._size, slide))
            annotation = read_annotation(self._files[slide], frame, task, entry.label, config.groups)
            self._outlines[slide] = annotation.outlines
        outlines = self._outlines.get(slide, {})
        if entry.label in task.lesions and not outlines:
            return None  # It has a lesion, which nobody has outlined.
        return outlines

    def _size(self, slide: str) -> tuple[int, int]:
        with self._state.open_slide(slide) as opened:
            return opened.width, opened.height
