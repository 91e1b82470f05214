"""Starting a quick round from the Review dock, watching it, and leading on to its heatmaps."""

from functools import partial
from typing import Any

from qtpy.QtCore import QObject

from napari_hcft.errors import HcftError
from napari_hcft.execution.jobs import Ended
from napari_hcft.gui.dock import Dock
from napari_hcft.gui.parts import Meter, button, quick_round_button
from napari_hcft.progress import Progress
from napari_hcft.workflow.rounds.planning import Goal, plan_run


class QuickRound(QObject):
    """The dock lays out `button`, `meter` and `result`."""

    def __init__(self, dock: Dock) -> None:
        super().__init__(dock)
        self._dock, self._bench = dock, dock.bench
        self.button, self.meter = quick_round_button(self._start), Meter()
        self.result = button("", "Open the Heatmaps dock", self._show_heatmaps)
        self.result.hide()
        self._bench.study_opened.connect(self.result.hide)
        self._bench.rounds.message.connect(self._on_progress)
        self._bench.rounds.ended.connect(self._on_ended)

    def enable_if_idle(self) -> None:
        self.button.setEnabled(not (self._dock.snapshot.status.running or self._bench.rounds.job))

    def _start(self) -> None:
        self._dock.dismiss_problem()
        self.button.setEnabled(False)
        self.result.hide()
        self.meter.wait()
        # Behind the verdicts that are still being saved.
        self._dock.background.run(partial(self._obstacle, self._bench.unsaved_settings), self._run)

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
            self.result.setText(f"Round {ended.result.rounds[-1].round} is ready: see its heatmaps")
            self.result.show()
        self.meter.hide()
        self.button.setEnabled(True)

    def _show_heatmaps(self) -> None:
        self.result.hide()
        self._dock.bring_forward("Heatmaps")
        self._bench.round_wanted.emit(len(self._dock.snapshot.status.rounds) - 1)
