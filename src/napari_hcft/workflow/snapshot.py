"""A study at one moment, for a viewer to draw from without waiting for the disk."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from napari_hcft.cohort.entries import Entry
from napari_hcft.progress import Reporter, silent
from napari_hcft.slides import Slide
from napari_hcft.slides.annotations import Outlines
from napari_hcft.store.bags import ScoredSlide, read_scores
from napari_hcft.workflow.inference.live import LiveRequest, score_live
from napari_hcft.workflow.inference.prediction import Model, Point
from napari_hcft.workflow.results.truth import Truth
from napari_hcft.workflow.rounds.forecast import Survey, survey
from napari_hcft.workflow.state import State
from napari_hcft.workflow.status import read_status


class Snapshot:
    """Made by `Study.snapshot`. Its attributes are in memory; its methods may read the disk."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._stamp = state.folder.stamp()
        self.path = state.folder.path
        self.settings = state.settings
        self.slides: Mapping[str, Entry] = state.entries
        self.slide_folder = state.config.slides
        self.imported = state.config.features is not None
        """Whether another tool made the features."""
        self.painted = frozenset(state.painted)
        """The slides whose tissue mask is a person's."""
        self.status = read_status(state)
        self.calls = self._read_calls()
        """For each slide that the best round has scored as it is now, each class's probability."""
        numbers = range(1, len(self.status.rounds) + 1)
        self.selections: dict[int, object] = {
            number: path.stat().st_mtime_ns
            for number in numbers
            if (path := state.folder.round(number).selection).exists()
        }
        """The rounds that have selected patches, each with a value that changes when its review does."""

    def has_changed(self) -> bool:
        """Whether a new snapshot would differ. This is quick enough to ask every second."""
        return self._state.folder.stamp() != self._stamp

    def label_of(self, slide: str) -> str:
        return self._state.label_of(self.slides[slide])

    def revision(self, slide: str) -> str:
        """Changes with the slide's file, its pixel size and its painted mask."""
        return self._state.pixels(slide)

    def thumbnail(self, slide: str) -> Path:
        return self._state.folder.tissue.thumbnail(slide)

    def slide_path(self, slide: str) -> Path:
        return self._state.slide_path(slide)

    def slide_at(self, path: Path) -> str | None:
        """The id of the slide with this file, if it is one of the study's."""
        named = (entry.id for entry in self.slides.values() if entry.file.endswith(path.name))
        return next((name for name in named if self.slide_path(name).resolve() == path.resolve()), None)

    def open_slide(self, slide: str) -> Slide:
        return self._state.open_slide(slide)

    def outlines(self, slide: str) -> Outlines:
        """The slide's annotations, if it has any."""
        return Truth(self._state).outlines(slide) or {}

    def model(self, round: int) -> Model:
        return Model(self._state.folder.round(round).model)

    def scores(self, slide: str, round: int) -> ScoredSlide | None:
        """None unless the round has scored the slide as it is now."""
        path = self._state.folder.round(round).scores(slide)
        return read_scores(path) if path.exists() else None

    def score_live(
        self, model: Path, slide: str, centre: Point, *, progress: Callable[[Any], Point | None]
    ) -> ScoredSlide:
        """Score one of the study's slides, within its mask, outwards from `centre`. This loads torch."""
        mpp, member = self.slides[slide].mpp, (self._state, slide)
        return score_live(LiveRequest(model, self.slide_path(slide), mpp, centre, member), progress=progress)

    def survey(self, *, device: str = "auto", progress: Reporter = silent) -> Survey:
        """Time this machine, for forecasts. This loads torch."""
        return survey(self._state, device=device, progress=progress)

    def _read_calls(self) -> dict[str, dict[str, float]]:
        if (best := self.status.best_round) is None:
            return {}
        classes = self.status.rounds[best].record.plan.settings.task.classes
        predictions = self._state.folder.round(best).read_predictions()
        return {name: dict(zip(classes, made.probability, strict=True)) for name, made in predictions.items()}
