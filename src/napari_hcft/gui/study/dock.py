from functools import partial
from pathlib import Path
from typing import Any

import napari
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QFileDialog, QLineEdit, QMenu, QPushButton, QWidget

from napari_hcft.execution.jobs import Ended
from napari_hcft.finding import study_at
from napari_hcft.gui.background import Worker
from napari_hcft.gui.dock import Dock
from napari_hcft.gui.parts import Meter, button, column, heading, row, text, tip
from napari_hcft.gui.study.new_study import NewStudyForm
from napari_hcft.gui.study.table import SlideRow, SlideTable
from napari_hcft.gui.study.tissue_editor import TissueEditor
from napari_hcft.gui.wording import naming_controls

_WELCOME = (
    "A study is a folder of slides and a table with one label per slide.\n\n"
    "Make one, or drop an existing study's folder here. To try things out first, run `hcft demo`."
)


class StudyDock(Dock):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer)
        self.form: NewStudyForm | None = None
        self._meter, self._updater = Meter(), Worker(self, urgent=True)
        self._updater.message.connect(self._meter.advance)
        self._updater.ended.connect(self._on_updated)
        self._welcome_page = self._create_welcome_page()
        self._study_page = self._create_study_page()
        self.bench.study_opened.connect(self._show_home)
        self.bench.study_changed.connect(self._on_study_changed)
        self.bench.slide_changed.connect(self._on_slide_changed)
        self._show_home()
        if self.bench.snapshot:
            self._on_study_changed()
            self._on_slide_changed()

    def _create_welcome_page(self) -> QWidget:
        welcome = text(_WELCOME)
        welcome.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.new_button = button("New study…", "Start from slides and labels", self._show_form, primary=True)
        return self.add_page(
            column(
                None,
                welcome,
                row(self.new_button, button("Open…", "Open a study's folder", self._browse)),
                None,
            )
        )

    def _create_study_page(self) -> QWidget:
        self.title, self.summary, self.notes = heading(), text(), text()
        self.search = QLineEdit(placeholderText="Filter, as in: val wrong", clearButtonEnabled=True)
        self.mistakes_first = QCheckBox(
            "Mistakes first", toolTip=tip("Surest mistakes of the best round first")
        )
        self.table = SlideTable(self.bench.thumbnails)
        self.tissue = TissueEditor(self.bench, self.background)
        self._next = button(
            "Next: run round 0", "Train the first model", lambda: self.bring_forward("Rounds"), primary=True
        )
        self.search.textChanged.connect(self.table.filter)
        self.mistakes_first.toggled.connect(self.table.put_mistakes_first)
        self.table.slide_chosen.connect(self.bench.show_slide)
        self.table.arranged.connect(self.bench.order_slides)
        top = row(
            self.title,
            button("New…", "Make another study", self._show_form),
            button("Open…", "Open another study", self._browse),
            self._create_update_button(),
        )
        top.setStretch(0, 1)
        return self.add_page(
            column(
                top,
                self.summary,
                self.notes,
                self._meter,
                row(self.search, self.mistakes_first),
                self.table,
                self.tissue,
                self._next,
            )
        )

    def _create_update_button(self) -> QPushButton:
        menu = QMenu(self)
        menu.addAction("Add slides or correct labels from a table…", self._ask_for_labels)
        menu.addAction("The slides have moved…", self._ask_for_slides)
        made = QPushButton("Update", toolTip=tip("Only what depends on the change is redone"))
        made.setMenu(menu)
        return made

    def _ask_for_labels(self) -> None:
        if table := QFileDialog.getOpenFileName(self, "A table of slides and labels")[0]:
            self.update_study(labels=table)

    def _ask_for_slides(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Where the slides are now"):
            self.update_study(slides=folder)

    def update_study(self, **changes: Any) -> None:
        self.dismiss_problem()
        self._meter.wait()
        self._updater.start(partial(self.study.update, **changes))

    def _on_updated(self, ended: Ended) -> None:
        self._meter.hide()
        if ended.complaint:
            self.show_problem(ended.complaint)
        self.bench.refresh()

    def _show_home(self) -> None:
        self.show_page(self._study_page if self.bench.snapshot else self._welcome_page)

    def _show_form(self) -> NewStudyForm:
        if not self.form:
            self.form = NewStudyForm()
            self.form.created.connect(self.bench.open_study)
            self.form.closed.connect(self._show_home)
            self.add_page(self.form)
        self.show_page(self.form)
        return self.form

    def _browse(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Open a study's folder"):
            self.bench.open_study(Path(folder))

    def on_visibility(self) -> None:
        if not self.in_front:
            self.tissue.close_if_untouched()

    def on_close(self) -> None:
        self.tissue.leave()
        self.bench.order_slides(None)

    def on_drop(self, path: Path) -> None:
        """What is not a study is taken for the slides or the labels of a new one."""
        if study_at(path):
            super().on_drop(path)
        else:
            form = self._show_form()
            (form.slides if path.is_dir() else form.labels).set_path(path)

    def _on_study_changed(self) -> None:
        snapshot = self.snapshot
        best = snapshot.status.best_round
        source = "" if best is None else f" Predictions are from round {best}."
        self.title.setText(snapshot.path.name)
        self.summary.setText(f"{len(snapshot.slides)} slides. {snapshot.settings.task.summary}.{source}")
        self.notes.setText("\n".join(f"⚠ {naming_controls(note)}" for note in snapshot.status.notes))
        self.notes.setVisible(bool(snapshot.status.notes))
        self._next.setVisible(best is None)
        self.background.run(
            lambda: [SlideRow.of(e, snapshot) for e in snapshot.slides.values()],
            self.table.fill,
            topic="rows",
        )

    def _on_slide_changed(self) -> None:
        self.table.mark(self.bench.slide_id)
