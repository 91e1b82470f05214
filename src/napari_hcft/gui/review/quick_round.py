"""Starting a quick round from the Review dock, watching it, and leading on to its heatmaps."""

from qtpy.QtCore import QObject

from napari_hcft.execution.jobs import Ended
from napari_hcft.gui.dock import Dock
from napari_hcft.gui.parts import Meter, button, quick_round_button
from napari_hcft.progress import Progress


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
        self._dock.background.run(lambda: None, lambda _: self._bench.run_rounds(quick=True))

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
