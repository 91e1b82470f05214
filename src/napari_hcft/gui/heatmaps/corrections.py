"""The regions drawn on the slide in view, and the map as it would be after learning from them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import shapely
from qtpy.QtCore import QObject, Signal

from napari_hcft import Region, Review, ScoredSlide, Snapshot, Study, Verdict
from napari_hcft.gui.background import Background
from napari_hcft.gui.reviewer import reviewer_name
from napari_hcft.gui.workbench import Workbench


@dataclass(frozen=True)
class Corrected:
    slide: str
    round: int
    """The latest, which is the one that is previewed and that a quick round builds on."""
    regions: list[Region]
    unlearnt: int
    """How many verdicts, on any training slide, that round has not learnt from."""
    preview: ScoredSlide | None
    can_undo: bool
    can_redo: bool


class _Workings:
    """Slow to make, so each part is made on first use, and only ever on the background thread."""

    def __init__(self, study: Study, snapshot: Snapshot) -> None:
        self._study, self._snapshot = study, snapshot
        self._latest = snapshot.status.rounds[-1]

    @cached_property
    def review(self) -> Review:
        return self._study.review(max(self._snapshot.selections))

    @cached_property
    def preview(self) -> Any:
        return self._snapshot.preview(self._latest.round)

    def read(self, slide: str) -> Corrected:
        review, tuning = self.review, self._latest.record.tuning
        review.refresh()
        unlearnt = len(set(review.teaching) - set(tuning.verdicts if tuning else ()))
        preview = self.preview.scores(review, slide) if unlearnt else None
        regions = review.regions(slide)
        return Corrected(
            slide, self._latest.round, regions, unlearnt, preview, review.can_undo, review.can_redo
        )


class Corrections(QObject):
    changed = Signal()
    missed = Signal()
    """An area that was drawn decided no patch."""

    def __init__(self, parent: QObject, bench: Workbench) -> None:
        super().__init__(parent)
        self.current: Corrected | None = None
        self.background = Background(self)  # Of its own, so that no map waits for the preview to be made.
        self._bench = bench
        self._workings: _Workings | None = None
        self._subject: object = None

    @property
    def possible(self) -> bool:
        """It takes one of the study's slides, and a latest round that has a patch classifier."""
        snapshot = self._bench.snapshot
        if not (snapshot and self._bench.slide_id and snapshot.selections and snapshot.status.rounds):
            return False
        latest = snapshot.status.rounds[-1]
        return latest.round > 0 and latest.record.plan.settings.selection.method != "wsi-ft"

    def refresh(self) -> None:
        """Take in the slide in view, the latest round, and verdicts from anywhere. `changed` follows."""
        workings, slide = self._open(), self._bench.slide_id
        if workings and slide:
            self.background.run(partial(workings.read, slide), self._on_read, topic="read")
        else:
            self.forget()

    def forget(self) -> None:
        self.background.forget("read")
        if self.current:
            self.current = None
            self.changed.emit()

    def warm_up(self) -> None:
        """Make the preview while the user draws their first region."""
        if workings := self._open():
            self.background.run(lambda: workings.preview)

    def draw(self, area: shapely.Geometry, label: str | None) -> None:
        """Label an area of the slide in view or, with no label, mark it as an artefact."""
        slide, verdict = self._bench.slide_id, Verdict.RELABEL if label else Verdict.ARTEFACT
        assert slide

        def record(review: Review) -> int:
            review.reviewer = reviewer_name()
            return review.draw(slide, area, verdict, label)

        self._change(record, self._on_drawn)

    def undo(self) -> None:
        self._change(Review.undo)

    def redo(self) -> None:
        self._change(Review.redo)

    def _change(self, change: Callable[[Review], Any], then: Callable[[Any], None] | None = None) -> None:
        """Saving has no topic, so nothing ever replaces it."""
        if workings := self._open():
            self.background.run(lambda: change(workings.review), then)
            self.refresh()

    def _open(self) -> _Workings | None:
        study, snapshot = self._bench.study, self._bench.snapshot
        if not (study and snapshot and self.possible):
            return None
        subject = (snapshot.path, snapshot.status.rounds[-1].record.finished, snapshot.selections)
        if subject != self._subject:
            self._subject, self._workings = subject, _Workings(study, snapshot)
        return self._workings

    def _on_drawn(self, decided: int) -> None:
        if not decided:
            self.missed.emit()

    def _on_read(self, corrected: Corrected) -> None:
        self.current = corrected
        self.changed.emit()
