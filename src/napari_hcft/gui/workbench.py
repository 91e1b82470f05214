"""What the docks of one window share: the open study, the slide in view, and the running round."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import napari
import numpy as np
from qtpy.QtCore import QObject, QTimer, Signal

from napari_hcft.cohort.entries import Entry, Split
from napari_hcft.errors import HcftError
from napari_hcft.execution.jobs import Ended
from napari_hcft.gui.background import Background, Worker
from napari_hcft.gui.canvas import SLIDE, Canvas
from napari_hcft.gui.layers import preload, slide_layer
from napari_hcft.gui.navigator import Navigator
from napari_hcft.gui.thumbnails import Thumbnails
from napari_hcft.gui.timing import Timing
from napari_hcft.slides import Slide
from napari_hcft.workflow.rounds.planning import Goal
from napari_hcft.workflow.snapshot import Snapshot
from napari_hcft.workflow.status import Status
from napari_hcft.workflow.study import Study

_POLL_MILLISECONDS = 1500


class Workbench(QObject):
    study_opened = Signal()
    study_changed = Signal()
    """Follows `study_opened`, and anything that changes the folder, the command included."""
    slide_leaving = Signal()
    slide_changed = Signal()
    slide_order_changed = Signal()
    verdicts_changed = Signal()
    reviewing_changed = Signal()
    round_wanted = Signal(int)
    """Asks for a round's heatmaps to be shown."""
    problem = Signal(str)

    def __init__(self, viewer: napari.Viewer, window: Any) -> None:
        super().__init__(window)
        self.viewer = viewer
        self.window = window
        self.study: Study | None = None
        self.snapshot: Snapshot | None = None
        """The docks draw from this, and so never wait for the disk."""
        self.slide_id: str | None = None
        """None if the slide in view is not one of the study's."""
        self.unsaved_settings: dict[str, Any] = {}
        """What has been typed in the Rounds dock. It is saved when a round starts, from whichever dock."""
        self.machines: dict[str, Any] = {}
        """Where the Rounds dock says to run."""
        self.reviewing = False
        """Whether the Review dock has the keys, which matters if another dock is in view beside it."""
        self._slide_order: list[str] | None = None
        self._prepare = lru_cache(1)(_prepare_slide)
        self.canvas = Canvas(viewer, self)
        self.thumbnails = Thumbnails(self)
        # Here rather than in their docks, so that closing a dock stops no work.
        self.rounds, self.comparisons, self.exports = Worker(self), Worker(self), Worker(self)
        self.validations = Worker(self)
        self._workers = (self.rounds, self.comparisons, self.exports, self.validations)
        self.background = Background(self)
        self.background.failed.connect(self.problem)
        self.timing = Timing(self)
        self.timing.failed.connect(self.problem)
        self.canvas.adopted.connect(self._on_adopted)
        for worker in self._workers:
            worker.started.connect(self.timing.give_way)
            worker.ended.connect(self._on_job_ended)
        self._last_complaint = ""
        self._timer = QTimer(self, interval=_POLL_MILLISECONDS, timeout=self._poll)
        self._timer.start()
        self.background.run(preload)
        qt_viewer = window._qt_viewer  # napari has no public way to its canvas widget, or to its own docks.
        self._panels = (qt_viewer.dockLayerControls, qt_viewer.dockLayerList)
        self.navigator = Navigator(self, qt_viewer.canvas.native)

    @classmethod
    def of(cls, viewer: napari.Viewer) -> "Workbench":
        viewer = getattr(viewer, "__wrapped__", viewer)  # Each dock is handed a proxy of its own.
        window = viewer.window._qt_window  # napari has no public way to live as long as its window.
        return window.findChild(cls) or cls(viewer, window)

    def open_study(self, path: Path) -> None:
        if self.busy:
            self.problem.emit("Work is running. Cancel it, or let it finish, before opening a study.")
        else:
            self.background.run(partial(_read_study, path), self._on_opened)

    @property
    def busy(self) -> bool:
        return any(worker.job for worker in self._workers)

    def measure_pace(self) -> None:
        """Have `timing` survey the open study, unless other work would spoil it."""
        if self.snapshot and not (self.busy or self.snapshot.status.running):
            self.timing.measure(self.snapshot)

    def set_reviewing(self, reviewing: bool) -> None:
        if reviewing != self.reviewing:
            self.reviewing = reviewing
            self.reviewing_changed.emit()

    def toggle_panels(self) -> None:
        """Show or hide napari's layer list and layer controls."""
        shown = all(panel.isHidden() for panel in self._panels)
        for panel in self._panels:
            panel.setVisible(shown)

    def run_rounds(self, goal: Goal) -> None:
        """Start `Study.run` with what has been typed in the Rounds dock."""
        assert self.study
        work = partial(_configure_and_run, self.study, self.unsaved_settings, **self.machines, **asdict(goal))
        self.rounds.start(work, urgent=goal.quick)

    def order_slides(self, names: list[str] | None) -> None:
        """Give the order that next and previous follow. With None, it is the study's own."""
        self._slide_order = names
        self.slide_order_changed.emit()

    def neighbouring_slide(self, step: int) -> str | None:
        if not self.snapshot:
            return None
        order = list(self.snapshot.slides) if self._slide_order is None else self._slide_order
        place = order.index(self.slide_id) + step if self.slide_id in order else 0
        return order[place] if 0 <= place < len(order) else None

    def step_slide(self, step: int) -> None:
        if name := self.neighbouring_slide(step):
            self.show_slide(name)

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
        snapshot = self.snapshot
        assert snapshot
        if name == self.slide_id and self.canvas.layer(SLIDE):
            self.background.forget("slide")
            if then:
                then()
            return

        def show(prepared: tuple[Slide, Any]) -> None:
            self.slide_leaving.emit()
            self.slide_id = name
            self.canvas.show_slide(*prepared)
            self.slide_changed.emit()
            if then:
                then()

        self.background.run(partial(self._prepare, snapshot, name), show, topic="slide")

    def expect_slide(self, name: str) -> None:
        """Get a slide ready that will probably be shown next."""
        snapshot = self.snapshot

        def prepare() -> None:
            with suppress(HcftError, OSError):  # It is said if the slide is really asked for.
                self._prepare(snapshot, name)

        if snapshot and name != self.slide_id:
            self.background.run(prepare, topic="next slide")

    def _if_changed(self, known: Snapshot) -> Snapshot | str | None:
        try:
            return Study(known.path).snapshot() if known.has_changed() else None
        except FileNotFoundError:  # A round is being replaced; the next look will see the result.
            return None
        except HcftError as error:
            return str(error)

    def _on_opened(self, opened: tuple[Study, Snapshot]) -> None:
        self.slide_leaving.emit()
        self.background.forget("refresh")
        self.background.forget("slide")
        self.study, self.snapshot = opened
        self.slide_id = self._slide_order = None
        self.thumbnails.use(self.snapshot)
        self.canvas.empty()
        self.slide_changed.emit()
        self.study_opened.emit()
        self.study_changed.emit()
        self.show_slide(_first_slide(self.snapshot))

    def _on_changed(self, news: Snapshot | str | None) -> None:
        if isinstance(news, str):
            if news != self._last_complaint:
                self.problem.emit(news)
            self._last_complaint = news
        elif news and self.snapshot and news.path == self.snapshot.path:
            self.snapshot, self._last_complaint = news, ""
            if self.slide_id not in news.slides:
                self.slide_id = None
            self.thumbnails.use(news)
            self.study_changed.emit()

    def _on_adopted(self, slide: Slide | None) -> None:
        self.slide_leaving.emit()
        self.slide_id = None
        if self.snapshot and slide:
            self.slide_id = self.snapshot.slide_at(slide.path)
        self.slide_changed.emit()


def _prepare_slide(snapshot: Snapshot, name: str) -> tuple[Slide, Any]:
    slide = snapshot.open_slide(name)
    layer = slide_layer(slide)
    np.asarray(layer[0][-1])  # The first thing that napari reads.
    return slide, layer


def _configure_and_run(study: Study, changes: dict[str, Any], **options: Any) -> Status:
    study.configure(**changes)
    return study.run(**options)


def _read_study(path: Path) -> tuple[Study, Snapshot]:
    study = Study(path)
    return study, study.snapshot()


def _first_slide(snapshot: Snapshot) -> str:
    """A training slide, so that nobody sees a test slide unasked. One with a lesion is the better picture."""

    def merit(entry: Entry) -> tuple[bool, bool, int]:
        return entry.split == Split.TRAIN, entry.id in snapshot.calls, entry.label

    return max(snapshot.slides.values(), key=merit).id
