"""Drawing an area on the slide, with a brush or as a polygon."""

from enum import StrEnum

import shapely
from qtpy.QtCore import QEvent, QPointF, Qt, Signal
from qtpy.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPen, QPolygonF
from qtpy.QtWidgets import QWidget

from napari_hcft.gui.camera import Camera

_SMALLEST_BRUSH, _FIRST_BRUSH, _LARGEST_BRUSH = 6, 28, 200  # Radii, in screen pixels.
_LEAST_STEP = 3  # Screen pixels between the points of a stroke.
_CLOSING_DISTANCE = 8
_INK_OPACITY = 130


class Tool(StrEnum):
    MOVE = "Move"
    BRUSH = "Brush"
    POLYGON = "Polygon"


class Sketchpad(QWidget):
    """A clear sheet over the canvas. The left button draws, the others move the slide, and the wheel zooms.

    napari's own brush paints a Labels layer, whose raster would be coarser than the stroke on a whole slide.
    """

    drawn = Signal(object)
    """A shapely area, in the slide's pixels."""

    def __init__(self, camera: Camera, parent: QWidget) -> None:
        super().__init__(parent, visible=False, mouseTracking=True, styleSheet="background: transparent;")
        self.setCursor(Qt.CursorShape.CrossCursor)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.PreventContextMenu)
        self.colour = "#000000"
        self._camera = camera
        self._tool = Tool.MOVE
        self._radius = float(_FIRST_BRUSH)
        self._points: list[QPointF] = []
        """In the slide's pixels, so that the view can change in the middle of a polygon."""
        self._pointer: QPointF | None = None
        camera.moved.connect(self.update)

    @property
    def drawing(self) -> bool:
        return bool(self._points)

    def use(self, tool: Tool) -> None:
        self._tool = tool
        self.setVisible(tool != Tool.MOVE)
        self.discard()

    def resize_brush(self, factor: float) -> None:
        self._radius = min(_LARGEST_BRUSH, max(_SMALLEST_BRUSH, self._radius * factor))
        self.update()

    def discard(self) -> None:
        self._points = []
        self.update()

    def finish(self) -> None:
        points = [(point.x(), point.y()) for point in self._points]
        self.discard()
        if self._tool == Tool.BRUSH and points:
            path = shapely.LineString(points) if len(points) > 1 else shapely.Point(points[0])
            self.drawn.emit(path.buffer(self._radius / self._camera.scale))
        elif len(points) >= 3:
            self.drawn.emit(shapely.Polygon(points))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._pointer = event.position()
        if event.button() != Qt.MouseButton.LeftButton:
            return
        if self._is_back_at_start():
            self.finish()
        else:
            self._add_point()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        earlier, self._pointer = self._pointer or event.position(), event.position()
        if event.buttons() & Qt.MouseButton.LeftButton:
            if self._points:
                self._add_point()
        elif event.buttons():
            centre = self._camera.field.center() - (self._pointer - earlier) / self._camera.scale
            self._camera.move_to(centre.x(), centre.y())
        self.update()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton and (
            self._tool == Tool.BRUSH or self._is_back_at_start()
        ):
            self.finish()

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        if self._tool == Tool.POLYGON and event.button() == Qt.MouseButton.LeftButton:
            self.finish()
        else:
            self.mousePressEvent(event)

    def leaveEvent(self, event: QEvent) -> None:
        self._pointer = None
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        ink = QColor(self.colour)
        ink.setAlpha(_INK_OPACITY)
        points = [self._on_screen(point) for point in self._points]
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            if self._tool == Tool.BRUSH:
                pen = QPen(ink, 2 * self._radius)
                pen.setCapStyle(Qt.PenCapStyle.RoundCap)
                pen.setJoinStyle(Qt.PenJoinStyle.RoundJoin)
                painter.setPen(pen)
                painter.drawPolyline(QPolygonF(points))
                if self._pointer is not None:
                    for colour, width in (("white", 3), ("black", 1)):
                        painter.setPen(QPen(QColor(colour), width))
                        painter.drawEllipse(self._pointer, self._radius, self._radius)
            elif points:
                painter.setPen(QPen(QColor("black"), 1.5))
                painter.setBrush(ink)
                painter.drawPolygon(QPolygonF(points if self._pointer is None else [*points, self._pointer]))
                painter.drawEllipse(points[0], 4, 4)

    def _on_screen(self, point: QPointF) -> QPointF:
        return (point - self._camera.field.topLeft()) * self._camera.scale

    def _distance_to(self, point: QPointF) -> float:
        assert self._pointer is not None
        return (self._on_screen(point) - self._pointer).manhattanLength()

    def _is_back_at_start(self) -> bool:
        return len(self._points) >= 3 and self._distance_to(self._points[0]) <= _CLOSING_DISTANCE

    def _add_point(self) -> None:
        assert self._pointer is not None
        if not self._points or self._distance_to(self._points[-1]) >= _LEAST_STEP:
            self._points.append(self._camera.field.topLeft() + self._pointer / self._camera.scale)
        self.update()
