"""A study at one moment, for a viewer to draw from without waiting for the disk."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_hcft.cohort.entries import Entry
from napari_hcft.progress import Reporter, silent
from napari_hcft.slides import Slide
from napari_hcft.slides.annotations import Outlines
from napari_hcft.store.bags import ScoredSlide
from napari_hcft.workflow.inference.live import LiveRequest, score_live
from napari_hcft.workflow.inference.prediction import Model, Point
from napari_hcft.workflow.results.changes import RoundChanges, round_changes
from napari_hcft.workflow.results.truth import Truth
from napari_hcft.workflow.review.opening import rounds_with_selections
from napari_hcft.workflow.rounds.forecast import Survey, survey
from napari_hcft.workflow.state import State
from napari_hcft.workflow.status import read_status

if TYPE_CHECKING:
    from napari_hcft.workflow.review.preview import Preview


class Snapshot:
    """Made by `Study.snapshot`. Its attributes are in memory; its methods may read the disk."""

    def __init__(self, state: State) -> None:
        self._state = state
        state.look_at_slides()
        self._stamp = state.folder.stamp()
        self.path = state.folder.path
        self.settings = state.settings
        self.slides: Mapping[str, Entry] = state.entries
        self.slide_folder = state.config.slides
        self.imported = state.config.features is not None
        """Whether another tool made the features."""
        self.painted = frozenset(filter(state.mask_file, state.entries))
        """The slides whose tissue mask is a person's."""
        self.status = read_status(state)
        self.calls = self._read_calls()
        """For each slide that the best round has scored as it is now, each class's probability."""
        slides = hash(tuple(state.pixels(slide) for slide in state.entries))
        self.selections: dict[int, object] = {
            number: (plan.id, plan.selected_in, slides)
            for number, plan in rounds_with_selections(state).items()
        }
        """The rounds that have selected patches, each with a value that changes when its review does."""

    def has_changed(self) -> bool:
        """Whether a new snapshot would differ. This is quick enough to ask every second.

        New verdicts do not count, and a replaced slide's file does only once something has looked at it.
        """
        return self._state.folder.stamp() != self._stamp

    def label_of(self, slide: str) -> str:
        return self._state.label_of(self.slides[slide])

    def revision(self, slide: str) -> str:
        """Changes with the slide's file, its pixel size and its painted mask."""
        return replace(self._state).pixels(slide)

    def thumbnail(self, slide: str) -> Path:
        return self._state.folder.tissue.thumbnail(slide)

    def contact_sheets(self) -> list[Path]:
        """The pages of tissue masks, the most doubtful first."""
        return sorted(self._state.folder.contact_sheets.glob("[0-9]*.jpg"))

    def new_export_folder(self, format: str) -> Path:
        """A place inside the study for an export, where there is nothing yet."""
        paths = (self._state.folder.exports / f"{format}-{number}" for number in count(1))
        return next(path for path in paths if not path.exists())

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
        state = replace(self._state)  # The slide's file is looked at again.
        scored = state.scores(round).read(slide)
        if state.pixels(slide) != self._state.pixels(slide):
            state.look_at_slides()
        return scored

    def preview(self, round: int) -> "Preview":
        """For showing at once what new verdicts would do to a round's maps. Making it reads many slides."""
        from napari_hcft.workflow.review.preview import Preview  # Loads pandas.

        return Preview(self._state, round)

    def changes(self, before: int, after: int) -> RoundChanges:
        return round_changes(self._state, self.status.rounds[before], self.status.rounds[after])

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
        scores = self._state.scores(best)
        return {
            slide: dict(zip(classes, probability, strict=True))
            for slide in self.slides
            if (probability := scores.probability(slide))
        }
