"""The lesions of the slide in view, to visit, and to accept or reject."""

from functools import partial
from typing import Any

import shapely
from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt, Signal
from qtpy.QtWidgets import QHeaderView, QTableView, QWidget

from napari_hcft import Lesion, Region, ScoredSlide, find_lesions
from napari_hcft.exchange.colours import label_colour
from napari_hcft.gui.background import Background
from napari_hcft.gui.canvas import LESION
from napari_hcft.gui.dock import Dock
from napari_hcft.gui.heatmaps.corrections import Corrections
from napari_hcft.gui.keys import Keys
from napari_hcft.gui.outlines import dashed
from napari_hcft.gui.parts import button, column, row, swatch, text
from napari_hcft.settings import Task

_COLUMNS = ("Class", "mm²", "Longest", "Confidence", "Verdict")
_ROW_HEIGHT = 24
_COVERED = 0.9


class _Rows(QAbstractTableModel):
    def __init__(self, parent: QTableView) -> None:
        super().__init__(parent)
        self.task: Task | None = None
        self.lesions: list[Lesion] = []
        self.regions: list[Region] = []

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.lesions)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(_COLUMNS)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> Any:
        wanted = orientation == Qt.Orientation.Horizontal and role == Qt.ItemDataRole.DisplayRole
        return _COLUMNS[section] if wanted else None

    def data(self, index: QModelIndex, role: int = 0) -> Any:
        lesion, place = self.lesions[index.row()], index.column()
        assert self.task
        number = self.task.classes.index(lesion.label)
        if role == Qt.ItemDataRole.DecorationRole and place == 0:
            return swatch(label_colour(self.task, number))
        if role == Qt.ItemDataRole.TextAlignmentRole and place > 0:
            return Qt.AlignmentFlag.AlignCenter
        if role != Qt.ItemDataRole.DisplayRole:
            return None
        if place == len(_COLUMNS) - 1:
            return self._verdict(lesion, number)
        return (
            lesion.label,
            f"{lesion.area_mm2:.3g}",
            f"{lesion.longest_mm:.2g} mm",
            f"{lesion.confidence:.0%}",
        )[place]

    def _verdict(self, lesion: Lesion, number: int) -> str:
        """That of the latest region which covers it."""
        for region in reversed(self.regions):
            if shapely.intersection(region.area, lesion.outline).area >= _COVERED * lesion.outline.area:
                return "✓ accepted" if region.label == number else "✕ rejected"
        return ""


class LesionList(QWidget):
    """They are those of the round's own map, so that the list stays still while the preview moves."""

    judged = Signal()

    def __init__(self, dock: Dock, corrections: Corrections) -> None:
        super().__init__()
        self._dock, self._canvas, self._corrections = dock, dock.bench.canvas, corrections
        self._background = Background(self)  # A noisy map has thousands, and the map must not wait for them.
        self._scored: ScoredSlide | None = None
        self.summary = text()
        self.table = QTableView(showGrid=False, tabKeyNavigation=False)
        self._rows = _Rows(self.table)
        self.table.setModel(self._rows)
        self.table.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.table.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        self.table.verticalHeader().hide()
        self.table.verticalHeader().setDefaultSectionSize(_ROW_HEIGHT)
        header = self.table.horizontalHeader()
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        for place, width in enumerate((58, 68, 86, 88), 1):
            header.resizeSection(place, width)
        self.accept_button = button("Accept  [K]", "It is this lesion", partial(self._judge, True))
        self.reject_button = button("Reject  [X]", "It is no lesion", partial(self._judge, False))
        self.setLayout(column(self.summary, self.table, row(self.accept_button, self.reject_button)))
        self.keys = Keys(self, dock.bench.window, enabled=False)
        self.keys.bind("K", partial(self._judge, True))
        self.keys.bind("X", partial(self._judge, False))
        self.table.selectionModel().selectionChanged.connect(self._on_selected)
        self.table.clicked.connect(self._on_selected)
        corrections.changed.connect(self._on_corrected)
        self._enable()

    @property
    def selected(self) -> Lesion | None:
        rows = self.table.selectionModel().selectedRows()
        return self._rows.lesions[rows[0].row()] if rows else None

    def show_lesions(self, scored: ScoredSlide | None, task: Task | None) -> None:
        if scored is self._scored:
            return
        self._scored = scored
        self._background.forget("lesions")
        self._fill(task, [])
        self.summary.clear()
        if scored and task:
            self._background.run(
                partial(find_lesions, scored, task), partial(self._fill, task), topic="lesions"
            )

    def activate(self, active: bool) -> None:
        self.keys.enable(active)
        if not active:
            self.table.clearSelection()

    def _fill(self, task: Task | None, lesions: list[Lesion]) -> None:
        self.table.clearSelection()
        self._rows.beginResetModel()
        self._rows.task, self._rows.lesions = task, lesions
        self._rows.endResetModel()
        area, share = sum(each.area_mm2 for each in lesions), sum(each.tissue_share for each in lesions)
        count = "1 lesion" if len(lesions) == 1 else f"{len(lesions):,} lesions"
        self.summary.setText(
            f"{count}: {area:.3g} mm², {share:.1%} of the tissue." if lesions else "No lesion."
        )

    def _enable(self) -> None:
        for each in (self.accept_button, self.reject_button):
            each.setEnabled(self.selected is not None and self._corrections.possible)

    def _on_selected(self) -> None:
        lesion = self.selected
        self._enable()
        self._canvas.show_outlines(LESION, dashed(lesion.outline, LESION) if lesion else None)
        if lesion:
            self._canvas.camera.frame(*lesion.outline.bounds)

    def _on_corrected(self) -> None:
        self._rows.regions = self._corrections.current.regions if self._corrections.current else []
        self.table.viewport().update()
        self._enable()

    def _judge(self, accepted: bool) -> None:
        lesion, task = self.selected, self._rows.task
        if not (lesion and task and self._corrections.possible):
            return
        label = task.classes.index(lesion.label)
        if not accepted:
            label = 0 if task.has_normal else task.hard_negative(label)
        self._dock.dismiss_problem()
        self._corrections.draw(lesion.outline, task.patch_labels[label])
        self.table.selectRow(min(self.table.currentIndex().row() + 1, len(self._rows.lesions) - 1))
        self.judged.emit()
