"""Our layers in the viewer: one slide, and what lies over it. Any of them may be deleted at any time."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import napari
import numpy as np
import shapely
from napari.layers import Image, Labels, Layer, Vectors
from napari.utils import Colormap, DirectLabelColormap
from qtpy.QtCore import QObject, QTimer, Signal

from napari_hcft.exchange.geojson import Shape
from napari_hcft.gui.layers import SLIDE_KEY, placement, to_slide, to_world
from napari_hcft.gui.outlines import SHAPES_KEY, Outlines, Saveable, outlines_of
from napari_hcft.slides import Slide
from napari_hcft.slides.tissue import Tissue

# From the bottom up. Each is also its layer's name, until it is given a better one.
SLIDE, HEATMAP, ANNOTATIONS, PATCHES, MARKER, TISSUE = ORDER = (
    *("Slide", "Heatmap", "Annotations", "Selected patches", "This patch", "Tissue"),
)
_OVERLAYS = (HEATMAP, ANNOTATIONS, PATCHES, MARKER)
_HEATMAP_OPACITY = 0.75
_LINE_PIXELS = 2.5
_THUMBNAIL_LINES = 128
_CLICK_SLACK_PIXELS = 4
_PATCHES_ACROSS_VIEW = 7


def _same(current: Any, wanted: Any) -> bool:
    if isinstance(wanted, tuple):
        return tuple(current) == wanted
    return isinstance(wanted, str | int | float) and bool(current == wanted)


class Canvas(QObject):
    clicked = Signal(float, float)
    hovered = Signal(float, float)
    adopted = Signal(object)
    """The user opened a slide through napari, or, with None, deleted the one in view."""

    def __init__(self, viewer: napari.Viewer, parent: QObject) -> None:
        super().__init__(parent)
        self.slide: Slide | None = None
        self._viewer = viewer
        self._layers: dict[str, Layer] = {}
        self._slide_is_users = False
        self._heatmap_muted = False
        self._line_width = 1.0
        viewer.mouse_drag_callbacks.append(self._on_press)
        viewer.cursor.events.position.connect(self._on_cursor)
        viewer.scene.camera.events.zoom.connect(self._on_zoom)
        viewer.layers.events.inserted.connect(self._on_inserted)
        viewer.layers.events.removed.connect(self._on_removed)
        for layer in list(viewer.layers):
            self._adopt(layer)

    def layer(self, role: str) -> Layer | None:
        layer = self._layers.get(role)
        return layer if layer in self._viewer.layers else None

    @property
    def centre(self) -> tuple[float, float]:
        assert self.slide
        return to_slide(self.slide, self._viewer.scene.camera.center)

    def show_slide(self, slide: Slide, prepared: tuple[list[Any], dict[str, Any], str]) -> None:
        """`prepared` is `slide_layer(slide)`, which can be made off the main thread."""
        if self._slide_is_users:
            self.drop_slide()
        self._clear_overlays()
        self.slide = slide
        data, options, _ = prepared
        self._put(SLIDE, Image, data, options, fixed=("rgb", "multiscale", "cache"))
        self._viewer.canvas.overlays.scale_bar.visible = bool(slide.mpp)
        self.show_whole_slide()

    def show_whole_slide(self) -> None:
        if slide := self.slide:
            self._look_at(slide.width / 2, slide.height / 2, 1.05 * slide.width, 1.05 * slide.height)

    def drop_slide(self) -> None:
        """Show no slide. A layer that the user opened is theirs, and is only hidden."""
        self._clear_overlays()
        layer, self.slide = self.layer(SLIDE), None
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

    def show_heatmap(
        self,
        cells: np.ndarray,
        cell: float,
        colours: np.ndarray,
        name: str,
        shapes: Callable[[], Iterable[Shape]],
    ) -> None:
        assert self.slide
        options = {
            "name": name,
            "colormap": Colormap(colours, name=f"HC-FT {hash(colours.tobytes()) % 16**6:06x}"),
            "contrast_limits": (0, 1),
            "metadata": {SHAPES_KEY: Saveable(shapes, self.slide.origin)},
        }
        new = not self.layer(HEATMAP)
        layer = self._put(HEATMAP, Image, cells, options | placement(self.slide, cell))
        if new:
            layer.visible, layer.opacity = not self._heatmap_muted, _HEATMAP_OPACITY
            QTimer.singleShot(0, partial(setattr, layer.colorbar, "visible", True))  # Slow to make.

    def mute_heatmap(self, muted: bool) -> None:
        """Reviewers need to see the tissue."""
        if muted != self._heatmap_muted and (layer := self.layer(HEATMAP)):
            layer.visible = not muted
        self._heatmap_muted = muted

    def show_outlines(self, role: str, outlines: Outlines | None) -> None:
        if not (self.slide and outlines):
            self.clear(role)
            return
        options = {
            "name": role,
            "edge_color": outlines.colours,
            "edge_width": self._line_width,
            "vector_style": "line",
            "opacity": 1,
            "metadata": {SHAPES_KEY: Saveable(outlines.shapes, self.slide.origin)},
        }
        self._put(role, Vectors, outlines.edges, options | placement(self.slide))

    def paint_tissue(self, tissue: Tissue) -> Labels:
        assert self.slide
        colours = DirectLabelColormap(color_dict={0: "transparent", None: "#009E73"})
        self.remove(TISSUE)
        options = {"name": TISSUE, "colormap": colours, "opacity": 0.45} | placement(
            self.slide, tissue.downsample
        )
        layer = self._put(TISSUE, Labels, tissue.mask.astype(np.uint8), options)
        layer.brush_size = max(2, max(tissue.mask.shape) // 30)
        return layer

    def clear(self, role: str) -> None:
        """Empty a layer but keep it: adding one to napari takes far longer than refilling it."""
        if (layer := self.layer(role)) and layer.metadata:
            layer.data = np.full((1, 1), np.nan, np.float32) if role == HEATMAP else np.empty((0, 2, 2))
            layer.metadata, layer.editable = {}, False

    def remove(self, role: str) -> None:
        if layer := self.layer(role):
            self._viewer.layers.remove(layer)

    def mark(self, x: int, y: int, span: int, *, fly: bool) -> None:
        """Frame a patch, and perhaps bring it into view with its surroundings."""
        frame = shapely.box(x, y, x + span, y + span).buffer(span / 16, join_style="mitre")
        self.show_outlines(MARKER, outlines_of([Shape(frame, MARKER, "#FFFF00", "annotation")]))
        if fly:
            self._look_at(x + span / 2, y + span / 2, *(_PATCHES_ACROSS_VIEW * span,) * 2)

    def _look_at(self, x: float, y: float, width: float, height: float) -> None:
        assert self.slide
        camera = self._viewer.scene.camera
        camera.center = to_world(self.slide, x, y)
        camera.zoom = min(np.divide(self._viewer.canvas.size, (height, width))) / (self.slide.mpp or 1)
        self._on_zoom()

    def _put(
        self, role: str, kind: type[Layer], data: Any, options: dict[str, Any], fixed: Sequence[str] = ()
    ) -> Layer:
        if layer := self.layer(role):
            if hidden := kind is not Image and not layer.visible:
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
        layer = self._layers[role] = kind(data, **options)
        layer._max_vectors_thumbnail = _THUMBNAIL_LINES  # napari draws them in Python, at every change.
        layers = self._viewer.layers
        above = [
            layers.index(other) for later in ORDER[ORDER.index(role) + 1 :] if (other := self.layer(later))
        ]
        layers.insert(min(above, default=len(layers)), layer)
        layer.editable = role == TISSUE  # Or a stray key could drag a heatmap off its slide.
        return layer

    def _clear_overlays(self) -> None:
        for role in _OVERLAYS:
            self.clear(role)

    def _on_inserted(self, event: Any) -> None:
        if event.value not in self._layers.values():
            self._adopt(event.value)

    def _adopt(self, layer: Layer) -> None:
        if SLIDE_KEY not in layer.metadata:
            return
        if earlier := self.layer(SLIDE):
            earlier.visible = False
        for role in _OVERLAYS:  # They would now lie under the slide.
            self.remove(role)
        self._layers[SLIDE], self.slide = layer, layer.metadata[SLIDE_KEY]
        self._slide_is_users = True
        self.show_whole_slide()
        self.adopted.emit(self.slide)

    def _on_removed(self, event: Any) -> None:
        """Overlays must not stay behind, over whichever slide is shown next."""
        if event.value is self._layers.get(SLIDE):
            self.drop_slide()
            self.adopted.emit(None)

    def _on_zoom(self) -> None:
        """Lines have a width on the slide, so it must follow the zoom to stay the same on the screen."""
        microns = (self.slide and self.slide.mpp) or 1
        width = 2 ** (round(2 * math.log2(_LINE_PIXELS / self._viewer.scene.camera.zoom / microns)) / 2)
        if width != self._line_width:
            self._line_width = width
            for layer in filter(None, map(self.layer, (ANNOTATIONS, PATCHES, MARKER))):
                if len(layer.data):  # An empty one gets its width when it is filled.
                    layer.edge_width = width

    def _on_cursor(self) -> None:
        if self.slide:
            self.hovered.emit(*to_slide(self.slide, self._viewer.cursor.position))

    def _on_press(self, viewer: napari.Viewer, event: Any) -> Iterator[None]:
        pressed_at, position, button = np.array(event.pos), event.position, event.button
        yield
        while event.type == "mouse_move":
            yield
        still = np.abs(event.pos - pressed_at).max() <= _CLICK_SLACK_PIXELS
        painting = (tissue := self.layer(TISSUE)) and tissue.mode != "pan_zoom"
        if self.slide and still and button == 1 and not painting:
            self.clicked.emit(*to_slide(self.slide, position))
