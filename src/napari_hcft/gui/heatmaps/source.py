"""Getting the scores of the slide in view: stored ones if there are any, and otherwise live."""

from collections import OrderedDict
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from qtpy.QtCore import QObject, QTimer, Signal

from napari_hcft import ScoredSlide
from napari_hcft.execution.jobs import Ended
from napari_hcft.gui.background import Background, Worker
from napari_hcft.gui.workbench import Workbench
from napari_hcft.metrics.scores import Scores
from napari_hcft.progress import Progress
from napari_hcft.settings import Task
from napari_hcft.workflow.inference.live import LiveRequest, score_live
from napari_hcft.workflow.inference.prediction import load_model

_REMEMBERED = 8
_REDRAW_MILLISECONDS = 250


@dataclass(frozen=True)
class Result:
    model: Path
    task: Task
    scored: ScoredSlide | None = None
    """None while there are no scores."""
    whole: bool = False
    """Until a live result is whole, only its patch probabilities mean anything."""


class ScoreSource(QObject):
    changed = Signal()
    progressed = Signal(object)

    def __init__(self, parent: QObject, bench: Workbench, background: Background) -> None:
        super().__init__(parent)
        self.result: Result | None = None
        self.worker = Worker(self, urgent=True)
        self._bench = bench
        self._background = background
        self._key: object = None
        self._pieces: list[ScoredSlide] = []
        self._remembered: OrderedDict[object, ScoredSlide] = OrderedDict()
        self._redraw = QTimer(self, singleShot=True, interval=_REDRAW_MILLISECONDS, timeout=self._show_pieces)
        self.worker.message.connect(self._on_message)
        self.worker.ended.connect(self._on_ended)

    def load(self, source: int | Path) -> None:
        """Look for the scores that a round, or a model file, has given already. `changed` follows."""
        self.forget()
        snapshot, name, slide = self._bench.snapshot, self._bench.slide_id, self._bench.canvas.slide
        assert slide

        def read() -> tuple[object, Result]:
            scored = None
            if isinstance(source, Path):
                model = load_model(source)
            else:
                assert snapshot
                model = snapshot.model(source)
                scored = snapshot.scores(name, source) if name else None
            revision = snapshot.revision(name) if snapshot and name else None
            key = (model.path, model.path.stat().st_mtime_ns, slide.path, revision)
            scored = scored or self._remembered.get(key)
            return key, Result(model.path, model.spec.task, scored, whole=scored is not None)

        self._background.run(read, self._on_read, topic="scores")

    def compute(self, mpp: float | None) -> None:
        """Score the slide in view with the model that was loaded last, starting where the user looks."""
        snapshot, name, canvas = self._bench.snapshot, self._bench.slide_id, self._bench.canvas
        if not (self.result and canvas.slide):
            return
        self._redraw.stop()
        self.result, self._pieces = replace(self.result, scored=None, whole=False), []
        if snapshot and name:
            work = partial(snapshot.score_live, self.result.model, name, canvas.camera.centre)
        else:
            work = partial(
                score_live, LiveRequest(self.result.model, canvas.slide.path, mpp, canvas.camera.centre)
            )
        self.worker.start(work)

    def forget(self) -> None:
        self._background.forget("scores")
        self.worker.abandon()
        self._redraw.stop()
        self.result, self._pieces = None, []

    def _on_read(self, read: tuple[object, Result]) -> None:
        self._key, self.result = read
        self.changed.emit()

    def _on_message(self, message: Progress | ScoredSlide) -> None:
        if isinstance(message, Progress):
            self.progressed.emit(message)
            return
        self._pieces.append(message)
        if self.worker.job:
            self.worker.job.tell(self._bench.canvas.camera.centre)
        if not self._redraw.isActive():
            self._redraw.start()

    def _show_pieces(self) -> None:
        assert self.result
        self._pieces = [_joined(self._pieces)]
        self.result = replace(self.result, scored=self._pieces[0])
        self.changed.emit()

    def _on_ended(self, ended: Ended) -> None:
        self._redraw.stop()
        if self.result and ended.result:
            self._remembered[self._key] = ended.result
            if len(self._remembered) > _REMEMBERED:
                self._remembered.popitem(last=False)
            self.result = replace(self.result, scored=ended.result, whole=True)
            self.changed.emit()


def _joined(pieces: list[ScoredSlide]) -> ScoredSlide:
    first = pieces[0]
    arrays = {
        name: np.concatenate([getattr(piece.scores, name) for piece in pieces])
        for name, values in vars(first.scores).items()
        if values is not None and values.ndim > 1
    }
    grid = replace(first.grid, coords=np.concatenate([piece.grid.coords for piece in pieces]))
    return ScoredSlide(grid, Scores(first.scores.slide_probability, **arrays))
