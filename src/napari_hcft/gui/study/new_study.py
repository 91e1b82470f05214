"""The form that makes a study, and checks the slides and labels as they are given."""

from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import QTimer, Signal
from qtpy.QtWidgets import QListWidget, QPlainTextEdit, QWidget

from napari_hcft.cohort.entries import Split, order_is_obvious
from napari_hcft.cohort.table import Preview, preview_table
from napari_hcft.errors import HcftError, bulleted
from napari_hcft.execution.jobs import Ended
from napari_hcft.gui.background import Background, Worker
from napari_hcft.gui.parts import Choice, Meter, PathField, button, column, form, heading, row, scrolling, tip
from napari_hcft.gui.study.columns import ColumnChooser
from napari_hcft.gui.study.options import StudyOptions
from napari_hcft.gui.wording import naming_controls
from napari_hcft.settings import parse_choices
from napari_hcft.workflow.intake.checks import Intake, table_classes
from napari_hcft.workflow.intake.creation import Draft, draft_study

_KINDS = {
    "Grades, mildest first": ("ordered", False),
    "Subtypes; the first is normal tissue": ("subtypes", True),
    "Subtypes, none of them normal": ("subtypes", False),
}
_GUIDE = "Choose a folder of slides, and a table with a label for each. What is found appears here."
_TYPING_PAUSE_MILLISECONDS = 300


