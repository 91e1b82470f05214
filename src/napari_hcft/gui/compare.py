"""The Compare dock."""

from functools import partial
from typing import Any, get_args

import napari
from qtpy.QtCore import Qt, QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import (
    QCheckBox,
    QGridLayout,
    QLineEdit,
    QSpinBox,
    QTableWidget,
    QTableWidgetItem,
    QWidget,
)

from napari_hcft.errors import HcftError
from napari_hcft.execution.jobs import Ended
from napari_hcft.gui.dock import Dock
from napari_hcft.gui.job_bar import JobBar
from napari_hcft.gui.machines_form import MachinesForm
from napari_hcft.gui.parts import (
    button,
    column,
    folded,
    form,
    heading,
    panel,
    scrolling,
    text,
    tip,
)
from napari_hcft.settings import HeadName, Method, listed, parse_choices
from napari_hcft.workflow.results.trials import FROZEN

_ACROSS = 3


class Ticks(QWidget):
    def __init__(self, names: tuple[str, ...]) -> None:
        super().__init__()
        self.boxes = {name: QCheckBox(name) for name in names}
        self.setLayout(QGridLayout())
        self.layout().setContentsMargins(0, 0, 0, 0)
        for place, box in enumerate(self.boxes.values()):
            self.layout().addWidget(box, *divmod(place, _ACROSS))

    @property
    def ticked(self) -> list[str]:
        return [name for name, box in self.boxes.items() if box.isChecked()]


class CompareDock(Dock):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer)
        self._worker = self.bench.comparisons
        self._results = QUrl()
        self._create_controls()
        self._worker.ended.connect(self._on_ended)
        self.follow_study(self.bench.study_opened, self._on_study_opened)

    def _create_controls(self) -> None:
        self.heads, self.methods = Ticks(get_args(HeadName)), Ticks((FROZEN, *get_args(Method)))
        self.seeds = QSpinBox(minimum=1, value=3, toolTip=tip("Each combination is run with this many seeds"))
        self.rounds = QSpinBox(value=1, toolTip=tip("The last round of each run"))
        self.folds = QSpinBox(specialValueText="the study's split", toolTip=tip("Cross-validate by patient"))
        self.repeats = QSpinBox(
            specialValueText="none", toolTip=tip("Draw the validation slides, or the folds, anew")
        )
        self.encoders = QLineEdit(
            placeholderText="resnet50, round-1", toolTip=tip("round-N is the one tuned in that round")
        )
        self.settings = QLineEdit(placeholderText="head.auxiliary=none,cdne; selection.clusters=5,10")
        self.start_button = button("Compare", "Finished runs are kept, and reused", self._start, primary=True)
        job = JobBar(self._worker, self.start_button, "Stop now. Compare again to resume.")
        self.machines = MachinesForm()
        self.table = QTableWidget(
            showGrid=False, minimumHeight=220, editTriggers=QTableWidget.EditTrigger.NoEditTriggers
        )
        self.table.verticalHeader().hide()
        show = button(
            "Show the tables and the plot",
            "Open their folder",
            lambda: QDesktopServices.openUrl(self._results),
        )
        self._outcome = panel(column(heading("On the test slides, as mean ± sd"), self.table, show))
        advanced = {
            "Encoders": self.encoders,
            "Settings": self.settings,
            "Folds": self.folds,
            "Repeats": self.repeats,
        }
        layout = column(
            text("Every combination is run. Where nothing is ticked, the study's own choice is used."),
            *(heading("Heads"), self.heads, heading("Ways to tune the encoder"), self.methods),
            *(form({"Seeds": self.seeds, "Rounds": self.rounds}), folded("Advanced", panel(form(advanced)))),
            folded("Where to run", self.machines),
            *(job, self._outcome, None),
        )
        self._page = self.add_page(scrolling(layout))

    def _on_study_opened(self) -> None:
        self.show_page(self._page)
        self._outcome.hide()

    def _start(self) -> None:
        self.dismiss_problem()
        try:
            settings = parse_choices(self.settings.text())
        except HcftError as error:
            self.show_problem(str(error))
            return
        counts = {name: getattr(self, name).value() for name in ("seeds", "rounds", "folds", "repeats")}
        names: dict[str, Any] = {
            "heads": self.heads.ticked,
            "methods": self.methods.ticked,
            "encoders": listed(self.encoders.text()),
        }
        self._worker.start(
            partial(self.study.compare, settings=settings, **counts, **names, **self.machines.values())
        )

    def _on_ended(self, ended: Ended) -> None:
        if ended.error:
            self.show_problem(ended.error)
        elif ended.result:
            header, rows = _narrowed(*ended.result.text)
            self._results = QUrl.fromLocalFile(str(ended.result.folder))
            self.table.setColumnCount(len(header))
            self.table.setRowCount(len(rows))
            self.table.setHorizontalHeaderLabels(header)
            for line, cells in enumerate(rows):
                for place, cell in enumerate(cells):
                    item = QTableWidgetItem(cell)
                    item.setTextAlignment(Qt.AlignmentFlag.AlignCenter)
                    self.table.setItem(line, place, item)
            self.table.resizeColumnsToContents()
            self._outcome.show()


def _narrowed(header: list[str], rows: list[list[str]]) -> tuple[list[str], list[list[str]]]:
    """Test figures must show without scrolling, so what all rows share goes, and validation comes last."""
    figures = header.index("runs") + 1
    names = [place for place in range(figures - 1) if len({cells[place] for cells in rows}) > 1]
    kept = [*names, *sorted(range(figures, len(header)), key=lambda place: header[place].startswith("Val"))]
    return [header[place] for place in kept], [[cells[place] for place in kept] for cells in rows]
