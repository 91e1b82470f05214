"""Our layers in the viewer: one slide, and what lies over it. Any of them may be deleted at any time."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import napari
import numpy as np
from napari.layers import Image, Labels, Layer, Vectors
from napari.utils import DirectLabelColormap
from qtpy.QtCore import QObject, Signal

from napari_hcft.gui.camera import Camera
from napari_hcft.gui.layers import SLIDE_KEY, placement, to_slide
from napari_hcft.gui.outlines import SHAPES_KEY, Outlines, Saveable, marker_of
from napari_hcft.gui.overlay import Overlay
from napari_hcft.slides import Slide
from napari_hcft.slides.tissue import Tissue

# From the bottom up. Each is also its layer's name, until it is given a better one.
SLIDE = "Slide"
HEATMAP = "Heatmap"
CONTOURS = "Heatmap outlines"
ANNOTATIONS = "Annotations"
REGIONS = "Your regions"
LESION = "This lesion"
PATCHES = "Selected patches"
MARKER = "This patch"
TISSUE = "Tissue"
_ORDER = (SLIDE, HEATMAP, CONTOURS, ANNOTATIONS, REGIONS, LESION, PATCHES, MARKER, TISSUE)
_MAP = (HEATMAP, CONTOURS, ANNOTATIONS, REGIONS)
_OVERLAYS = (*_MAP, LESION, PATCHES, MARKER)
_LINE_PIXELS = {CONTOURS: 3, ANNOTATIONS: 2, REGIONS: 3, LESION: 2, PATCHES: 2, MARKER: 2}
_THUMBNAIL_LINES = 128
_CLICK_SLACK_PIXELS = 4

Square = tuple[int, int, int]
"""A patch's x, y and side."""


def _same(current: Any, wanted: Any) -> bool:
    if isinstance(wanted, tuple):
        return tuple(current) == wanted
    return isinstance(wanted, str | int | float) and bool(current == wanted)


