"""What the docks of one window share: the open study, the slide in view, and the running round."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import napari
import numpy as np
from qtpy.QtCore import QObject, QTimer, Signal

from napari_hcft.errors import HcftError
from napari_hcft.execution.jobs import Ended
from napari_hcft.gui.background import Background, Worker
from napari_hcft.gui.canvas import SLIDE, Canvas
from napari_hcft.gui.layers import preload, slide_layer
from napari_hcft.gui.thumbnails import Thumbnails
from napari_hcft.slides import Slide
from napari_hcft.store.rounds import SlidePrediction
from napari_hcft.workflow.state import State
from napari_hcft.workflow.status import Status
from napari_hcft.workflow.study import Study

_POLL_MILLISECONDS = 1500


@dataclass(frozen=True)
class Snapshot:
    """A study at one moment. The docks draw from this, and so never wait for the disk."""

    study: Study
    state: State
    stamp: object
    status: Status
    predictions: dict[str, SlidePrediction]
    """The best round's."""
    selections: dict[int, int]
    """The rounds that have selected patches, each with the time at which it did."""

    @classmethod
    def read(cls, path: Path) -> "Snapshot":
        study = Study(path)
        stamp = study.state.folder.stamp()
        status, folder = study.status(), study.state.folder
        predictions = {} if status.best_round is None else folder.round(status.best_round).read_predictions()
        selections = {
            number: folder.round(number).selection.stat().st_mtime_ns for number in study.selections()
        }
        return cls(study, study.state, stamp, status, predictions, selections)


class Workbench(QObject):
    study_opened = Signal()
    study_changed = Signal()
    """Follows `study_opened`, and anything that changes the folder, the command included."""
    slide_leaving = Signal()
    slide_changed = Signal()
    round_wanted = Signal(int)
    """Asks for a round's heatmaps to be shown."""
    problem = Signal(str)

    def __init__(self, viewer: napari.Viewer, window: Any) -> None:
        super().__init__(window)
        self.viewer = viewer
        self.window = window
        self.snapshot: Snapshot | None = None
        self.slide_id: str | None = None
        """None if the slide in view is not one of the study's."""
        self.canvas = Canvas(viewer, self)
        self.thumbnails = Thumbnails(self)
        # Here rather than in their docks, so that closing a dock stops no work.
        self.rounds, self.comparisons, self.exports = self._workers = Worker(self), Worker(self), Worker(self)
        self.background = Background(self)
        self.background.failed.connect(self.problem)
        self.canvas.adopted.connect(self._on_adopted)
        for worker in self._workers:
            worker.ended.connect(self._on_job_ended)
        self._last_complaint = ""
        self._timer = QTimer(self, interval=_POLL_MILLISECONDS, timeout=self._poll)
        self._timer.start()
        self.background.run(preload)

    @classmethod
    def of(cls, viewer: napari.Viewer) -> "Workbench":
        viewer = getattr(viewer, "__wrapped__", viewer)  # Each dock is handed a proxy of its own.
        window = viewer.window._qt_window  # napari has no public way to live as long as its window.
        return window.findChild(cls) or cls(viewer, window)

    def open_study(self, path: Path) -> None:
        if any(worker.job for worker in self._workers):
            self.problem.emit("Work is running. Cancel it, or let it finish, before opening a study.")
        else:
            self.background.run(lambda: Snapshot.read(path), self._on_opened)

    def run_rounds(self, **options: Any) -> None:
        """Start `Study.run` with these options."""
        assert self.snapshot
        self.rounds.start(partial(self.snapshot.study.run, **options), urgent=bool(options.get("quick")))

    def refresh(self) -> None:
        if known := self.snapshot:
            self.background.run(lambda: self._if_changed(known), self._on_changed, topic="refresh")

    def _poll(self) -> None:
        if not self.background.awaits("refresh"):  # Or a slow disk's answer would be superseded for ever.
            self.refresh()

    def _on_job_ended(self, ended: Ended) -> None:
        self.refresh()
        if ended.complaint:
            self.problem.emit(ended.complaint)

    def show_slide(self, name: str, then: Callable[[], object] | None = None) -> None:
        assert self.snapshot
        state = self.snapshot.state
        if name == self.slide_id and self.canvas.layer(SLIDE):
            self.background.forget("slide")
            if then:
                then()
            return

        def prepare() -> tuple[Slide, Any]:
            slide = state.open_slide(name)
            layer = slide_layer(slide)
            np.asarray(layer[0][-1])  # The first thing that napari reads.
            return slide, layer

        def show(prepared: tuple[Slide, Any]) -> None:
            self.slide_leaving.emit()
            self.slide_id = name
            self.canvas.show_slide(*prepared)
            self.slide_changed.emit()
            if then:
                then()

        self.background.run(prepare, show, topic="slide")

    def _if_changed(self, known: Snapshot) -> Snapshot | str | None:
        try:
            return None if known.state.folder.stamp() == known.stamp else Snapshot.read(known.study.path)
        except FileNotFoundError:  # A round is being replaced; the next look will see the result.
            return None
        except HcftError as error:
            return str(error)

    def _on_opened(self, snapshot: Snapshot) -> None:
        self.slide_leaving.emit()
        self.background.forget("refresh")
        self.background.forget("slide")
        self.snapshot, self.slide_id = snapshot, None
        self.thumbnails.use(snapshot.state)
        self.canvas.empty()
        self.slide_changed.emit()
        self.study_opened.emit()
        self.study_changed.emit()
        # A slide with a lesion makes the better first picture.
        self.show_slide(
            max(snapshot.state.entries.values(), key=lambda e: (e.id in snapshot.predictions, e.label)).id
        )

    def _on_changed(self, news: Snapshot | str | None) -> None:
        if isinstance(news, str):
            if news != self._last_complaint:
                self.problem.emit(news)
            self._last_complaint = news
        elif news and self.snapshot and news.study.path == self.snapshot.study.path:
            self.snapshot, self._last_complaint = news, ""
            if self.slide_id not in news.state.entries:
                self.slide_id = None
            self.thumbnails.use(news.state)
            self.study_changed.emit()

    def _on_adopted(self, slide: Slide | None) -> None:
        self.slide_leaving.emit()
        self.slide_id = None
        if self.snapshot and slide:
            state, path = self.snapshot.state, slide.path.resolve()
            named = (entry.id for entry in state.entries.values() if entry.file.endswith(slide.path.name))
            self.slide_id = next((name for name in named if state.slide_path(name).resolve() == path), None)
        self.slide_changed.emit()
