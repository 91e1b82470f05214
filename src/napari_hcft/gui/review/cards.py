"""A clustering as a row of cards: typical patches, size and mix of labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from qtpy.QtCore import QAbstractListModel, QModelIndex, QRect, QRectF, QSize, Qt, Signal
from qtpy.QtGui import QColor, QPainter, QPen
from qtpy.QtWidgets import QListView, QStyledItemDelegate, QStyleOptionViewItem

from napari_hcft.exchange.colours import label_colour
from napari_hcft.gui.gallery import draw_thumbnail
from napari_hcft.gui.parts import tip
from napari_hcft.gui.review.words import place_of
from napari_hcft.gui.thumbnails import Patch, Thumbnails
from napari_hcft.mining.clusters import NOBODY, Clustering
from napari_hcft.settings import Task

_PICTURE, _PAD, _LINE = 44, 5, 16
CARD = QSize(2 * _PICTURE + 2 + 2 * _PAD + 4, 2 * _PICTURE + 2 * _LINE + 3 * _PAD + 12)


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
    """`which` is "first" or "second". Those richest in lesion come first, since they most need a look."""
    cards = []
    members_of = patches.groupby(f"{which}_cluster").indices
    distances, labels = patches[f"{which}_distance"].to_numpy(), patches["label"].to_numpy()
    lesion = patches["model_label"].isin(task.lesions).to_numpy()
    for cluster in sorted(members_of.keys() - {NOBODY}, key=lambda c: (-lesion[members_of[c]].mean(), c)):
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
                _title(commonest, task),
                label_colour(task, commonest),
                len(members),
                [place_of(patch) for patch in typical[["slide", "x", "y", "span"]].itertuples()],
                [(label_colour(task, k), n) for k, n in zip(present, counts, strict=True)],
                f"Cluster {cluster + 1}: {mix}.\nIts votes, {votes}, give it to "
                f"{'no class' if owner == NOBODY else task.classes[owner]}.",
            )
        )
    return cards


def _title(label: int, task: Task) -> str:
    """A look-alike's whole name does not fit."""
    if label < len(task.classes) or task.background:
        return task.label_name(label)
    return "look-alike" if len(task.lesions) == 1 else f"like {task.classes[task.class_of(label)]}"


class _Cards(QAbstractListModel):
    cards: tuple[Card, ...] = ()

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.cards)

    def data(self, index: QModelIndex, role: int = 0) -> Any:
        return tip(self.cards[index.row()].hint) if role == Qt.ItemDataRole.ToolTipRole else None


class _Painter(QStyledItemDelegate):
    def __init__(self, strip: "CardStrip", thumbnails: Thumbnails) -> None:
        super().__init__(strip)
        self._thumbnails = thumbnails

    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex) -> QSize:
        return CARD

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex) -> None:
        card, ink = index.model().cards[index.row()], option.palette.text().color()
        frame = option.rect.adjusted(2, 2, -2, -2)
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(QPen(ink, 2) if card.cluster == self.parent().chosen else Qt.PenStyle.NoPen)
        painter.setBrush(QColor(128, 128, 128, 45))
        painter.drawRoundedRect(frame, 5, 5)
        left, top, width = frame.left() + _PAD, frame.top() + _PAD, 2 * _PICTURE + 2
        for number, patch in enumerate(card.typical):
            box = QRect(
                left + number % 2 * (_PICTURE + 2), top + number // 2 * (_PICTURE + 2), _PICTURE, _PICTURE
            )
            draw_thumbnail(painter, box, self._thumbnails, patch)
        top += width + 3
        start = float(left)
        for colour, count in card.mix:
            painter.fillRect(QRectF(start, top, width * count / card.size, 5), QColor(colour))
            start += width * count / card.size
        top += 8
        painter.fillRect(QRect(left, top + 3, 9, 9), QColor(card.colour))
        painter.setPen(ink)
        title = painter.fontMetrics().elidedText(card.title, Qt.TextElideMode.ElideRight, width - 13)
        painter.drawText(QRect(left + 13, top, width, _LINE), Qt.AlignmentFlag.AlignVCenter, title)
        painter.setOpacity(0.7)
        line = QRect(left, top + _LINE, width, _LINE)
        painter.drawText(line, Qt.AlignmentFlag.AlignVCenter, f"#{card.cluster + 1}")
        painter.drawText(line, Qt.AlignmentFlag.AlignVCenter | Qt.AlignmentFlag.AlignRight, f"{card.size:,}")
        painter.restore()


class CardStrip(QListView):
    toggled = Signal()

    def __init__(self, thumbnails: Thumbnails) -> None:
        super().__init__(flow=QListView.Flow.LeftToRight, uniformItemSizes=True)
        self.chosen: int | None = None
        self._cards = _Cards(self)
        self.setModel(self._cards)
        self.setItemDelegate(_Painter(self, thumbnails))
        self.setSelectionMode(QListView.SelectionMode.NoSelection)
        self.setHorizontalScrollMode(QListView.ScrollMode.ScrollPerPixel)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setStyleSheet("QListView { border: none; background: transparent; }")
        thumbnails.arrived.connect(self.viewport().update)
        self.clicked.connect(self._on_clicked)

    @property
    def cards(self) -> tuple[Card, ...]:
        return self._cards.cards

    def fill(self, cards: list[Card]) -> None:
        scrolled = self.horizontalScrollBar().value()
        self._cards.beginResetModel()
        self.chosen = self.chosen if any(card.cluster == self.chosen for card in cards) else None
        self._cards.cards = tuple(cards)
        self._cards.endResetModel()
        self.horizontalScrollBar().setValue(scrolled)

    def _on_clicked(self, index: QModelIndex) -> None:
        cluster = self.cards[index.row()].cluster
        self.chosen = None if cluster == self.chosen else cluster
        self.viewport().update()
        self.toggled.emit()
