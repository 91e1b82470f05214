"""The part of the Compare dock that scores the study's best round on another cohort."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from qtpy.QtCore import QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QLineEdit, QWidget

import napari_hcft
from napari_hcft.errors import HcftError
from napari_hcft.execution.jobs import Ended
from napari_hcft.gui.dock import Dock
from napari_hcft.gui.job_bar import JobBar
from napari_hcft.gui.parts import PathField, button, column, form, note, text
from napari_hcft.settings import parse_choices

if TYPE_CHECKING:
    from napari_hcft import Validation


class ValidatePanel(QWidget):
    def __init__(self, dock: Dock) -> None:
        super().__init__()
        self._dock, self._worker, self._out = dock, dock.bench.validations, Path()
        self.slides = PathField("The other cohort's folder")
        self.labels = PathField("Its label table", "Tables (*.csv *.tsv *.xlsx)")
        self.annotations = PathField("Optional, to score the maps")
        self.groups = QLineEdit(placeholderText="If named otherwise: tumor=IDC,ILC")
        self.start_button = button("Validate", "Score the best round, unchanged", self._start)
        self.outcome = text()
        self._open_button = button("Open the report", "Show it in the browser", self._open_report)
        fields = {"Slides": self.slides, "Labels": self.labels, "Annotations": self.annotations}
        self.setLayout(
            column(
                note("Slides and patients that the model has learnt from are refused."),
                form(fields | {"Classes": self.groups}),
                JobBar(self._worker, self.start_button, "Stop, and write nothing"),
                self.outcome,
                self._open_button,
            )
        )
        self._clear()
        self._worker.ended.connect(self._on_ended)
        dock.bench.study_opened.connect(self._clear)

    def _clear(self) -> None:
        self.outcome.clear()
        self._open_button.hide()

    def _start(self) -> None:
        dock = self._dock
        dock.dismiss_problem()
        self._clear()
        if not (self.slides.path and self.labels.path):
            dock.show_problem("Choose the other cohort's slides and its label table.")
            return
        try:
            groups = parse_choices(self.groups.text())
        except HcftError as error:
            dock.show_problem(str(error))
            return
        self._out = dock.snapshot.new_export_folder("validation")
        work = partial(
            napari_hcft.validate, dock.study.path, slides=self.slides.path, labels=self.labels.path
        )
        self._worker.start(partial(work, annotations=self.annotations.path, groups=groups, out=self._out))

    def _on_ended(self, ended: Ended) -> None:
        if ended.error:
            self._dock.show_problem(ended.error)
        elif ended.result:
            self.outcome.setText(_summary(ended.result))
            self._open_button.show()

    def _open_report(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(self._out / "report.html")))


def _summary(validation: "Validation") -> str:
    result = validation.result
    lines = [f"{result.slides} slides: accuracy {result.accuracy:.3f}"]
    if bounds := result.intervals.get("auc"):
        lines.append(f"AUC {result.auc:.3f} (95% interval {bounds[0]:.2f} to {bounds[1]:.2f})")
    if result.patch_auc is not None:
        lines.append(f"Patch AUC {result.patch_auc:.3f}")
    if validation.unfamiliar:
        lines.append(f"{len(validation.unfamiliar)} are unlike the slides that the model learnt from.")
    return "\n".join([*lines, *validation.failures.values()])
