"""Giving, undoing and redoing verdicts, and keeping count of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QWidget

from napari_hcft import Verdict
from napari_hcft.gui.dock import Dock
from napari_hcft.gui.parts import button, row, text
from napari_hcft.workflow.review.review import Review


@dataclass
class _Step:
    first: Any
    last: Any
    taken: int = 0
    """How many patches took the verdict, once it is saved."""


class Judging(QWidget):
    changed = Signal()
    """A change is being saved. Work given to the dock's background from now on will see it."""
    passed = Signal(object)
    """The last patch of a verdict, which the reviewer is now done with."""
    returned = Signal(object)
    """The first patch of a verdict that was undone, which the next one is probably meant for."""

    def __init__(self, dock: Dock) -> None:
        super().__init__()
        self._dock = dock
        self._review: Review | None = None
        # Kept here, since the next key may come before the review has saved the last.
        self._done: list[_Step] = []
        self._undone: list[_Step] = []
        self.tally = text()
        self.undo_button = button("Undo", "Withdraw your last verdict (Ctrl+Z)", self.undo)
        self.redo_button = button("Redo", "Give it again (Ctrl+Shift+Z)", self.redo)
        self.setLayout(row(self.tally, self.undo_button, self.redo_button))
        self.layout().setStretch(0, 1)

    def start(self, review: Review | None) -> None:
        self._review, self._done, self._undone = review, [], []

    def judge(
        self, patches: pd.DataFrame, verdict: Verdict, label: str | None, *, bulk: bool, settle: bool
    ) -> None:
        review, step = self._review, _Step(patches.iloc[0], patches.iloc[-1])
        assert review

        def save() -> None:
            settled = review.settle(patches, verdict, label) if settle else 0
            step.taken = settled or review.judge(patches, verdict, label, bulk=bulk)

        self._done.append(step)
        self._undone.clear()
        self._change(save, lambda _: self._on_judged(verdict, len(patches), step.taken))
        self.passed.emit(step.last)

    def show_tally(self, patches: pd.DataFrame) -> None:
        judged, against = (patches["source"] != "model").sum(), patches["contradicts"].sum()
        tally = f"{judged:,} reviewed"
        if against:
            tally += f", ⚠ {against:,} against a label"
        if disputed := (patches["source"] == "disputed").sum():
            tally += f", {disputed:,} disputed"
        self.tally.setText(tally)
        self.undo_button.setEnabled(bool(self._done))
        self.redo_button.setEnabled(bool(self._undone))

    def _on_judged(self, verdict: Verdict, asked: int, taken: int) -> None:
        if taken == asked:
            return
        message = f"{asked - taken:,} of {asked:,} stayed as they were."
        if asked > 1:
            message += " A patch that was judged singly is not overruled in bulk."
        if verdict == Verdict.ACCEPT:
            message += " A patch with no label has none to accept: give it one."
        self._dock.show_problem(message)

    def undo(self) -> None:
        if (review := self._review) and self._done:
            step = self._done.pop()
            self._undone.append(step)
            self._change(lambda: review.undo() if step.taken else None)
            self.returned.emit(step.first)

    def redo(self) -> None:
        if (review := self._review) and self._undone:
            step = self._undone.pop()
            self._done.append(step)
            self._change(lambda: review.redo() if step.taken else None)
            self.passed.emit(step.last)

    def _change(self, save: Callable[[], None], then: Callable[[None], None] | None = None) -> None:
        """Saving has no topic, so nothing ever replaces it."""
        self._dock.dismiss_problem()
        self._dock.background.run(save, then)
        self.changed.emit()
