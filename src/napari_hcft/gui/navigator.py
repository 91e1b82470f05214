"""What floats over the canvas: the slide's name, ways to move about, an overview map and the legend."""

from typing import TYPE_CHECKING

import numpy as np
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QImage, QMouseEvent, QPainter, QPaintEvent, QPen
from qtpy.QtWidgets import QFrame, QGridLayout, QLabel, QWidget

from napari_hcft.gui.canvas import SLIDE, Canvas
from napari_hcft.gui.keys import Keys
from napari_hcft.gui.legend import Legend
from napari_hcft.gui.parts import button, row, tip
from napari_hcft.gui.sketchpad import Sketchpad
from napari_hcft.gui.thumbnails import as_image

if TYPE_CHECKING:
    from napari_hcft.gui.workbench import Workbench

_OVERVIEW_SIDE = 170
_WIDEST_NAME = 220
_BAR_STYLE = """
QFrame { background: rgba(25, 27, 33, 225); border-radius: 6px; }
QLabel, QPushButton { background: transparent; color: white; }
QPushButton { padding: 3px 7px; }
QPushButton:hover, QPushButton:checked { background: rgba(255, 255, 255, 45); }
QPushButton:disabled { background: transparent; color: #6B707A; }
"""


class Overview(QWidget):
    """The whole slide, with the field of view. It shows only while some of the slide is off the screen."""

    def __init__(self, canvas: Canvas, parent: QWidget) -> None:
        super().__init__(parent, visible=False, toolTip=tip("Click or drag to go there"))
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self._canvas = canvas
        self._slide_picture: QImage | None = None
        self._map_picture: QImage | None = None
        canvas.camera.moved.connect(self._on_moved)
        canvas.map_changed.connect(self._on_map_changed)

    def start_slide(self) -> None:
        self._slide_picture = None
        if slide := self._canvas.slide:
            scale = _OVERVIEW_SIDE / max(slide.width, slide.height)
            self.setFixedSize(max(8, round(slide.width * scale)), max(8, round(slide.height * scale)))
        self._on_moved()

    def _on_moved(self) -> None:
        slide = self._canvas.slide
        whole = not slide or self._canvas.camera.field.contains(QRectF(0, 0, slide.width, slide.height))
        self.setVisible(not whole)
        self.update()

    def _on_map_changed(self) -> None:
        self._map_picture = None
        self.update()

    def _shrunk(self, pixels: np.ndarray) -> QImage:
        step = max(1, max(pixels.shape) // (3 * _OVERVIEW_SIDE))
        return as_image(pixels[::step, ::step]).scaled(
            self.size(), transformMode=Qt.TransformationMode.SmoothTransformation
        )

    def paintEvent(self, event: QPaintEvent) -> None:
        slide, layer, overlay = self._canvas.slide, self._canvas.layer(SLIDE), self._canvas.overlay
        if not (slide and layer):
            return
        if self._slide_picture is None:  # The coarsest level is in memory: napari has just drawn it.
            self._slide_picture = self._shrunk(np.asarray(layer.data[-1]))
        with QPainter(self) as painter:
            painter.drawImage(0, 0, self._slide_picture)
            if overlay and self._canvas.map_shown:
                if self._map_picture is None:
                    self._map_picture = self._shrunk(overlay.pixels)
                painter.drawImage(0, 0, self._map_picture)
            painter.setPen(QPen(QColor(25, 27, 33), 2))
            painter.drawRect(self.rect())
            scale, field = self.width() / slide.width, self._canvas.camera.field
            frame = QRectF(0, 0, max(5, field.width() * scale), max(5, field.height() * scale))
            frame.moveCenter(field.center() * scale)
            for colour, width in (("white", 4), ("black", 2)):
                painter.setPen(QPen(QColor(colour), width))
                painter.drawRect(frame)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._go_to(event.position())

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if event.buttons():
            self._go_to(event.position())

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        event.accept()  # Or the canvas beneath would hear half of a click.

    def _go_to(self, point: QPointF) -> None:
        if slide := self._canvas.slide:
            across, down = np.clip([point.x() / self.width(), point.y() / self.height()], 0, 1)
            self._canvas.camera.move_to(across * slide.width, down * slide.height)


class Navigator(QFrame):
    def __init__(self, bench: "Workbench", surface: QWidget) -> None:
        """`surface` is the widget that napari draws the slide in."""
        super().__init__(surface, visible=False, styleSheet=_BAR_STYLE)
        self.setAttribute(Qt.WidgetAttribute.WA_NoMousePropagation)
        self._bench = bench
        self.name = QLabel(textFormat=Qt.TextFormat.PlainText, styleSheet="font-weight: 600;")
        self.magnification = QLabel(minimumWidth=44, alignment=Qt.AlignmentFlag.AlignCenter)
        self.magnification.setToolTip(tip("The magnification, where 20× is 0.5 µm per screen pixel"))
        self.previous_button = button("◀", "Previous slide (Alt+Left)", lambda: bench.step_slide(-1))
        self.next_button = button("▶", "Next slide (Alt+Right)", lambda: bench.step_slide(1))
        self.fit_button = button("Fit", "Show the whole slide", bench.canvas.camera.show_whole_slide)
        self.layers_button = button("Layers", "Show or hide napari's layer panels", bench.toggle_panels)
        buttons = (self.layers_button, self.previous_button, self.next_button, self.fit_button)
        for each in buttons:
            each.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setLayout(row(*buttons[:3], self.name, self.magnification, self.fit_button))
        self.layout().setContentsMargins(4, 3, 4, 3)
        self.layout().setSpacing(2)
        self.overview, self.legend = Overview(bench.canvas, surface), Legend(bench.canvas, surface)
        self.sketchpad = Sketchpad(bench.canvas.camera, surface)
        self._place_on(surface)
        self._keys = Keys(self, bench.window, enabled=False)
        self._keys.bind("Alt+Left", lambda: bench.step_slide(-1))
        self._keys.bind("Alt+Right", lambda: bench.step_slide(1))
        self._keys.bind("H", lambda: bench.canvas.show_map(not bench.canvas.map_shown))
        bench.slide_changed.connect(self._on_slide_changed)
        bench.slide_order_changed.connect(self._enable_steps)
        bench.canvas.camera.moved.connect(self._show_magnification)
        self._on_slide_changed()

    def _place_on(self, surface: QWidget) -> None:
        top, bottom = Qt.AlignmentFlag.AlignTop, Qt.AlignmentFlag.AlignBottom
        corners = QGridLayout()
        corners.setContentsMargins(8, 8, 8, 8)
        sheets = QGridLayout(surface)
        sheets.setSizeConstraint(QGridLayout.SizeConstraint.SetNoConstraint)
        sheets.setContentsMargins(0, 0, 0, 0)
        sheets.addWidget(self.sketchpad, 0, 0)
        sheets.addLayout(corners, 0, 0)
        self.sketchpad.lower()
        corners.addWidget(self, 0, 0, top | Qt.AlignmentFlag.AlignLeft)
        corners.addWidget(self.overview, 0, 1, top | Qt.AlignmentFlag.AlignRight)
        corners.addWidget(self.legend, 1, 0, bottom | Qt.AlignmentFlag.AlignLeft)

    def _on_slide_changed(self) -> None:
        slide = self._bench.canvas.slide
        self.setVisible(slide is not None)
        self._keys.enable(slide is not None)
        if slide:
            name = self._bench.slide_id or slide.path.name
            self.name.setText(self.fontMetrics().elidedText(name, Qt.TextElideMode.ElideMiddle, _WIDEST_NAME))
        self.overview.start_slide()
        self._enable_steps()
        self._show_magnification()

    def _enable_steps(self) -> None:
        self.previous_button.setEnabled(self._bench.neighbouring_slide(-1) is not None)
        self.next_button.setEnabled(self._bench.neighbouring_slide(1) is not None)

    def _show_magnification(self) -> None:
        power = self._bench.canvas.camera.magnification
        if power is None:
            self.magnification.clear()
        else:
            self.magnification.setText(f"{power:.0f}×" if power >= 10 else f"{power:.2g}×")
