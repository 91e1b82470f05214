"""This machine's pace at the open study, measured once for every dock that forecasts."""

from qtpy.QtCore import QObject, Signal

from napari_hcft.execution.jobs import Ended
from napari_hcft.gui.background import Worker
from napari_hcft.workflow.rounds.forecast import Survey
from napari_hcft.workflow.snapshot import Snapshot


class Timing(QObject):
    changed = Signal()
    failed = Signal(str)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.survey: Survey | None = None
        self._subject: object = None
        self._worker = Worker(self)
        self._worker.ended.connect(self._on_ended)

    @property
    def pending(self) -> str:
        """What to say while there is no survey."""
        return "Timing this machine…" if self._worker.job else ""

    def measure(self, snapshot: Snapshot) -> None:
        """This loads torch in a worker, so a dock asks only once someone looks at it."""
        subject = (snapshot.path, snapshot.settings.patches, snapshot.settings.encoder, len(snapshot.slides))
        if subject != self._subject:
            self._subject, self.survey = subject, None
            self._worker.start(snapshot.survey)
            self.changed.emit()

    def give_way(self) -> None:
        """Real work is starting, which would be slowed by the timing and spoil it."""
        if self._worker.job:
            self._worker.abandon()
            self._subject = None
            self.changed.emit()

    def _on_ended(self, ended: Ended) -> None:
        self.survey = ended.result
        if ended.error:
            self.failed.emit(ended.error)
        self.changed.emit()
