"""The form that makes a study, and checks the slides and labels as they are given."""

from functools import partial
from pathlib import Path
from typing import Any, get_args

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QLineEdit, QListWidget, QPlainTextEdit, QWidget

from napari_hcft.cohort.entries import Split, order_is_obvious
from napari_hcft.errors import HcftError, bulleted
from napari_hcft.execution.jobs import Ended
from napari_hcft.gui.background import Background, Worker
from napari_hcft.gui.parts import (
    Choice,
    Meter,
    PathField,
    button,
    column,
    folded,
    form,
    heading,
    panel,
    row,
    scrolling,
    suggest,
    tip,
)
from napari_hcft.gui.pixel_size import PixelSizeBox
from napari_hcft.gui.settings_form import SettingsForm
from napari_hcft.models.presets import PRESETS
from napari_hcft.settings import Recipe, parse_choices
from napari_hcft.workflow.intake.checks import Intake, table_classes
from napari_hcft.workflow.intake.creation import Draft, draft_study
from napari_hcft.workflow.intake.datasets import DATASETS

_KINDS = {
    "Grades, mildest first": ("ordered", False),
    "Subtypes; the first is normal tissue": ("subtypes", True),
    "Subtypes, none of them normal": ("subtypes", False),
}
_GUIDE = (
    "Choose a folder of slides, and a table with a slide_id and a label column. What is found appears here."
)


