"""What a study's annotations say of its patches."""

from napari_hcft.slides.annotation_files import SUFFIXES
from napari_hcft.slides.annotations import Outlines, read_outlines
from napari_hcft.slides.opening import files_by_slide
from napari_hcft.workflow.state import State


class Truth:
    """Each annotation file is read once."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._files = files_by_slide(state.config.annotations, SUFFIXES) if state.config.annotations else {}
        self._outlines: dict[str, Outlines] = {}

    def outlines(self, slide: str) -> Outlines | None:
        """None if nothing is known. A normal slide needs no file to say that it has no lesion."""
        entry, task = self._state.entry(slide), self._state.settings.task
        if slide in self._state.config.unannotated:
            return None
        if not (path := self._files.get(slide.casefold())):
            return None if entry.label in task.lesions or not self._files else {}
        if slide not in self._outlines:
            origin = self._state.origin(slide) if path.suffix.lower() == ".geojson" else (0, 0)
            self._outlines[slide] = read_outlines(path, task, entry.label, self._state.config.groups, origin)
        return self._outlines[slide]
