"""What the Review dock draws on the slide, and the patches that are picked there."""

from functools import partial

import pandas as pd
import shapely
from qtpy.QtCore import QObject, QRectF, QTimer, Signal
from qtpy.QtWidgets import QCheckBox

from napari_hcft.exchange.patches import patch_shapes
from napari_hcft.gui.canvas import PATCHES
from napari_hcft.gui.dock import Dock
from napari_hcft.gui.outlines import Outlines, trace
from napari_hcft.gui.parts import tip
from napari_hcft.gui.review.words import colours_of
from napari_hcft.gui.thumbnails import Patch
from napari_hcft.settings import Task

_AFTER_DRAWING_MILLISECONDS = 150


class OnSlide(QObject):
    """While this is active, the marker frames the patch that is to be judged, and never another.

    The dock lays out `follow` and `outline_all`.
    """

    picked = Signal(str, float, float)
    """A point on one of the study's slides: it was clicked, or another dock marked it."""
    left = Signal()
    """The user has gone to another slide than that of the patch being followed."""

    def __init__(self, dock: Dock) -> None:
        super().__init__(dock)
        self._bench, self._canvas, self._background = dock.bench, dock.bench.canvas, dock.background
        self._active = False
        self._map_was_shown = True
        self._patch: Patch | None = None
        self._next_slide: str | None = None
        self._patches: tuple[pd.DataFrame, Task] | None = None
        self.follow = QCheckBox("Follow", checked=True)
        self.follow.setToolTip(tip("Show each patch large, in its place, as you come to it"))
        self.outline_all = QCheckBox("Outline all")
        self.outline_all.setToolTip(tip("Outline every patch that the round chose on this slide"))
        self.follow.toggled.connect(self.follow_patch)
        self.outline_all.toggled.connect(self._outline)
        self._bench.slide_changed.connect(self._on_slide_changed)
        self._canvas.clicked.connect(self._on_clicked)
        self._canvas.marker_moved.connect(self._pick_marked)

    @property
    def patch_is_in_view(self) -> bool:
        marked = self._canvas.marked
        if not marked or marked != self._square():
            return False
        x, y, span = marked
        return self._canvas.camera.field.intersects(QRectF(x, y, span, span))

    def activate(self, active: bool) -> None:
        """The map is hidden meanwhile, since reviewers need to see the tissue."""
        if active == self._active:
            return
        self._active = active
        if active:
            self._map_was_shown = self._canvas.map_shown
            self._canvas.show_map(False)
            if not self._pick_marked():
                self._mark()
                self.follow_patch()
        else:
            self._canvas.show_map(self._map_was_shown or self._canvas.map_shown)
        self._outline()

    def show_patch(self, patch: Patch | None, next_slide: str | None = None) -> None:
        self._patch, self._next_slide = patch, next_slide
        self._mark()

    def show_patches(self, patches: pd.DataFrame, task: Task) -> None:
        self._patches = patches, task
        self._outline()

    def follow_patch(self) -> None:
        if self.follow.isChecked():
            self.go_to_patch()

    def go_to_patch(self) -> None:
        if self._active and self._patch:
            self._bench.show_slide(self._patch.slide, self._focus)

    def _square(self) -> tuple[int, int, int] | None:
        """The patch, if it is on the slide in view."""
        return self._patch.square if self._patch and self._patch.slide == self._bench.slide_id else None

    def _mark(self) -> None:
        if self._active:
            self._canvas.mark(self._square())

    def _focus(self) -> None:
        if square := self._square():
            self._canvas.focus(square)
        QTimer.singleShot(_AFTER_DRAWING_MILLISECONDS, self._expect_next)

    def _expect_next(self) -> None:
        if self._next_slide:
            self._bench.expect_slide(self._next_slide)

    def _pick_marked(self) -> bool:
        """Take over a patch that another dock has marked. Returns whether there was one."""
        marked, name = self._canvas.marked, self._bench.slide_id
        if not (self._active and marked and name) or marked == self._square():
            return False
        x, y, span = marked
        self.picked.emit(name, x + span / 2, y + span / 2)
        return True

    def _on_clicked(self, x: float, y: float) -> None:
        slide, name = self._canvas.slide, self._bench.slide_id
        if self._active and slide and name and 0 <= x < slide.width and 0 <= y < slide.height:
            self.picked.emit(name, x, y)

    def _on_slide_changed(self) -> None:
        if self._active and self.follow.isChecked() and self._patch and not self._square():
            self.left.emit()
        self._mark()
        self._outline()

    def _outline(self) -> None:
        if not (self._active and self._patches and self.outline_all.isChecked()):
            self._background.forget("outline")
            self._canvas.clear(PATCHES)
            return
        (patches, task), name = self._patches, self._bench.slide_id

        def outlines() -> Outlines | None:
            here = patches[patches["slide"] == name]
            x, y, span = here[["x", "y", "span"]].to_numpy().T
            squares = shapely.box(x, y, x + span, y + span)
            return trace(squares, colours_of(here, task), partial(patch_shapes, here, task))

        self._background.run(outlines, partial(self._canvas.show_outlines, PATCHES), topic="outline")