class NewStudyForm(QWidget):
    created = Signal(Path)
    closed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._draft: Draft | None = None
        self._target = Path()
        self._valid_groups: dict[str, list[str]] = {}
        self._checker = Worker(self, urgent=True)
        self.background = Background(self)
        self._worker = Worker(self, urgent=True)
        self.slides = PathField("The folder of slides")
        self.labels = PathField("A CSV or Excel table", "Tables (*.csv *.tsv *.txt *.xlsx);;All files (*)")
        self.folder = PathField("A new folder for the results")
        self.classes = QListWidget(maximumHeight=84, dragDropMode=QListWidget.DragDropMode.InternalMove)
        self.classes.setToolTip(
            tip("Drag to reorder. The order decides which patches count as hard negatives.")
        )
        self.kind = Choice("Whether a slide of one class can also hold the classes before it", _KINDS)
        self.report = QPlainTextEdit(_GUIDE, readOnly=True, minimumHeight=150)
        self.report.setStyleSheet(
            "QPlainTextEdit { background: rgba(128, 128, 128, 30); border-radius: 4px; }"
        )
        self.create_button = button(
            "Create study", "Write the study and find its tissue", self._create, primary=True
        )
        self.create_button.setEnabled(False)
        self._meter = Meter()
        basics = {
            "Slides": self.slides,
            "Labels": self.labels,
            "Classes": self.classes,
            "They are": self.kind,
        }
        fields = column(
            form(basics | {"Save in": self.folder}), folded("Advanced", self._create_advanced()), None
        )
        self.check_button = button(
            "Check again", "After you have changed the table or the slides", self._read_classes
        )
        buttons = row(
            button("Cancel", "Close this form", self._cancel), self.check_button, self.create_button
        )
        self.setLayout(column(heading("New study"), scrolling(fields), self.report, self._meter, buttons))
        self.layout().setStretch(1, 3)
        self.layout().setStretch(2, 2)
        self._connect()

    def _create_advanced(self) -> QWidget:
        self.annotations = PathField("Lesion outlines, to score heatmaps")
        self.features = PathField("Made by CLAM, TRIDENT or STAMP")
        self.masks = PathField("Your own tissue masks or regions")
        self.splits = PathField("One of CLAM's split files", "Tables (*.csv)")
        self.groups = QLineEdit(
            placeholderText="benign=N,PB; malignant=DCIS,IC", toolTip=tip("Merge labels into classes")
        )
        self.dataset = Choice(
            "If the slide folder is one of these downloads, no table is needed",
            {"none": None} | {name: name for name in DATASETS},
        )
        self.weights = PathField("Instead of downloading", "Weights (*.safetensors *.pth *.pt *.bin)")
        self.recipe = Choice("Our settings, or the HC-FT paper's", {name: name for name in get_args(Recipe)})
        self.slide_mpp = PixelSizeBox(specialValueText="not given", keyboardTracking=False)
        self.slide_mpp.setToolTip(tip("Microns per pixel of the slides whose files do not say"))
        self.columns = {
            role: QLineEdit(placeholderText="found by name")
            for role in ("slide", "label", "patient", "split")
        }
        self.settings = SettingsForm(
            {"patches": "Patches", "encoder": "Encoder"},
            hidden=["encoder.weights", "encoder.imported_width", "encoder.imported_microns"],
        )
        suggest(self.settings.sections["encoder"]["name"].native, PRESETS)
        extras = {
            "Weights": self.weights,
            "Annotations": self.annotations,
            "Slide mpp": self.slide_mpp,
            "Masks": self.masks,
            "Features": self.features,
            "Splits": self.splits,
            "Groups": self.groups,
            "Data set": self.dataset,
            "Recipe": self.recipe,
        }
        names = {f"{role.capitalize()} column": line for role, line in self.columns.items()}
        return panel(column(self.settings, form(extras | names)))

    def _connect(self) -> None:
        self.background.failed.connect(self._on_failed)
        self._worker.message.connect(self._meter.advance)
        self._worker.ended.connect(self._on_ended)
        self._checker.ended.connect(self._on_checked)
        self.dataset.chosen.connect(self._on_dataset)
        for source in (self.slides, self.features):
            source.changed.connect(self._suggest_folder)
        for signal in (
            self.labels.changed,
            self.groups.editingFinished,
            *(line.editingFinished for line in self.columns.values()),
        ):
            signal.connect(self._read_classes)
        for signal in (
            *(
                field.changed
                for field in (
                    self.slides,
                    self.features,
                    self.masks,
                    self.splits,
                    self.annotations,
                    self.weights,
                    self.settings,
                )
            ),
            *(
                self.kind.chosen,
                self.recipe.chosen,
                self.slide_mpp.valueChanged,
                self.classes.model().rowsMoved,
            ),
        ):
            signal.connect(self._check)

    def _column_names(self) -> dict[str, str]:
        return {role: line.text() for role, line in self.columns.items() if line.text().strip()}

    def _suggest_folder(self) -> None:
        if (source := self.slides.path or self.features.path) and not self.folder.path:
            self.folder.set_path(source.parent / "hcft-study")

    def _on_dataset(self) -> None:
        for widget in (self.labels, self.classes, self.kind):
            widget.setEnabled(not self.dataset.value)
        if known := DATASETS.get(self.dataset.value):
            self.settings.sections["patches"].update(known.settings.get("patches", {}))
        self._check()

    def _groups(self) -> dict[str, list[str]]:
        return parse_choices(self.groups.text())

    def _read_classes(self) -> None:
        self._invalidate()
        try:
            groups = self._valid_groups = self._groups()
        except HcftError as error:
            self._on_failed(str(error))
            return
        if self.labels.path:
            self.background.run(
                partial(table_classes, self.labels.path, self._column_names(), groups),
                self._on_classes,
                topic="classes",
            )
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
        self._checker.abandon()
        self.create_button.setEnabled(False)

    def _check(self) -> None:
        self._invalidate()
        labelled = self.dataset.value or (self.labels.path and self.classes.count())
        if not ((self.slides.path or self.features.path) and labelled):
            return
        if not (self.kind.value or self.dataset.value):
            self.report.setPlainText(
                "Say what the classes are. If they are grades, drag the mildest to the top."
            )
            return
        classes, settings = self._class_order(), self.settings.values()
        settings["encoder"]["weights"] = self.weights.path
        options: dict[str, Any] = {
            "slides": self.slides.path,
            "features": self.features.path,
            "masks": self.masks.path,
            "splits": self.splits.path,
            "dataset": self.dataset.value,
            "annotations": self.annotations.path,
            "recipe": self.recipe.value,
            "settings": settings,
            "slide_mpp": self.slide_mpp.value() or None,
            "columns": self._column_names(),
        }
        if not self.dataset.value:
            kind, has_normal = self.kind.value
            options |= {"labels": self.labels.path, "classes": classes, "groups": self._valid_groups}
            options |= {"task": kind, "normal": classes[0] if has_normal else None}
        self.report.setPlainText("Checking the slides…")
        self._checker.start(partial(draft_study, **options))

    def _on_checked(self, ended: Ended) -> None:
        if ended.error:
            self._on_failed(ended.error)
            return
        self._draft, intake = ended.result, ended.result.intake
        self.report.setPlainText(_report(intake))
        self.create_button.setText(
            f"Create without these {len(intake.unusable)}" if intake.unusable else "Create study"
        )
        self.create_button.setEnabled(not intake.blockers and not self._worker.job)

    def _on_failed(self, message: str) -> None:
        self.report.setPlainText(message)

    def _create(self) -> None:
        if not (self._draft and self.folder.path):
            self.report.setPlainText("Choose a folder to save the study in.")
            return
        self._target = self.folder.path.resolve()
        self.create_button.setEnabled(False)
        self._meter.wait()
        self._worker.start(partial(self._draft.write, self._target, skip_unusable=True))

    def _on_ended(self, ended: Ended) -> None:
        self._meter.hide()
        self.create_button.setEnabled(self._draft is not None)
        if ended.error:
            self.report.setPlainText(ended.error)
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
