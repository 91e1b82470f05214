"""The Compare dock."""

from functools import partial
from typing import TYPE_CHECKING, get_args

import napari
import numpy as np
from qtpy.QtCore import Qt, QUrl, Signal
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
    Choice,
    button,
    column,
    folded,
    form,
    heading,
    note,
    panel,
    scrolling,
    text,
    tip,
)
from napari_hcft.gui.validate import ValidatePanel
from napari_hcft.progress import duration
from napari_hcft.settings import HeadName, Method, listed, parse_choices
from napari_hcft.workflow.results.comparison_time import comparison_seconds, count_runs
from napari_hcft.workflow.results.trials import FROZEN, Question

if TYPE_CHECKING:
    from napari_hcft.workflow.results.comparison import Comparison

_ACROSS = 3


class Ticks(QWidget):
    changed = Signal()

    def __init__(self, names: tuple[str, ...]) -> None:
        super().__init__()
        self.boxes = {name: QCheckBox(name) for name in names}
        self.setLayout(QGridLayout())
        self.layout().setContentsMargins(0, 0, 0, 0)
        for place, box in enumerate(self.boxes.values()):
            self.layout().addWidget(box, *divmod(place, _ACROSS))
            box.toggled.connect(self.changed)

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
        for signal in (
            self.bench.timing.changed,
            self.by.chosen,
            *(ticks.changed for ticks in (self.heads, self.methods)),
            *(box.valueChanged for box in (self.seeds, self.rounds, self.folds, self.repeats)),
            *(line.textChanged for line in (self.encoders, self.settings)),
        ):
            signal.connect(self._show_forecast)
        self.follow_study(self.bench.study_opened, self._on_study_opened)

    def _create_controls(self) -> None:
        self.heads, self.methods = Ticks(get_args(HeadName)), Ticks((FROZEN, *get_args(Method)))
        self.seeds = QSpinBox(minimum=1, value=3, toolTip=tip("Each combination is run with this many seeds"))
        self.rounds = QSpinBox(value=1, toolTip=tip("The last round of each run"))
        self.folds = QSpinBox(specialValueText="the study's split", toolTip=tip("Cross-validate"))
        self.by = Choice(
            "What each fold holds out whole. A model that has learnt the sites does worse by site.",
            {"patient": "", "site": "site", "patient, and also site": "patient,site"},
        )
        self.repeats = QSpinBox(
            specialValueText="none", toolTip=tip("Draw the validation slides, or the folds, anew")
        )
        self.encoders = QLineEdit(
            placeholderText="resnet50, round-1", toolTip=tip("round-N is the one tuned in that round")
        )
        self.settings = QLineEdit(placeholderText="head.auxiliary=none,cdne; selection.clusters=5,10")
        self.start_button = button("Compare", "Finished runs are kept, and reused", self._start, primary=True)
        job = JobBar(self._worker, self.start_button, "Stop now. Compare again to resume.")
        self.forecast = text()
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
        self._outcome = panel(
            column(
                heading("Ranked by validation AUC"),
                note("The other figures are of the test slides, as mean ± sd."),
                self.table,
                show,
            )
        )
        advanced = {
            "Encoders": self.encoders,
            "Settings": self.settings,
            "Folds": self.folds,
            "Folds by": self.by,
            "Repeats": self.repeats,
        }
        self.validation = ValidatePanel(self)
        self.validation_section = folded("Validate on another cohort", self.validation)
        layout = column(
            note("Every combination is run. Where nothing is ticked, the study's own choice is used."),
            heading("Slide classifiers"),
            self.heads,
            heading("Ways to tune the encoder"),
            self.methods,
            form({"Seeds": self.seeds, "Rounds": self.rounds}),
            folded("Advanced", panel(form(advanced))),
            folded("Where to run", self.machines),
            self.forecast,
            job,
            self._outcome,
            self.validation_section,
            None,
        )
        self._page = self.add_page(scrolling(layout))

    def on_visibility(self) -> None:
        if self.in_front:
            self.bench.measure_pace()
            self._show_forecast()

    def _on_study_opened(self) -> None:
        self.show_page(self._page)
        self._outcome.hide()
        self.on_visibility()

    def _question(self) -> Question:
        return Question(
            heads=self.heads.ticked,
            methods=self.methods.ticked,
            encoders=listed(self.encoders.text()),
            settings=parse_choices(self.settings.text()),
            seeds=self.seeds.value(),
            rounds=self.rounds.value(),
            folds=self.folds.value(),
            repeats=self.repeats.value(),
            pick="best",
            by=listed(self.by.value),
        )

    def _show_forecast(self) -> None:
        if not (snapshot := self.bench.snapshot):
            return
        try:
            question, time = self._question(), self.bench.timing.pending
            if survey := self.bench.timing.survey:
                seconds = comparison_seconds(question, survey, snapshot.settings, snapshot.status)
                time = f"Roughly {duration(seconds)} on {survey.device}, or less where runs are reused."
        except HcftError:  # Half-typed settings. Compare says what is wrong with them.
            self.forecast.clear()
        else:
            runs = count_runs(question)
            self.forecast.setText(f"{runs:,} {'run' if runs == 1 else 'runs'}. {time}")

    def _start(self) -> None:
        self.dismiss_problem()
        try:
            question = self._question()
        except HcftError as error:
            self.show_problem(str(error))
        else:
            self._worker.start(partial(self.study.compare, **vars(question), **self.machines.values()))

    def _on_ended(self, ended: Ended) -> None:
        if ended.error:
            self.show_problem(ended.error)
        elif ended.result:
            header, rows = _narrowed(*_ranked(ended.result))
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


def _ranked(comparison: "Comparison") -> tuple[list[str], list[list[str]]]:
    """By validation, since whoever picks the best on the test slides has spent them."""
    header, rows = comparison.text
    if "val_auc" in comparison.summary:
        rows = [rows[line] for line in np.argsort(-comparison.summary["val_auc"].to_numpy(), kind="stable")]
    return header, rows


def _narrowed(header: list[str], rows: list[list[str]]) -> tuple[list[str], list[list[str]]]:
    """The figures must show without scrolling, so what all rows share is left out."""
    runs = header.index("runs")
    kept = [place for place in range(runs) if len({cells[place] for cells in rows}) > 1]
    kept += range(runs + 1, len(header))
    return [header[place] for place in kept], [[cells[place] for place in kept] for cells in rows]
