"""The table of a study's slides."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt, Signal
from qtpy.QtGui import QPainter
from qtpy.QtWidgets import QHeaderView, QStyledItemDelegate, QStyleOptionViewItem, QTableView

from napari_hcft.cohort.entries import Entry
from napari_hcft.exchange.colours import label_colour
from napari_hcft.gui.gallery import draw_thumbnail
from napari_hcft.gui.parts import swatch, tip
from napari_hcft.gui.thumbnails import Thumbnails
from napari_hcft.workflow.snapshot import Snapshot

_COLUMNS = {"": 44, "Slide": 0, "Label": 70, "Split": 40, "Prediction": 78, "Status": 58}
_ROW_HEIGHT = 44


@dataclass(frozen=True)
class SlideRow:
    id: str
    thumbnail: Path
    cells: tuple[str, ...]
    colours: dict[int, str]
    """By column."""
    surprise: float
    """How far the prediction is from the label: over 1 for a mistake, and below 0 for no prediction."""
    hint: str

    @classmethod
    def of(cls, entry: Entry, snapshot: Snapshot) -> "SlideRow":
        status, task = snapshot.status, snapshot.settings.task
        label, colours = snapshot.label_of(entry.id), {2: label_colour(task, entry.label)}
        prediction, verdict, surprise = "", "ready", -1.0
        if call := snapshot.calls.get(entry.id):
            predicted = max(call, key=call.__getitem__)
            sureness = call[predicted]
            prediction = f"{predicted}\n{sureness:.0%}"
            if predicted in task.classes:  # An outdated round may have had other classes.
                colours[4] = label_colour(task, task.classes.index(predicted))
            verdict, surprise = ("right", 1 - sureness) if predicted == label else ("wrong", 1 + sureness)
        notes = [entry.id, f"Patient {entry.patient}"]
        if entry.id in snapshot.painted:
            verdict += "\npainted"
        if entry.id in status.damage:
            verdict, notes = f"{verdict}\ndamaged", [*notes, status.damage[entry.id]]
        if entry.id in status.failures:
            verdict, notes = "left out", [*notes, status.failures[entry.id]]
        cells = ("", entry.id, label, str(entry.split), prediction, verdict)
        return cls(entry.id, snapshot.thumbnail(entry.id), cells, colours, surprise, "\n".join(notes))


def _in_natural_order(cell: str) -> str:
    """A key that puts slide_9 before slide_10, and 99% before 100%."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), cell.casefold())


class _Rows(QAbstractTableModel):
    def __init__(self, parent: QTableView) -> None:
        super().__init__(parent)
        self.shown: list[SlideRow] = []

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.shown)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(_COLUMNS)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> Any:
        wanted = orientation == Qt.Orientation.Horizontal and role == Qt.ItemDataRole.DisplayRole
        return list(_COLUMNS)[section] if wanted else None

    def data(self, index: QModelIndex, role: int = 0) -> Any:
        slide = self.shown[index.row()]
        if role == Qt.ItemDataRole.DisplayRole:
            return slide.cells[index.column()]
        if role == Qt.ItemDataRole.DecorationRole and index.column() in slide.colours:
            return swatch(slide.colours[index.column()])
        return tip(slide.hint) if role == Qt.ItemDataRole.ToolTipRole else None


class _Picture(QStyledItemDelegate):
    def __init__(self, parent: QTableView, thumbnails: Thumbnails) -> None:
        super().__init__(parent)
        self._thumbnails = thumbnails

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex) -> None:
        subject = index.model().shown[index.row()].thumbnail
        draw_thumbnail(painter, option.rect.adjusted(2, 2, -2, -2), self._thumbnails, subject)


class SlideTable(QTableView):
    slide_chosen = Signal(str)
    arranged = Signal(list)
    """The ids that pass the filter, in the order shown."""

    def __init__(self, thumbnails: Thumbnails) -> None:
        super().__init__(showGrid=False, wordWrap=False, textElideMode=Qt.TextElideMode.ElideMiddle)
        self._rows = _Rows(self)
        self._all: list[SlideRow] = []
        self._words: list[str] = []
        self._mistakes_first = False
        self._marked: str | None = None
        self.setModel(self._rows)
        self.setItemDelegateForColumn(0, _Picture(self, thumbnails))
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(_ROW_HEIGHT)
        header = self.horizontalHeader()
        for number, width in enumerate(_COLUMNS.values()):
            header.resizeSection(number, width)
        header.setSectionResizeMode(1, QHeaderView.ResizeMode.Stretch)
        header.setSortIndicator(1, Qt.SortOrder.AscendingOrder)
        header.setSortIndicatorShown(True)
        header.sortIndicatorChanged.connect(self._arrange)
        thumbnails.arrived.connect(self.viewport().update)
        self.clicked.connect(self._on_chosen)

    @property
    def shown(self) -> list[SlideRow]:
        return self._rows.shown

    def fill(self, rows: list[SlideRow]) -> None:
        self._all = rows
        self._arrange()

    def filter(self, typed: str) -> None:
        self._words = typed.casefold().split()
        self._arrange()

    def put_mistakes_first(self, wanted: bool) -> None:
        self._mistakes_first = wanted
        self._arrange()
        self.scrollToTop()

    def mark(self, slide: str | None) -> None:
        self._marked = slide
        self.clearSelection()
        for number, shown in enumerate(self.shown):
            if shown.id == slide:
                self.selectRow(number)

    def keyPressEvent(self, event: Any) -> None:
        before = self.currentIndex().row()
        super().keyPressEvent(event)
        if self.currentIndex().row() != before:
            self._on_chosen(self.currentIndex())

    def _arrange(self) -> None:
        header = self.horizontalHeader()
        rows = [
            r for r in self._all if all(w in " ".join([*r.cells, r.hint]).casefold() for w in self._words)
        ]
        descending = header.sortIndicatorOrder() == Qt.SortOrder.DescendingOrder
        by = header.sortIndicatorSection()
        rows.sort(key=lambda r: _in_natural_order(r.cells[by]), reverse=descending)
        if self._mistakes_first:
            rows.sort(key=lambda r: -r.surprise)
        scrolled = self.verticalScrollBar().value()
        self._rows.beginResetModel()
        self._rows.shown = rows
        self._rows.endResetModel()
        self.mark(self._marked)
        self.verticalScrollBar().setValue(scrolled)
        self.arranged.emit([each.id for each in rows])

    def _on_chosen(self, index: QModelIndex) -> None:
        self.slide_chosen.emit(self.shown[index.row()].id)