class Canvas(QObject):
    clicked = Signal(float, float)
    hovered = Signal(float, float)
    adopted = Signal(object)
    """The user opened a slide through napari, or, with None, deleted the one in view."""
    marker_moved = Signal()
    map_toggled = Signal()
    map_changed = Signal()
    """The heatmap was replaced, cleared, hidden or shown."""

    def __init__(self, viewer: napari.Viewer, parent: QObject) -> None:
        super().__init__(parent)
        self.slide: Slide | None = None
        self.overlay: Overlay | None = None
        self.map_shown = True
        self.marked: Square | None = None
        self.camera = Camera(viewer, self)
        self._viewer = viewer
        self._layers: dict[str, Layer] = {}
        self._slide_is_users = False
        self._screen_pixel = 1.0
        self.camera.moved.connect(self._keep_line_widths)
        viewer.mouse_drag_callbacks.append(self._on_press)
        viewer.cursor.events.position.connect(self._on_cursor)
        viewer.layers.events.inserted.connect(self._on_inserted)
        viewer.layers.events.removed.connect(self._on_removed)
        for layer in list(viewer.layers):
            self._watch(layer)

    def layer(self, role: str) -> Layer | None:
        layer = self._layers.get(role)
        return layer if layer in self._viewer.layers else None

    def show_slide(self, slide: Slide, prepared: tuple[list[Any], dict[str, Any], str]) -> None:
        """`prepared` is `slide_layer(slide)`, which can be made off the main thread."""
        if self._slide_is_users:
            self.drop_slide()
        self._clear_overlays()
        self.slide = slide
        data, options, _ = prepared
        self._put(SLIDE, Image, data, options, fixed=("rgb", "multiscale", "cache"))
        self._viewer.canvas.overlays.scale_bar.visible = bool(slide.mpp)
        self.camera.start(slide)

    def drop_slide(self) -> None:
        """Show no slide. A layer that the user opened is theirs, and is only hidden."""
        self._clear_overlays()
        layer, self.slide = self.layer(SLIDE), None
        self.camera.start(None)
        self._layers.pop(SLIDE, None)
        if layer and self._slide_is_users:
            layer.visible = False
        elif layer:
            self._viewer.layers.remove(layer)
        self._slide_is_users = False

    def empty(self) -> None:
        """Leave nothing of the last study, not even a layer's name."""
        self.drop_slide()
        for role in _OVERLAYS:
            self.remove(role)

    def show_heatmap(self, overlay: Overlay) -> None:
        assert self.slide
        options = {
            "name": overlay.title,
            "rgb": True,
            "interpolation2d": "linear" if overlay.smooth else "nearest",
            "metadata": {SHAPES_KEY: overlay.saveable},
        }
        self._put(HEATMAP, Image, overlay.pixels, options | placement(self.slide, overlay.pixel), ["rgb"])
        self.show_outlines(CONTOURS, overlay.contours)
        self.overlay = overlay
        self.map_changed.emit()

    def clear_heatmap(self) -> None:
        self.clear(HEATMAP)
        self.clear(CONTOURS)
        self.overlay = None
        self.map_changed.emit()

    def show_map(self, shown: bool) -> None:
        """Show or hide the heatmap, the annotations and the regions together, to see the bare tissue."""
        if shown != self.map_shown:
            self.map_shown = shown
            for layer in filter(None, map(self.layer, _MAP)):
                layer.visible = shown
            self.map_toggled.emit()
            self.map_changed.emit()

    def show_outlines(self, role: str, outlines: Outlines | None) -> None:
        if not (self.slide and outlines):
            self.clear(role)
            return
        options = {
            "name": role,
            "edge_color": outlines.colours,
            "edge_width": _LINE_PIXELS[role] * self._screen_pixel,
            "vector_style": "line",
            "opacity": 1,
            "metadata": {SHAPES_KEY: Saveable(outlines.shapes, self.slide.origin)},
        }
        self._put(role, Vectors, outlines.edges, options | placement(self.slide))

    def mark(self, square: Square | None) -> None:
        """Frame one patch, or none."""
        if square != self.marked:
            self.marked = square
            self.show_outlines(MARKER, marker_of(*square) if square else None)
            self.marker_moved.emit()

    def focus(self, square: Square) -> None:
        """Frame a patch, and bring it to the middle of the view."""
        self.camera.focus(*square)
        self.mark(square)

    def paint_tissue(self, tissue: Tissue) -> Labels:
        assert self.slide
        colours = DirectLabelColormap(color_dict={0: "transparent", None: "#009E73"})
        self.remove(TISSUE)
        options = {"name": TISSUE, "colormap": colours, "opacity": 0.45}
        options |= placement(self.slide, tissue.downsample)
        layer = self._put(TISSUE, Labels, tissue.mask.astype(np.uint8), options)
        layer.brush_size = max(2, max(tissue.mask.shape) // 30)
        return layer

    def clear(self, role: str) -> None:
        """Empty a layer but keep it: adding one to napari takes far longer than refilling it."""
        if (layer := self.layer(role)) and layer.metadata:
            layer.data = np.zeros((1, 1, 4), np.uint8) if role == HEATMAP else np.empty((0, 2, 2))
            layer.metadata, layer.editable = {}, False

    def remove(self, role: str) -> None:
        if layer := self.layer(role):
            self._viewer.layers.remove(layer)

    def _put(
        self, role: str, kind: type[Layer], data: Any, options: dict[str, Any], fixed: Sequence[str] = ()
    ) -> Layer:
        layer = self.layer(role)
        if layer is None:
            return self._add(role, kind(data, **options))
        hidden = kind is not Image and not layer.visible
        if hidden:
            layer.visible = True  # napari trips over a hidden layer's stale indices.
        layer.data = data
        for name, value in options.items():
            # Each change makes napari redraw the layer and its thumbnail.
            if name not in fixed and not _same(getattr(layer, name), value):
                setattr(layer, name, value)
        layer.editable = False  # New data unlocks a layer.
        if hidden:
            layer.visible = False
        return layer

    def _add(self, role: str, layer: Layer) -> Layer:
        self._layers[role] = layer
        layer._max_vectors_thumbnail = _THUMBNAIL_LINES  # napari draws them in Python, at every change.
        layers = self._viewer.layers
        above = filter(None, map(self.layer, _ORDER[_ORDER.index(role) + 1 :]))
        layers.insert(min(map(layers.index, above), default=len(layers)), layer)
        layer.editable = role == TISSUE  # Or a stray key could drag a heatmap off its slide.
        if role in _MAP:
            layer.visible = self.map_shown
        if role == HEATMAP:
            layer.events.visible.connect(self._on_eye_clicked)
        return layer

    def _clear_overlays(self) -> None:
        self.clear_heatmap()
        self.mark(None)
        for role in _OVERLAYS:
            self.clear(role)

    def _on_eye_clicked(self, event: Any) -> None:
        self.show_map(event.source.visible)

    def _on_inserted(self, event: Any) -> None:
        if event.value not in self._layers.values():
            self._watch(event.value)

    def _watch(self, layer: Layer) -> None:
        """A slide that the user opened is the one in view from when it is shown."""
        if SLIDE_KEY in layer.metadata:
            layer.events.visible.connect(self._on_slide_toggled)
            self._adopt(layer)

    def _on_slide_toggled(self, event: Any) -> None:
        self._adopt(event.source)

    def _adopt(self, layer: Layer) -> None:
        if not layer.visible or layer is self.layer(SLIDE) or layer not in self._viewer.layers:
            return
        self.empty()  # The overlays would now lie under the slide.
        self._layers[SLIDE], self.slide = layer, layer.metadata[SLIDE_KEY]
        self._slide_is_users = True
        self.camera.start(self.slide)
        self.adopted.emit(self.slide)

    def _on_removed(self, event: Any) -> None:
        if event.value is self._layers.get(SLIDE):
            self.drop_slide()  # Overlays must not stay behind, over whichever slide is shown next.
            self.adopted.emit(None)
        elif event.value is self._layers.get(HEATMAP):
            self.clear_heatmap()
        elif event.value is self._layers.get(MARKER):
            self.marked = None

    def _keep_line_widths(self) -> None:
        """Lines have a width on the slide, so it must follow the zoom to stay the same on the screen."""
        half_octaves = round(2 * math.log2(1 / self.camera.scale))
        screen_pixel = 2 ** (half_octaves / 2)
        if screen_pixel != self._screen_pixel:
            self._screen_pixel = screen_pixel
            for role, width in _LINE_PIXELS.items():
                # An empty layer gets its width when it is filled.
                if (layer := self.layer(role)) and len(layer.data):
                    layer.edge_width = width * screen_pixel

    def _on_cursor(self) -> None:
        if self.slide:
            self.hovered.emit(*to_slide(self.slide, self._viewer.cursor.position))

    def _on_press(self, viewer: napari.Viewer, event: Any) -> Iterator[None]:
        pressed_at, position, button = np.array(event.pos), event.position, event.button
        yield
        while event.type == "mouse_move":
            yield
        still = np.abs(event.pos - pressed_at).max() <= _CLICK_SLACK_PIXELS
        active = viewer.layers.selection.active
        drawing = active is not None and active.mode != "pan_zoom"
        if self.slide and still and button == 1 and not drawing:
            self.clicked.emit(*to_slide(self.slide, position))
