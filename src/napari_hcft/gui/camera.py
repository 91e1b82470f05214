"""Which part of the slide is in view, in the slide's own pixels."""

import napari
import numpy as np
from qtpy.QtCore import QObject, QRectF, Signal

from napari_hcft.gui.layers import to_slide, to_world
from napari_hcft.slides import Slide

_PATCHES_ACROSS_VIEW = 3
_SMALLEST_LEGIBLE_PATCH = 48  # Screen pixels.
_MARGIN = 1.05
_MICRONS_PER_PIXEL_AT_1X = 10


class Camera(QObject):
    moved = Signal()

    def __init__(self, viewer: napari.Viewer, parent: QObject) -> None:
        super().__init__(parent)
        self._viewer = viewer
        self._camera = viewer.scene.camera
        self._slide: Slide | None = None
        self._focused_span: int | None = None
        self._patch_on_screen: float | None = None
        """The size, in screen pixels, at which the user last looked at a patch."""
        self._camera.events.zoom.connect(self._on_zoom)
        self._camera.events.center.connect(self._on_pan)
        viewer.canvas.events.size.connect(self._on_pan)
        viewer.events.reset_view.connect(self._on_home)

    @property
    def scale(self) -> float:
        """Screen pixels per pixel of the slide."""
        return self._camera.zoom * self._microns

    @property
    def magnification(self) -> float | None:
        """That of the objective which would give this scale, if the slide's pixel size is known."""
        if self._slide and self._slide.mpp:
            return _MICRONS_PER_PIXEL_AT_1X * self._camera.zoom
        return None

    @property
    def centre(self) -> tuple[float, float]:
        assert self._slide
        return to_slide(self._slide, self._camera.center)

    @property
    def field(self) -> QRectF:
        """What is on the screen."""
        if not self._slide:
            return QRectF()
        height, width = np.divide(self._viewer.canvas.size, self.scale)
        x, y = self.centre
        return QRectF(x - width / 2, y - height / 2, width, height)

    @property
    def _microns(self) -> float:
        return (self._slide and self._slide.mpp) or 1

    def start(self, slide: Slide | None) -> None:
        """Look at the whole of another slide."""
        self._slide, self._focused_span = slide, None
        self._fit()

    def show_whole_slide(self) -> None:
        self._focused_span = self._patch_on_screen = None
        self._fit()

    def move_to(self, x: float, y: float) -> None:
        assert self._slide
        self._camera.center = to_world(self._slide, x, y)

    def focus(self, x: int, y: int, span: int) -> None:
        """Centre a patch in its surroundings, as large as the user left the last one."""
        side = self._patch_on_screen
        if side is None or side < _SMALLEST_LEGIBLE_PATCH:
            side = min(self._viewer.canvas.size) / _PATCHES_ACROSS_VIEW
        self._focused_span = span
        self.move_to(x + span / 2, y + span / 2)
        self._camera.zoom = side / span / self._microns

    def frame(self, left: float, top: float, right: float, bottom: float) -> None:
        """Show a box, with as much again around it."""
        self._focused_span = None
        self.move_to((left + right) / 2, (top + bottom) / 2)
        scale = min(np.divide(self._viewer.canvas.size, (bottom - top, right - left))) / 2
        self._camera.zoom = scale / self._microns

    def _fit(self) -> None:
        if slide := self._slide:
            self.move_to(slide.width / 2, slide.height / 2)
            scale = min(np.divide(self._viewer.canvas.size, (slide.height, slide.width))) / _MARGIN
            self._camera.zoom = scale / self._microns
        self.moved.emit()

    def _on_zoom(self) -> None:
        if self._focused_span:
            self._patch_on_screen = self._focused_span * self.scale
        self.moved.emit()

    def _on_pan(self) -> None:
        self.moved.emit()

    def _on_home(self) -> None:
        """napari makes room for hidden layers too, such as a larger slide that was opened before."""
        if any(not layer.visible for layer in self._viewer.layers):
            self.show_whole_slide()
