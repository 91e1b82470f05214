"""Using a trained model on new slides."""

from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from napari_hcft.exchange.features import find_features
from napari_hcft.execution.batch import Outcome, each_slide_in_threads, named_slides
from napari_hcft.files import PathLike
from napari_hcft.metrics.scores import Floats, Scores
from napari_hcft.progress import Reporter, Stage, silent
from napari_hcft.slides import open_slide
from napari_hcft.slides.grid import Grid
from napari_hcft.store.bags import FeatureBlocks, ScoredSlide, write_scores
from napari_hcft.store.model_file import read_spec
from napari_hcft.workflow.features.feeding import Feeder
from napari_hcft.workflow.features.importing import check_same_encoder
from napari_hcft.workflow.features.tiling import TiledSlide, corrected_mpp, tile_slides
from napari_hcft.workflow.inference.tables import write_tables
from napari_hcft.workflow.state import State
from napari_hcft.workflow.status import finished_round, read_status, warn_if_outdated

if TYPE_CHECKING:
    from napari_hcft.models.classifier import Classifier
    from napari_hcft.models.extractor import Extractor

Point = tuple[float, float]

_LIVE_GROUP_SIDE = 6


@dataclass(frozen=True)
class Prediction(ScoredSlide):
    """What a model makes of one slide.

    Attributes
    ----------
    slide : str
        Its id.
    label : str
        The likeliest class.
    probability : dict
        Of each class, by name.
    unfamiliar : bool or None
        Whether the slide is unlike those that the model learnt from. None for a model from before 0.4.0.
    grid : Grid
        Its patches. `grid.raster(values)` lays one value per patch out as a picture.
    scores : Scores
        The patches' scores, such as `scores.heatmap(1)`.
    """

    slide: str
    label: str
    probability: dict[str, float]

    @property
    def unfamiliar(self) -> bool | None:
        return self.scores.is_unfamiliar


