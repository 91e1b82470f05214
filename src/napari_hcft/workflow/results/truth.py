"""What a study's annotations say of its patches."""

from pathlib import Path

from napari_hcft.slides.annotation_folder import find_slide_files
from napari_hcft.slides.annotations import Outlines
from napari_hcft.workflow.state import State
from napari_hcft.workflow.teaching import outline_files


class Truth:
    """Each annotation file is read once."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._files: dict[str, Path] = {}
        self._outlines: dict[str, Outlines] = {}
        self._teaching = outline_files(state)  # A model is not scored on outlines that it learnt.
        if folder := state.config.annotations:
            slides = {entry.id: entry.file for entry in state.entries.values()}
            self._files = find_slide_files(folder, slides, state.config.slides).files

    def outlines(self, slide: str) -> Outlines | None:
        """None if nothing is known. A normal slide needs no file to say that it has no lesion."""
        entry, task, config = self._state.entry(slide), self._state.settings.task, self._state.config
        if slide in config.unannotated or slide in self._teaching or not self._files:
            return None
        if slide in self._files and slide not in self._outlines:
            self._outlines[slide] = self._state.read_annotation(slide, self._files[slide]).outlines
        outlines = self._outlines.get(slide, {})
        if entry.label in task.lesions and not outlines:
            return None  # It has a lesion, which nobody has outlined.
        return outlines
