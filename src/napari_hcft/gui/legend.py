"""The heatmap's colour bar, in a corner of the canvas."""

import numpy as np
from qtpy.QtCore import QPoint, QRect, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent
from qtpy.QtWidgets import QWidget

from napari_hcft.gui.canvas import Canvas
from napari_hcft.gui.overlay import UNSCORED, ClassMap, Overlay, Style
from napari_hcft.gui.thumbnails import as_image

_WIDTH, _PAD, _LINE, _BAR = 250, 10, 19, 12
_NAME_WIDTH = 100
_MOST_CLASSES = 8
_TISSUE = QColor(205, 140, 190)
_LEFT = Qt.AlignmentFlag.AlignVCenter | Qt.AlignmentFlag.AlignLeft


class Legend(QWidget):
    """Colours are drawn over that of eosin, as they are on the slide."""

    def __init__(self, canvas: Canvas, parent: QWidget) -> None:
        super().__init__(parent, visible=False)
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self._canvas = canvas
        canvas.map_changed.connect(self._on_map_changed)

    def _on_map_changed(self) -> None:
        overlay = self._canvas.overlay
        self.setVisible(overlay is not None and self._canvas.map_shown)
        if overlay:
            lines = 3 + len(overlay.maps[:_MOST_CLASSES])
            self.setFixedSize(_WIDTH, lines * _LINE + _PAD)
            self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        if not (overlay := self._canvas.overlay):
            return
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(QColor(25, 27, 33, 225))
            painter.drawRoundedRect(self.rect(), 6, 6)
            painter.setPen(QColor("white"))
            line = QRect(_PAD, _PAD // 2, _WIDTH - 2 * _PAD, _LINE)
            _write(painter, line, overlay.title)
            indent = _NAME_WIDTH if len(overlay.maps) > 1 else 0
            for each in overlay.maps[:_MOST_CLASSES]:
                line.translate(0, _LINE)
                if indent:
                    _write(painter, QRect(line.left(), line.top(), indent - 6, _LINE), each.name)
                _draw_bar(
                    painter,
                    QRect(line.left() + indent, line.top() + 4, line.width() - indent, _BAR),
                    each,
                    overlay,
                )
            line.translate(0, _LINE)
            painter.setPen(QColor("#C8CCD4"))
            _draw_scale(painter, line.adjusted(indent, -3, 0, -3), overlay)
            line.translate(0, _LINE - 2)
            for colour in (_TISSUE, QColor(*UNSCORED)):
                painter.fillRect(QRect(line.left(), line.top() + 4, 2 * _BAR, _BAR), colour)
            _write(painter, line.adjusted(2 * _BAR + 6, 0, 0, 0), "Faded: not scored")
            painter.drawText(line, Qt.AlignmentFlag.AlignVCenter | Qt.AlignmentFlag.AlignRight, "H hides")


def _write(painter: QPainter, box: QRect, words: str) -> None:
    painter.drawText(
        box, _LEFT, painter.fontMetrics().elidedText(words, Qt.TextElideMode.ElideRight, box.width())
    )


def _draw_bar(painter: QPainter, box: QRect, shown: ClassMap, overlay: Overlay) -> None:
    painter.fillRect(box, _TISSUE)
    kept = QRect(box)
    kept.setLeft(box.left() + round(overlay.threshold * box.width()))
    if overlay.style == Style.OUTLINE:
        painter.fillRect(kept, QColor(shown.colour))
        painter.fillRect(kept.adjusted(3, 3, -3, -3), _TISSUE)
    else:
        steps = (shown.ramp[int(overlay.threshold * 255) :] * 255).astype(np.uint8)
        painter.drawImage(kept, as_image(steps[None]))


def _draw_scale(painter: QPainter, box: QRect, overlay: Overlay) -> None:
    painter.drawText(box, _LEFT, "0")
    painter.drawText(box, Qt.AlignmentFlag.AlignVCenter | Qt.AlignmentFlag.AlignRight, "1")
    middle = overlay.threshold if 0.15 <= overlay.threshold <= 0.85 else 0.5
    label = QRect(0, 0, 50, box.height())
    label.moveCenter(QPoint(box.left() + round(middle * box.width()), box.center().y()))
    painter.drawText(label, Qt.AlignmentFlag.AlignCenter, f"{middle:g}")
