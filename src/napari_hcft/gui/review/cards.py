"""A clustering as a grid of cards: typical patches, size and mix of labels."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from qtpy.QtCore import QAbstractListModel, QModelIndex, QRect, QRectF, QSize, Qt, Signal
from qtpy.QtGui import QColor, QPainter, QResizeEvent
from qtpy.QtWidgets import QListView, QStyle, QStyledItemDelegate, QStyleOptionViewItem

from napari_hcft.exchange.colours import label_colour
from napari_hcft.gui.gallery import draw_label, draw_thumbnail
from napari_hcft.gui.parts import tip
from napari_hcft.gui.review.words import place_of, short_label
from napari_hcft.gui.thumbnails import Patch, Thumbnails
from napari_hcft.mining.clusters import NOBODY, Clustering
from napari_hcft.settings import Task

_PAD, _LINE, _MIX = 4, 15, 4
_FOOTER = _MIX + 2 * _LINE
_NARROWEST = 78
_SCROLL_BAR = 18


@dataclass(frozen=True)
class Card:
    cluster: int
    title: str
    """The commonest label among its patches."""
    colour: str
    size: int
    typical: list[Patch]
    mix: list[tuple[str, int]]
    """The colour and count of each label."""
    hint: str


def cards_of(patches: pd.DataFrame, clustering: Clustering, which: str, task: Task) -> list[Card]:
    """`which` is "first" or "second". Those rich in positives come first, then in hard negatives."""
    cards = []
    members_of = patches.groupby(f"{which}_cluster").indices
    distances, labels = patches[f"{which}_distance"].to_numpy(), patches["label"].to_numpy()
    model_labels = patches["model_label"].to_numpy()
    interest = np.isin(model_labels, task.lesions) + 0.5 * (model_labels >= len(task.classes))
    for cluster in sorted(members_of.keys() - {NOBODY}, key=lambda c: (-interest[members_of[c]].mean(), c)):
        members, owner = members_of[cluster], int(clustering.owners[cluster])
        typical = patches.iloc[members[np.argsort(distances[members])[:4]]]
        present, counts = (array.tolist() for array in np.unique(labels[members], return_counts=True))
        commonest = present[np.argmax(counts)]
        mix = ", ".join(f"{n} {task.label_name(k)}" for k, n in zip(present, counts, strict=True))
        votes = ", ".join(
            f"{n} from {c} slides" for c, n in zip(task.classes, clustering.votes[cluster], strict=True)
        )
        cards.append(
            Card(
                int(cluster),
                short_label(task, commonest),
                label_colour(task, commonest),
                len(members),
                [place_of(patch) for patch in typical[["slide", "x", "y", "span"]].itertuples()],
                [(label_colour(task, k), n) for k, n in zip(present, counts, strict=True)],
                f"Cluster {cluster + 1}: {mix}.\nIts votes, {votes}, give it to "
                f"{'no class' if owner == NOBODY else task.classes[owner]}.",
            )
        )
    return cards


class _Cards(QAbstractListModel):
    cards: tuple[Card, ...] = ()

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.cards)

    def data(self, index: QModelIndex, role: int = 0) -> Any:
        return tip(self.cards[index.row()].hint) if role == Qt.ItemDataRole.ToolTipRole else None


class _Painter(QStyledItemDelegate):
    def __init__(self, grid: "CardGrid", thumbnails: Thumbnails) -> None:
        super().__init__(grid)
        self._thumbnails = thumbnails

    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex) -> QSize:
        return self.parent().gridSize()

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex) -> None:
        card = index.model().cards[index.row()]
        painter.save()
        if option.state & QStyle.StateFlag.State_MouseOver:
            painter.fillRect(option.rect, QColor(128, 128, 128, 90))
        inside = option.rect.adjusted(_PAD, _PAD, -_PAD, -_PAD)
        left, width, side = inside.left(), inside.width(), inside.width() // 2
        for number, patch in enumerate(card.typical):
            line, place = divmod(number, 2)
            box = QRect(left + place * (width - side + 1), inside.top() + line * side, side - 1, side - 1)
            draw_thumbnail(painter, box, self._thumbnails, patch)
        top = inside.top() + 2 * side
        draw_label(painter, QRect(left, top, width, _LINE), card.title, card.colour)
        start = float(left)
        for colour, count in card.mix:
            share = width * count / card.size
            painter.fillRect(QRectF(start, top + _LINE + 1, share, _MIX), QColor(colour))
            start += share
        font = painter.font()
        font.setPixelSize(11)
        painter.setFont(font)
        painter.setPen(option.palette.text().color())
        line_box = QRect(left, top + _LINE + _MIX + 1, width, _LINE)
        painter.drawText(line_box, Qt.AlignmentFlag.AlignLeft, f"#{card.cluster + 1}")
        painter.drawText(line_box, Qt.AlignmentFlag.AlignRight, f"{card.size:,}")
        painter.restore()


class CardGrid(QListView):
    """The cards are as large as they can be with all of them in view. Only very many need scrolling."""

    chosen = Signal(int)

    def __init__(self, thumbnails: Thumbnails) -> None:
        super().__init__(flow=QListView.Flow.LeftToRight, isWrapping=True, mouseTracking=True)
        self._cards = _Cards(self)
        self.setModel(self._cards)
        self.setItemDelegate(_Painter(self, thumbnails))
        self.setResizeMode(QListView.ResizeMode.Adjust)
        self.setSelectionMode(QListView.SelectionMode.NoSelection)
        self.setVerticalScrollMode(QListView.ScrollMode.ScrollPerPixel)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setStyleSheet("QListView { border: none; background: transparent; }")
        thumbnails.arrived.connect(self.viewport().update)
        self.clicked.connect(self._on_clicked)

    @property
    def cards(self) -> tuple[Card, ...]:
        return self._cards.cards

    def fill(self, cards: list[Card]) -> None:
        self._cards.beginResetModel()
        self._cards.cards = tuple(cards)
        self._cards.endResetModel()
        self._size_cards()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._size_cards()

    def _size_cards(self) -> None:
        room = self.width() - _SCROLL_BAR
        for across in range(3, max(3, room // _NARROWEST) + 1):
            size = QSize(room // across, room // across + _FOOTER)
            if math.ceil(len(self.cards) / across) * size.height() <= self.height():
                break
        if size != self.gridSize():
            self.setGridSize(size)

    def _on_clicked(self, index: QModelIndex) -> None:
        self.chosen.emit(self.cards[index.row()].cluster)