class Model:
    """A model file. Its description is read at once; torch and the weights are loaded on first use."""

    def __init__(self, path: Path, device: str = "auto", *, study: State | None = None) -> None:
        self.path = path
        self.spec = read_spec(path)
        self._device = device
        self.study = study

    @property
    def classes(self) -> tuple[str, ...]:
        return self.spec.task.classes

    def on(self, cohort: State) -> "Model":
        """The same model, for slides whose pixel sizes another table gives."""
        return Model(self.path, self._device, study=cohort)

    @cached_property
    def _networks(self) -> tuple["Classifier", "Extractor"]:
        from napari_hcft.models.device import choose_device
        from napari_hcft.models.extractor import Extractor
        from napari_hcft.workflow.rounds.scoring import read_classifier

        device = choose_device(self._device)
        classifier = read_classifier(self.path, device)
        return classifier, Extractor(classifier.encoder, device)

    def predict(
        self,
        slides: PathLike | Iterable[PathLike],
        out: PathLike | None = None,
        *,
        slide_mpp: float | None = None,
        progress: Reporter = silent,
    ) -> list[Prediction]:
        """Classify slides.

        Parameters
        ----------
        slides
            Slides, or folders of them. Each scene of a file is a slide.
        out
            A folder for `predictions.csv`, `lesions.csv` and each slide's patch scores.
        slide_mpp
            The pixel size of the slides whose files state none, or, if all do, a correction for all.
            Otherwise a slide of the model's study has the pixel size that `slides.csv` gives it.
        progress
            Called as the work goes on.

        Returns
        -------
        list of Prediction
        """
        folder = None if out is None else Path(out)
        outcome = self.predict_each(slides, folder, slide_mpp, progress)
        if folder and outcome.results:
            write_tables(folder, self.spec.task, outcome)
        outcome.raise_failures()
        return list(outcome.results.values())

    def predict_each(
        self,
        slides: PathLike | Iterable[PathLike],
        out: Path | None,
        slide_mpp: float | None,
        progress: Reporter,
    ) -> Outcome[str, Prediction]:
        corrections = _pixel_sizes_given(self.study) if self.study else {}
        patches, source = self.spec.patches, self.spec.encoder.imported_from
        if source:  # The model has no encoder, so it takes feature files in place of slides.
            files = named_slides(slides, find_features)
            tiled = each_slide_in_threads(
                lambda n: TiledSlide.imported(
                    n,
                    files[n],
                    slide_mpp or corrected_mpp(files[n], corrections),
                    patches,
                    source,
                    self.spec.encoder.imported_microns,
                ),
                list(files),
                Stage.INTAKE,
                progress,
            )
        else:
            tiled = tile_slides(slides, patches, slide_mpp, progress, corrections)

        if not tiled.results:
            tiled.raise_failures()
        classifier, extractor = self._networks

        def predict_one(slide: TiledSlide, blocks: FeatureBlocks) -> Prediction:
            name, features = slide.id, np.empty((len(slide), extractor.width), np.float32)
            for rows, block in blocks:
                features[rows] = block
            if source:
                check_same_encoder(slide.path, features, classifier.feature_pattern)
            scores = self._score(features, slide.grid)
            if out is not None:
                write_scores(out / "scores" / f"{name}.h5", ScoredSlide(slide.grid, scores))
            probability = dict(zip(self.classes, scores.slide_probability.tolist(), strict=True))
            return Prediction(slide.grid, scores, name, self.classes[scores.predicted], probability)

        with closing(Feeder(extractor)) as feeder:
            outcome = feeder.each(tiled.results, predict_one, progress)
        outcome.fail(tiled.failures)
        return outcome

    def score_outwards(
        self, tiled: TiledSlide, centre: Point, on_piece: Callable[[ScoredSlide], Point | None]
    ) -> ScoredSlide:
        """Score a slide piece by piece, outwards from `centre` (x, y), which `on_piece` may move.

        Each piece is scored as a bag of its own, so only its patch probabilities mean anything.
        """
        grid, extractor = tiled.grid, self._networks[1]
        features = np.empty((len(grid), extractor.width), np.float32)
        reach = _LIVE_GROUP_SIDE * grid.span
        groups, members = np.unique(grid.coords // reach, axis=0, return_inverse=True)
        with open_slide(tiled.path) as slide:
            waiting = np.arange(len(groups))
            while len(waiting):
                group = waiting[np.linalg.norm((groups[waiting] + 0.5) * reach - centre, axis=1).argmin()]
                waiting = waiting[waiting != group]
                rows = np.flatnonzero(members == group)
                features[rows] = extractor(slide.read_patches(grid.coords[rows], grid.span, grid.size))
                piece = replace(grid, coords=grid.coords[rows])
                centre = on_piece(ScoredSlide(piece, self._score(features[rows], piece))) or centre
        return ScoredSlide(grid, self._score(features, grid))

    def _score(self, features: Floats, grid: Grid) -> Scores:
        classifier, extractor = self._networks
        return classifier.score(features, grid.positions, extractor.device)


def _pixel_sizes_given(study: State) -> dict[str, float]:
    """The `mpp` column of `slides.csv`, by fingerprint, so that it follows a slide that is copied."""
    return {
        content: entry.mpp
        for entry in study.entries.values()
        if entry.mpp and (content := study.content(entry.id))
    }


def load_model(path: PathLike, *, device: str = "auto") -> Model:
    """Open a model file, or the best round of a study.

    Parameters
    ----------
    path : str or Path
        A round's `model.safetensors`, or a study's folder.
    device : {"auto", "cpu", "cuda", "mps"}

    Returns
    -------
    Model

    Examples
    --------
    >>> (prediction,) = load_model("study").predict("new/case_12.svs")
    >>> prediction.label
    'tumor'
    """
    path = Path(path)
    if not path.is_dir():
        return Model(path, device)
    return load_round(State.read(path), None, device)


def load_round(state: State, number: int | None, device: str) -> Model:
    """The model of a study's round or, given None, of its best."""
    status = read_status(state)
    number = finished_round(state, status, number).round
    warn_if_outdated(status, number)
    return Model(state.folder.round(number).model, device, study=state)
