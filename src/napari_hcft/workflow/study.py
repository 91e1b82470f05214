"""The front door: everything that the command and the docks do to a study, they do through this."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, get_args

from napari_hcft.cohort.entries import Entry
from napari_hcft.errors import HcftError
from napari_hcft.execution.machines import Machines
from napari_hcft.files import PathLike
from napari_hcft.progress import Reporter, silent
from napari_hcft.settings import merged, validated
from napari_hcft.slides import Slide
from napari_hcft.slides.tissue import Tissue
from napari_hcft.store.bags import ScoredSlide, read_scores
from napari_hcft.store.config import write_config
from napari_hcft.store.rounds import RoundFolder
from napari_hcft.study_settings import Settings
from napari_hcft.workflow.inference.prediction import Model, load_model
from napari_hcft.workflow.intake.creation import check_vacant, draft_study, draft_update
from napari_hcft.workflow.results.evaluation import Evaluation, evaluate
from napari_hcft.workflow.results.names import Names
from napari_hcft.workflow.results.trials import Question
from napari_hcft.workflow.review.filters import ExportFormat, PatchFilter
from napari_hcft.workflow.rounds.planning import Goal
from napari_hcft.workflow.rounds.running import run_study, score_tests
from napari_hcft.workflow.snapshot import Snapshot
from napari_hcft.workflow.state import State
from napari_hcft.workflow.status import Status, read_status, warn_if_outdated

if TYPE_CHECKING:
    from napari_hcft.workflow.results.comparison import Comparison
    from napari_hcft.workflow.review.review import Review


class Study:
    """A study folder. Each action reads it afresh, so edits and other processes' rounds are seen."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).resolve()
        self.state = State.read(self.path)

    def __repr__(self) -> str:
        return f"Study({str(self.path)!r})"

    @classmethod
    def create(
        cls, path: PathLike, *, skip_unusable: bool = False, progress: Reporter = silent, **options: Any
    ) -> Self:
        """Make a study from `slides` (a folder) and `labels` (a table). See `draft_study` for the options."""
        path = Path(path).resolve()
        check_vacant(path)
        draft_study(progress=progress, **options).write(path, skip_unusable=skip_unusable, progress=progress)
        return cls(path)

    @property
    def settings(self) -> Settings:
        return self.state.settings

    @property
    def slides(self) -> Mapping[str, Entry]:
        return self.state.entries

    def configure(self, **changes: Any) -> None:
        """Change settings, nested as in `study.toml`: `study.configure(selection={"clusters": 8})`."""
        config = self._reread().config
        settings = validated(Settings, merged(config.settings.model_dump(), changes), "Settings")
        if settings != config.settings:
            write_config(self.state.folder.config, replace(config, settings=settings))
            self._reread()

    def update(self, *, skip_unusable: bool = False, progress: Reporter = silent, **changes: Any) -> None:
        """Add slides or correct labels from a table, or name new folders. See `draft_update`."""
        draft = draft_update(self._reread(), progress=progress, **changes)
        draft.write(self.path, skip_unusable=skip_unusable, progress=progress)
        for note in draft.intake.notes:
            logging.getLogger(__name__).warning(note)
        self._reread()

    def run(
        self,
        rounds: int | None = None,
        *,
        quick: bool = False,
        redo_from: int | None = None,
        review: bool = False,
        device: str = "auto",
        scheduler: str | None = None,
        progress: Reporter = silent,
    ) -> Status:
        """Work until round `rounds` exists, resuming whatever was begun.

        With `review`, stop as soon as a round has selected its patches; the next call goes on.
        With `quick`, new rounds only refit the patch classifier, and by default one is made.
        `device` may name several, or be "all". `scheduler` is a dask scheduler's address.
        """
        with Machines.open(device, scheduler, self.path) as machines:
            run_study(self._reread(), Goal(rounds, redo_from, review, quick), machines, progress)
        return self.status()

    def status(self) -> Status:
        return read_status(self._reread())

    def snapshot(self) -> Snapshot:
        return Snapshot(self._reread())

    def evaluate(
        self,
        *,
        all_rounds: bool = False,
        device: str = "auto",
        scheduler: str | None = None,
        progress: Reporter = silent,
    ) -> Evaluation:
        """Validation results for every round, and test results for round 0 and the best, or for all."""
        status = self.status()
        best = self.round(None, status).number
        tested = {made.round for made in status.rounds} if all_rounds else {0, best}
        with Machines.open(device, scheduler, self.path) as machines:
            score_tests(self.state, tested, machines, progress)
        return evaluate(self.state, status, tested)

    def report(
        self,
        path: PathLike | None = None,
        *,
        pseudonyms: bool = False,
        device: str = "auto",
        progress: Reporter = silent,
    ) -> Path:
        """Write one self-contained HTML page about the study: by default, its `report.html`."""
        from napari_hcft.workflow.results.reporting import write_report  # Loads matplotlib.

        path, evaluation = (
            Path(path or self.path / "report.html"),
            self.evaluate(device=device, progress=progress),
        )
        write_report(path, self.state, self.status(), evaluation, Names.of(self.state, pseudonyms))
        return path

    def compare(
        self,
        out: PathLike | None = None,
        *,
        device: str = "auto",
        scheduler: str | None = None,
        progress: Reporter = silent,
        **question: Any,
    ) -> "Comparison":
        """Run every combination of `heads`, `encoders`, `methods` and `settings`. See `Question`."""
        from napari_hcft.workflow.results.comparison import compare  # Loads pandas and matplotlib.

        with Machines.open(device, scheduler, self.path) as machines:
            return compare(
                self._reread(), Question(**question), Path(out) if out else None, machines, progress
            )

    def round(self, number: int | None = None, status: Status | None = None) -> RoundFolder:
        """The files of a finished round: by default, the best."""
        if number is None:
            number = (status or self.status()).best_round
        if number is None or not self.state.folder.round(number).finished:
            which = "no finished round yet" if number is None else f"no finished round {number}"
            raise HcftError(f"{self.path}: has {which}. Make it with `hcft run`.")
        return self.state.folder.round(number)

    def model(self, round: int | None = None, *, device: str = "auto") -> Model:
        return (
            load_model(self.path, device=device)
            if round is None
            else Model(self.round(round).model, device, study=self.state)
        )

    def scores(self, slide: str, round: int | None = None) -> ScoredSlide | None:
        """A slide's stored patches and scores, or None if the round has not scored it."""
        path = self.round(round).scores(self.state.entry(slide).id)
        return read_scores(path) if path.exists() else None

    def open_slide(self, slide: str) -> Slide:
        return self.state.open_slide(slide)

    def tissue(self, slide: str) -> Tissue:
        with self.open_slide(slide) as opened:
            return self.state.tissue(slide, opened)

    def keep_tissue(self, slide: str, tissue: Tissue | None) -> None:
        """Use this mask for the slide from now on, or, given None, the detected one again."""
        if tissue is not None and not tissue.mask.any():
            raise HcftError(
                f"The mask for {slide} is empty. To drop a slide, remove its row from slides.csv."
            )
        self.state.folder.tissue.write_painted(self.state.entry(slide).id, tissue)

    def selections(self) -> list[int]:
        """The rounds, finished or not, that have selected their patches."""
        numbers = range(1, len(self.state.folder.finished_rounds()) + 1)
        return [number for number in numbers if self.state.folder.round(number).selection.exists()]

    def review(self, round: int | None = None, *, reviewer: str | None = None) -> "Review":
        """The patches that a round selected (by default the latest), with the verdicts on them."""
        from napari_hcft.workflow.review.review import Review  # Loads pandas.

        available = self.selections()
        number = max(available, default=1) if round is None else round
        if number not in available:
            advice = (
                f"These have: {', '.join(map(str, available))}."
                if available
                else "Round 1 will, in `hcft run`."
            )
            which = "no round has" if round is None else f"round {number} has not"
            raise HcftError(f"{self.path}: {which} selected any patches. {advice}")
        return Review(self._reread(), self.state.folder.round(number), reviewer)

    def export(
        self,
        out: PathLike,
        format: ExportFormat = "patches",
        *,
        round: int | None = None,
        only: PatchFilter | None = None,
        pseudonyms: bool = False,
        device: str = "auto",
        progress: Reporter = silent,
    ) -> int:
        """Write patches, their outlines, heatmaps or features into a new folder, and return how many.

        Patches are those that `round` selected, by default the latest. The rest default to the best round.
        """
        from napari_hcft.workflow.results import exporting  # Loads pandas.

        if format not in get_args(ExportFormat):
            raise HcftError(f"There is no format '{format}'. There are: {', '.join(get_args(ExportFormat))}.")
        status = self.status()
        names = Names.of(self.state, pseudonyms)
        export = exporting.Export(self.state, Path(out), only or PatchFilter(), names, progress)
        if format == "patches" or format == "geojson":
            review = self.review(round)
            warn_if_outdated(status, review.round)
            return export.images(review) if format == "patches" else export.outlines(review)
        folder = self.round(round, status)
        warn_if_outdated(status, folder.number)
        if format == "heatmaps":
            return export.heatmaps(folder)
        with Machines.open(device) as machines:
            return export.features(folder, format, machines)

    def _reread(self) -> State:
        self.state = State.read(self.path)
        return self.state