class NewStudyForm(QWidget):
    created = Signal(Path)
    closed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._draft: Draft | None = None
        self._target = Path()
        self._table_problem = ""
        self._valid_groups: dict[str, list[str]] = {}
        self._checker = Worker(self, urgent=True)
        self.background = Background(self)
        self._worker = Worker(self, urgent=True)
        self.slides = PathField("The folder of slides")
        self.labels = PathField("A CSV or Excel table", "Tables (*.csv *.tsv *.txt *.xlsx);;All files (*)")
        self.folder = PathField("A new folder for the results")
        self.classes = QListWidget(maximumHeight=64, dragDropMode=QListWidget.DragDropMode.InternalMove)
        self.classes.setToolTip(
            tip("Drag to reorder. The order decides which patches count as hard negatives.")
        )
        self.kind = Choice("Whether a slide of one class can also hold the classes before it", _KINDS)
        self.report = QPlainTextEdit(_GUIDE, readOnly=True, minimumHeight=120)
        self.report.setStyleSheet(
            "QPlainTextEdit { background: rgba(128, 128, 128, 30); border-radius: 4px; }"
        )
        self.create_button = button(
            "Create study", "Write the study and find its tissue", self._create, primary=True
        )
        self.create_button.setEnabled(False)
        self._meter = Meter()
        self.columns, self.options = ColumnChooser(), StudyOptions()
        rows = form({"Slides": self.slides, "Labels": self.labels})
        rows.addRow(self.columns)
        below = {
            "Classes": self.classes,
            "They are": self.kind,
            **self.options.in_sight,
            "Save in": self.folder,
        }
        for title, field in below.items():
            rows.addRow(title, field)
        fields = column(rows, self.options, None)
        self.check_button = button(
            "Check again", "After you have changed the table or the slides", self._read_table
        )
        buttons = row(
            button("Cancel", "Close this form", self._cancel), self.check_button, self.create_button
        )
        self.setLayout(column(heading("New study"), scrolling(fields), self.report, self._meter, buttons))
        self.layout().setStretch(1, 5)
        self.layout().setStretch(2, 2)
        self._connect()

    def _connect(self) -> None:
        self._pause = QTimer(self, singleShot=True, interval=_TYPING_PAUSE_MILLISECONDS, timeout=self._check)
        self.background.failed.connect(self._on_bad_table)
        self._worker.message.connect(self._meter.advance)
        self._worker.ended.connect(self._on_ended)
        self._checker.ended.connect(self._on_checked)
        self.options.dataset.chosen.connect(self._on_dataset)
        for source in (self.slides, self.options.features):
            source.changed.connect(self._suggest_folder)
        self.labels.changed.connect(self._read_table)
        for signal in (self.columns.changed, self.options.groups.editingFinished):
            signal.connect(self._read_classes)
        for signal in (
            self.slides.changed,
            self.options.changed,
            self.kind.chosen,
            self.classes.model().rowsMoved,
        ):
            signal.connect(self._check_soon)

    def _suggest_folder(self) -> None:
        if (source := self.slides.path or self.options.features.path) and not self.folder.path:
            self.folder.set_path(source.parent / "hcft-study")

    def _on_dataset(self) -> None:
        for widget in (self.labels, self.columns, self.classes, self.kind):
            widget.setEnabled(not self.options.dataset.value)

    def _read_table(self) -> None:
        self._invalidate()
        if self.labels.path:
            self.background.run(partial(preview_table, self.labels.path), self._on_preview, topic="table")
        else:
            self._on_preview(None)

    def _on_preview(self, preview: Preview | None) -> None:
        self.columns.show_preview(preview)
        self._read_classes()

    def _read_classes(self) -> None:
        self._invalidate()
        self._table_problem = ""
        try:
            self._valid_groups = parse_choices(self.options.groups.text())
        except HcftError as error:
            self._on_bad_table(str(error))
            return
        if self.labels.path and self.columns.complete:
            read = partial(table_classes, self.labels.path, self.columns.chosen(), self._valid_groups)
            self.background.run(read, self._on_classes, topic="table")
        else:
            self._check()

    def _on_classes(self, names: list[str]) -> None:
        if sorted(names) != sorted(self._class_order()):
            self.classes.clear()
            self.classes.addItems(names)
            # The list is only alphabetical, and a wrong order would make wrong hard negatives.
            self.kind.offer({})
            self.kind.offer(_KINDS if order_is_obvious(names) else {"Choose…": None} | _KINDS)
        self._check()

    def _class_order(self) -> list[str]:
        return [self.classes.item(index).text() for index in range(self.classes.count())]

    def _invalidate(self) -> None:
        self._draft = None
        self._pause.stop()
        self._checker.abandon()
        self.create_button.setEnabled(False)

    def _check_soon(self) -> None:
        """Each check is a process, so it waits for a pause in the typing."""
        self._invalidate()
        self._pause.start()

    def _check(self) -> None:
        self._invalidate()
        options: dict[str, Any] = self.options.values() | {"slides": self.slides.path}
        if lacking := self._lacking(options):
            self._say(lacking)
            return
        if not options["dataset"]:
            classes, (kind, has_normal) = self._class_order(), self.kind.value
            options |= {"labels": self.labels.path, "columns": self.columns.chosen()}
            options |= {"classes": classes, "groups": self._valid_groups}
            options |= {"task": kind, "normal": classes[0] if has_normal else None}
        self._say("Checking the slides…")
        self._checker.start(partial(draft_study, **options))

    def _lacking(self, options: dict[str, Any]) -> str:
        """What the user must still give before anything can be checked."""
        if not (options["slides"] or options["features"]) or not (options["dataset"] or self.labels.path):
            return _GUIDE
        if options["dataset"]:
            return ""
        if self._table_problem:
            return self._table_problem
        if not (self.columns.complete and self.classes.count()):
            return "Choose the table's columns for the slide and for its label."
        if not self.kind.value:
            return "Say what the classes are. If they are grades, drag the mildest to the top."
        return ""

    def _on_checked(self, ended: Ended) -> None:
        if ended.error:
            self._say(ended.error)
            return
        self._draft, intake = ended.result, ended.result.intake
        self._say(_report(intake))
        self.create_button.setText(
            f"Create without these {len(intake.unusable)}" if intake.unusable else "Create study"
        )
        self.create_button.setEnabled(not intake.blockers and not self._worker.job)

    def _on_bad_table(self, message: str) -> None:
        self._table_problem = message
        self._say(message)

    def _say(self, message: str) -> None:
        self.report.setPlainText(naming_controls(message))

    def _create(self) -> None:
        if not (self._draft and self.folder.path):
            self._say("Choose a folder to save the study in.")
            return
        self._target = self.folder.path.resolve()
        self.create_button.setEnabled(False)
        self._meter.wait()
        self._worker.start(partial(self._draft.write, self._target, skip_unusable=True))

    def _on_ended(self, ended: Ended) -> None:
        self._meter.hide()
        self.create_button.setEnabled(self._draft is not None)
        if ended.error:
            self._say(ended.error)
        elif not ended.cancelled:
            self.created.emit(self._target)

    def _cancel(self) -> None:
        self._worker.cancel()
        self.closed.emit()


def _report(intake: Intake) -> str:
    counts = [
        f"{name}: {', '.join(f'{intake.count(label, split)} {split}' for split in Split)}"
        for label, name in enumerate(intake.task.classes)
    ]
    parts = [
        bulleted("Fix these first:", intake.blockers) if intake.blockers else "",
        bulleted("These cannot be used:", intake.unusable) if intake.unusable else "",
        bulleted(f"{len(intake.entries)} slides. {intake.task.summary}", counts),
        *intake.notes,
    ]
    return "\n\n".join(filter(None, parts))
