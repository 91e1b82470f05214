"""Starting a quick round from a dock, and watching it."""

from functools import partial
from typing import Any

from qtpy.QtCore import QObject, Signal

from napari_hcft.errors import HcftError
from napari_hcft.execution.jobs import Ended
from napari_hcft.gui.background import Background
from napari_hcft.gui.dock import Dock
from napari_hcft.gui.parts import Meter, quick_round_button
from napari_hcft.progress import Progress
from napari_hcft.workflow.rounds.planning import Goal, plan_run


class QuickRound(QObject):
    """The dock lays out `button` and `meter`."""

    started = Signal()
    finished = Signal(int)
    """The number of the round that this button made."""

    def __init__(self, dock: Dock, saving: Background) -> None:
        """`saving` is the thread on which the dock saves its verdicts."""
        super().__init__(dock)
        self._dock, self._bench, self._saving = dock, dock.bench, saving
        self.button, self.meter = quick_round_button(self._start), Meter()
        self._bench.rounds.message.connect(self._on_progress)
        self._bench.rounds.ended.connect(self._on_ended)

    def enable_if_idle(self) -> None:
        self.button.setEnabled(not (self._dock.snapshot.status.running or self._bench.rounds.job))

    def _start(self) -> None:
        self._dock.dismiss_problem()
        self.button.setEnabled(False)
        self.started.emit()
        self.meter.wait()
        # Behind the verdicts that are still being saved.
        self._saving.run(partial(self._obstacle, self._bench.unsaved_settings), self._run)

    def _obstacle(self, changes: dict[str, Any]) -> str:
        """Why there is no quick round to make, if there is none."""
        try:
            snapshot = self._dock.study.snapshot()
            settings = snapshot.settings.changed(changes)
            planned = plan_run(snapshot.status, settings, Goal(quick=True))
        except HcftError as error:
            return str(error)
        if not planned and settings == snapshot.settings:
            return (
                "The last quick round has learnt from every verdict on the training slides. Give more first."
            )
        return ""

    def _run(self, obstacle: str) -> None:
        if obstacle:
            self.meter.hide()
            self.button.setEnabled(True)
            self._dock.show_problem(obstacle)
        else:
            self._bench.run_rounds(Goal(quick=True))

    def _on_progress(self, progress: Progress) -> None:
        if not self.meter.isHidden():
            self.meter.advance(progress)

    def _on_ended(self, ended: Ended) -> None:
        if ended.result and not self.meter.isHidden():
            self.finished.emit(ended.result.rounds[-1].round)
        self.meter.hide()
        self.button.setEnabled(True)
