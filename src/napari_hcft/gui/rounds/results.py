"""Each round's validation results, beside round 0's."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QHeaderView, QTableWidget, QTableWidgetItem

from napari_hcft.gui.parts import tip
from napari_hcft.workflow.status import RoundStatus, Status

_COLUMNS = ("Round", "AUC", "Change", "Accuracy", "F1", "Loss")


class ResultsTable(QTableWidget):
    def __init__(self) -> None:
        super().__init__(0, len(_COLUMNS), showGrid=False)
        self.setHorizontalHeaderLabels(_COLUMNS)
        self.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.horizontalHeader().setSectionResizeMode(0, QHeaderView.ResizeMode.ResizeToContents)
        self.verticalHeader().hide()
        self.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
        self.setSelectionMode(QTableWidget.SelectionMode.SingleSelection)

    def show_status(self, status: Status) -> None:
        self.setRowCount(len(status.rounds))
        for made in status.rounds:
            best = made.round == status.best_round
            name = f"{made.round} quick" if made.record.quick else str(made.round)
            if best:
                name += " ★ best"
            if made.outdated:
                name += " ⚠"
            tuning = made.record.tuning
            tuned_on = f"Tuned on {tuning.summary}" if tuning else "Frozen encoder"
            for place, cell in enumerate([name, *_figures(made, status.rounds[0])]):
                item = QTableWidgetItem(cell)
                item.setTextAlignment(Qt.AlignmentFlag.AlignCenter)
                item.setToolTip(tip("\n".join([tuned_on, *made.outdated])))
                font = item.font()
                font.setBold(best)
                item.setFont(font)
                self.setItem(made.round, place, item)
        lines = min(len(status.rounds), 7)
        self.setFixedHeight(
            self.horizontalHeader().sizeHint().height()
            + lines * self.verticalHeader().defaultSectionSize()
            + 6
        )


def _figures(made: RoundStatus, first: RoundStatus) -> list[str]:
    if not made.val or made.val.auc is None:
        return ["–"] * (len(_COLUMNS) - 1)
    change = ""
    if made.round and first.val and first.val.auc is not None:
        change = f"{made.val.auc - first.val.auc:+.3f}"
    return [
        f"{made.val.auc:.3f}",
        change,
        *(f"{v:.3f}" for v in (made.val.accuracy, made.val.f1, made.val.loss)),
    ]
