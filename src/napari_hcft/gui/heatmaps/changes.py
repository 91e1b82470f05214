"""What a quick round changed."""

from functools import partial
from typing import Any

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QCheckBox, QWidget

from napari_hcft import ScoredSlide, Snapshot
from napari_hcft.gui.dock import Dock
from napari_hcft.gui.parts import column, text, tip

_MOST_NAMED = 3


class Changes(QWidget):
    """It shows only while a quick round is chosen."""

    changed = Signal()

    def __init__(self, dock: Dock) -> None:
        super().__init__(visible=False)
        self._dock = dock
        self._before: ScoredSlide | None = None
        self.summary, self.difference = text(), QCheckBox()
        self.difference.toggled.connect(self.changed)
        self.setLayout(column(self.summary, self.difference))

    @property
    def baseline(self) -> ScoredSlide | None:
        """The scores to subtract, if the difference is to be shown."""
        return self._before if self.difference.isChecked() else None

    def show_round(self, number: int | None, slide: str | None) -> None:
        snapshot, self._before = self._dock.bench.snapshot, None
        self._dock.background.forget("changes")
        if (
            snapshot
            and number
            and number < len(snapshot.status.rounds)
            and snapshot.status.rounds[number].record.quick
        ):
            self.difference.setText(f"Show the difference from round {number - 1}")
            self._dock.background.run(partial(_read, snapshot, number, slide), self._on_read, topic="changes")
        else:
            self.hide()

    def _on_read(self, read: tuple[Any, ScoredSlide | None]) -> None:
        changes, self._before = read
        flips = [f"{slide} ({before} → {after})" for slide, (before, after) in changes.flipped.items()]
        if not flips:
            summary = "No call has changed."
        else:
            more = f" and {len(flips) - _MOST_NAMED} more" if len(flips) > _MOST_NAMED else ""
            summary = f"Calls changed: {', '.join(flips[:_MOST_NAMED])}{more}."
        before, after = changes.val_before, changes.val_after
        if before and after and before.auc is not None and after.auc is not None:
            summary += f"\nValidation AUC {before.auc:.3f} → {after.auc:.3f}"
            summary += f", accuracy {before.accuracy:.0%} → {after.accuracy:.0%}."
        self.summary.setText(summary)
        self.summary.setToolTip(tip("\n".join(flips)) if flips else "")
        self.difference.setEnabled(self._before is not None)
        self.show()
        if self.difference.isChecked():
            self.changed.emit()


def _read(snapshot: Snapshot, number: int, slide: str | None) -> tuple[Any, ScoredSlide | None]:
    return snapshot.changes(number - 1, number), snapshot.scores(slide, number - 1) if slide else None
