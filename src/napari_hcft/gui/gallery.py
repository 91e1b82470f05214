"""A grid of patch pictures. Only those in view are ever read or drawn, so its length costs nothing."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from qtpy.QtCore import QAbstractTableModel, QItemSelectionModel, QModelIndex, QRect, QSize, Qt, Signal
from qtpy.QtGui import QColor, QKeyEvent, QPainter, QPen, QResizeEvent, qGray
from qtpy.QtWidgets import QHeaderView, QStyle, QStyledItemDelegate, QStyleOptionViewItem, QTableView

from napari_hcft.gui.parts import tip
from napari_hcft.gui.thumbnails import Patch, Subject, Thumbnails

_GAP = 3
_CAPTION_HEIGHT = 15
_NARROW_LABEL = 80


@dataclass(frozen=True)
class Tile:
    patch: Patch
    colour: str
    caption: str
    hint: str
    badge: str = ""


def draw_thumbnail(painter: QPainter, box: QRect, thumbnails: Thumbnails, subject: Subject) -> None:
    picture = thumbnails.get(subject)
    if picture is None or picture.isNull():
        painter.fillRect(box, QColor(128, 128, 128, 50))
        return
    fitted = QRect(box.topLeft(), picture.size().scaled(box.size(), Qt.AspectRatioMode.KeepAspectRatio))
    fitted.moveCenter(box.center())
    painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
    painter.drawPixmap(fitted, picture)


def draw_label(painter: QPainter, box: QRect, words: str, colour: str) -> None:
    """Small words on a strip of colour, so that no label is told by its colour alone."""
    painter.save()
    painter.fillRect(box, QColor(colour))
    font = painter.font()
    font.setPixelSize(11 if box.width() > _NARROW_LABEL else 10)
    painter.setFont(font)
    painter.setPen(QColor("black" if qGray(QColor(colour).rgb()) > 130 else "white"))
    fitted = painter.fontMetrics().elidedText(words, Qt.TextElideMode.ElideRight, box.width() - 2)
    painter.drawText(box, Qt.AlignmentFlag.AlignCenter, fitted)
    painter.restore()


class _Tiles(QAbstractTableModel):
    """A list folded into rows. QListView would lay out every item, where QTableView lays out none."""

    def __init__(self, parent: QTableView) -> None:
        super().__init__(parent)
        self.length, self.across = 0, 1
        self.tile_at: Callable[[int], Tile] | None = None

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return math.ceil(self.length / self.across)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return self.across

    def position(self, index: QModelIndex) -> int:
        return index.row() * self.across + index.column()

    def tile(self, index: QModelIndex) -> Tile | None:
        position = self.position(index)
        if self.tile_at and 0 <= position < self.length:
            return self.tile_at(position)
        return None

    def data(self, index: QModelIndex, role: int = 0) -> Any:
        return tip(tile.hint) if role == Qt.ItemDataRole.ToolTipRole and (tile := self.tile(index)) else None


class _Painter(QStyledItemDelegate):
    def __init__(self, parent: QTableView, thumbnails: Thumbnails) -> None:
        super().__init__(parent)
        self._thumbnails = thumbnails

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex) -> None:
        if not (tile := index.model().tile(index)):
            return
        painter.save()
        box = option.rect.adjusted(_GAP, _GAP, -_GAP, -_GAP)
        draw_thumbnail(painter, box, self._thumbnails, tile.patch)
        draw_label(painter, box.adjusted(0, box.height() - _CAPTION_HEIGHT, 0, 0), tile.caption, tile.colour)
        if tile.badge:
            corner = QRect(box.topLeft(), QSize(painter.fontMetrics().horizontalAdvance(tile.badge) + 8, 18))
            painter.fillRect(corner, QColor(0, 0, 0, 190))
            painter.setPen(QColor("white"))
            painter.drawText(corner, Qt.AlignmentFlag.AlignCenter, tile.badge)
        if option.state & QStyle.StateFlag.State_Selected:
            pen = QPen(option.palette.text().color(), 3)
            pen.setJoinStyle(Qt.PenJoinStyle.MiterJoin)
            painter.setPen(pen)
            painter.drawRect(box.adjusted(-2, -2, 1, 1))
        painter.restore()


class Gallery(QTableView):
    visited = Signal(int)
    """The user clicked a tile, or moved to it with the keys."""
    selection_changed = Signal()

    def __init__(self, thumbnails: Thumbnails, side: int) -> None:
        super().__init__(showGrid=False, tabKeyNavigation=False)
        self._side = side
        self._tiles = _Tiles(self)
        self.setModel(self._tiles)
        self.setItemDelegate(_Painter(self, thumbnails))
        self.setVerticalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.setStyleSheet("QTableView { border: none; selection-background-color: transparent; }")
        for header in (self.horizontalHeader(), self.verticalHeader()):
            header.hide()
            header.setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
        thumbnails.arrived.connect(self.repaint_tiles)
        self.clicked.connect(self._on_visited)
        self.selectionModel().selectionChanged.connect(self.selection_changed)

    @property
    def length(self) -> int:
        return self._tiles.length

    @property
    def current(self) -> int | None:
        position = self._tiles.position(self.currentIndex())
        return position if 0 <= position < self.length else None

    def selected(self) -> list[int]:
        across = self._tiles.across
        positions = {
            line * across + place
            for block in self.selectionModel().selection()
            for place in range(block.left(), block.right() + 1)
            for line in range(block.top(), block.bottom() + 1)
        }
        return sorted(position for position in positions if position < self.length)

    def fill(self, length: int, tile_at: Callable[[int], Tile] | None) -> None:
        self._tiles.beginResetModel()
        self._tiles.length, self._tiles.tile_at = length, tile_at
        self._tiles.endResetModel()
        self.scrollToTop()

    def index_of(self, position: int) -> QModelIndex:
        return self._tiles.index(*divmod(position, self._tiles.across))

    def go_to(self, position: int) -> None:
        if 0 <= position < self.length:
            self.selectionModel().setCurrentIndex(
                self.index_of(position), QItemSelectionModel.SelectionFlag.ClearAndSelect
            )

    def is_in_view(self, position: int) -> bool:
        return self.isVisible() and self.viewport().rect().intersects(
            self.visualRect(self.index_of(position))
        )

    def step(self, step: int) -> None:
        """Go to the next or the previous tile, as the user does with an arrow key."""
        before = self.current
        self.go_to(0 if before is None else before + step)
        if self.current != before:
            self._on_visited()

    def repaint_tiles(self) -> None:
        self.viewport().update()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        before = self.current
        step = {Qt.Key.Key_Right: 1, Qt.Key.Key_Left: -1}.get(event.key())
        if step and not event.modifiers() & Qt.KeyboardModifier.ShiftModifier:  # Wrap around, as in text.
            self.step(step)
        else:
            super().keyPressEvent(event)
            if self.current != before:
                self._on_visited()
        event.accept()  # Keys pressed here are never napari's.

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        width = self.viewport().width()
        across = max(1, round(width / self._side))
        if across != self._tiles.across:
            current = self.current
            self._tiles.beginResetModel()
            self._tiles.across = across
            self._tiles.endResetModel()
            if current is not None:
                self.go_to(current)
        for header in (self.horizontalHeader(), self.verticalHeader()):
            header.setDefaultSectionSize(width // across)

    def _on_visited(self) -> None:
        if self.current is not None:
            self.visited.emit(self.current)
