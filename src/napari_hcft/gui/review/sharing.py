"""The window for working with other reviewers: packs, the audit, agreement and disagreements."""

import getpass
from collections.abc import Callable

import pandas as pd
from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QDialog, QFileDialog, QLineEdit, QPushButton, QSpinBox

from napari_hcft.gui.background import Background
from napari_hcft.gui.dock import Dock
from napari_hcft.gui.parts import button, column, form, heading, note, row, text
from napari_hcft.gui.reviewer import keep_reviewer_name, reviewer_name
from napari_hcft.workflow.review.review import Review
from napari_hcft.workflow.study import Study


class Sharing(QDialog):
    changed = Signal()
    """The study may have new verdicts."""
    settling = Signal(object)
    """The patches on which reviewers disagree, which the user now wants to settle."""

    def __init__(self, dock: Dock) -> None:
        super().__init__(dock, windowTitle="Share the review", minimumWidth=520)
        self.setWindowModality(Qt.WindowModality.WindowModal)  # The study and its round stay as they are.
        self._dock = dock
        self._review: Review | None = None
        self._disputed = pd.DataFrame()
        self.name = QLineEdit(maxLength=80, placeholderText=getpass.getuser())
        self.count = QSpinBox(minimum=1, maximum=2000, value=200, suffix=" patches")
        self.pack_button = button("Review pack…", "The suggested patches", lambda: self._pack(audit=False))
        self.audit_button = button(
            "Audit pack…", "A blinded random sample, to measure purity", lambda: self._pack(audit=True)
        )
        self.merge_button = button("Merge…", "Take in the files that packs have saved", self._merge)
        self.settle_button = button("", "Show them. Your verdict then replaces everyone's", self._settle)
        self.message, self.audit, self.agreement = text(), text(), text()
        self.setLayout(
            column(
                form({"Your name": self.name}),
                heading("Packs"),
                note("A pack is one web page to e-mail. It names no slide or patient."),
                row(self.count, self.pack_button, self.audit_button, self.merge_button),
                self.message,
                heading("Audit"),
                self.audit,
                heading("Agreement"),
                self.agreement,
                None,
                row(self.settle_button, None, button("Close", "Return to the review", self.accept)),
            )
        )
        self.layout().setContentsMargins(14, 14, 14, 14)
        for each in self.findChildren(QPushButton):
            each.setAutoDefault(False)  # Return in the name's field would press one.
        self._files = Background(self)
        self._files.failed.connect(self._on_failed)
        self.name.textEdited.connect(self._rename)

    def open_on(self, review: Review | None) -> None:
        self._review = review
        self.name.setText(reviewer_name() or "")
        self._say("")
        self._read_evidence()
        self.show()

    def _rename(self, name: str) -> None:
        assert self._review
        keep_reviewer_name(name)
        self._review.reviewer = reviewer_name()

    def _pack(self, *, audit: bool) -> None:
        assert self._review
        number, count, study = self._review.round, self.count.value(), self._dock.study.path
        offered = "audit.html" if audit else "review.html"
        path, _ = QFileDialog.getSaveFileName(self, "Save the pack", offered, "Web pages (*.html)")

        def write() -> str:
            written = Study(study).pack(path, audit=count if audit else None, count=count, round=number)
            return f"Wrote {written:,} patches to {path}."

        if path:
            self._start("Reading the patches…", write)

    def _merge(self) -> None:
        study = self._dock.study.path
        paths, _ = QFileDialog.getOpenFileNames(self, "Files that packs saved", "", "Verdicts (*.json)")
        if paths:
            self._start("Merging…", lambda: "\n".join(each.summary for each in Study(study).merge(paths)))

    def _start(self, message: str, work: Callable[[], str]) -> None:
        self._say(message)
        self._files.run(work, self._on_done)

    def _on_done(self, message: str) -> None:
        self._say(message)
        self._read_evidence()
        self.changed.emit()

    def _on_failed(self, message: str) -> None:
        self._say(message)
        if not self.isVisible():
            self._dock.show_problem(message)

    def _say(self, message: str) -> None:
        self.message.setText(message)
        self.message.setVisible(bool(message))
        self._fit()

    def _read_evidence(self) -> None:
        """In the dock's own thread, which is the only one to use the review."""
        review = self._review
        assert review

        def read() -> tuple[list[str], list[str], pd.DataFrame]:
            review.refresh()
            audit = review.audit()
            labels = [label.summary for label in audit.labels] if audit else []
            return labels, [pair.summary for pair in review.agreement()], review.disagreements()

        self.settle_button.hide()
        self._dock.background.run(read, self._show_evidence)

    def _show_evidence(self, evidence: tuple[list[str], list[str], pd.DataFrame]) -> None:
        labels, pairs, self._disputed = evidence
        self.audit.setText(
            "\n".join(labels) or "This round has none. Make an audit pack, and merge its verdicts."
        )
        self.agreement.setText("\n".join(pairs) or "No two reviewers have judged the same patch.")
        self.settle_button.setText(f"Settle {len(self._disputed):,} disagreement(s)")
        self.settle_button.setVisible(not self._disputed.empty)
        self._fit()

    def _fit(self) -> None:
        """A window does not grow by itself for wrapped text."""
        self.layout().activate()
        self.resize(self.width(), self.heightForWidth(self.width()))

    def _settle(self) -> None:
        self.accept()
        self.settling.emit(self._disputed)
