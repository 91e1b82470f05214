"""Running one round's model over a study's slides. This module loads torch."""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import numpy as np
from threadpoolctl import threadpool_limits

from napari_hcft.errors import HcftError
from napari_hcft.execution.batch import Advance, each_slide
from napari_hcft.execution.machines import Machines
from napari_hcft.metrics.scores import Floats, Scores
from napari_hcft.mining.selection import ALL, Rows
from napari_hcft.models.classifier import Classifier
from napari_hcft.models.device import Device
from napari_hcft.models.encoder import Encoder
from napari_hcft.progress import Reporter, Stage
from napari_hcft.settings import PatchSettings
from napari_hcft.store.bags import ScoredSlide, read_features
from napari_hcft.store.model_file import read_model_weights, read_spec
from napari_hcft.store.rounds import RoundFolder
from napari_hcft.store.scores import RoundScores
from napari_hcft.training.head import LabelledBag
from napari_hcft.workflow.features.encoding import FeatureBatch, encode_slides
from napari_hcft.workflow.features.importing import from_other_encoders
from napari_hcft.workflow.features.roster import Roster
from napari_hcft.workflow.features.tiling import TiledSlide
from napari_hcft.workflow.state import DAMAGE, State

_SAMPLED_SLIDES = 200
_SAMPLED_PATCHES = 100


def read_classifier(path: Path, device: Device) -> Classifier:
    spec = read_spec(path)
    with device.seeded(0):
        classifier = Classifier(spec)
    try:
        classifier.load_weights(read_model_weights(path))
    except (RuntimeError, TypeError) as error:
        raise HcftError(f"{path}: its weights do not fit the model that it describes.") from error
    return classifier


def features_key(encoder: Encoder, patches: PatchSettings) -> str:
    """The name of a folder of features. Studies that share it must agree on the patches too."""
    return f"{encoder.key()}-{patches.mpp:g}mpp-{patches.size}px-{patches.min_tissue:g}"


class RoundModel:
    """A round's networks, and the features that its encoder has made or can make."""

    def __init__(self, state: State, folder: RoundFolder, classifier: Classifier, machines: Machines) -> None:
        self.classifier = classifier
        self.encoder_key = features_key(classifier.encoder, classifier.spec.patches)
        self._features = state.folder.features(self.encoder_key, frozen=not classifier.spec.tunings)
        self._state = state
        self.folder = folder
        self._machines, self._device = machines, machines.device

    @classmethod
    def read(cls, state: State, folder: RoundFolder, machines: Machines) -> Self:
        return cls(state, folder, read_classifier(folder.model, machines.device), machines)

    def encode(self, roster: Roster, slides: Sequence[TiledSlide], report: Reporter) -> None:
        batch = FeatureBatch(self._features, self.encoder_key)
        batch.follow_renames(slides, self._state.entries)
        outcome = encode_slides(slides, self.classifier.encoder, batch, self._machines, report)
        roster.record(Stage.ENCODE, (tiled.id for tiled in slides), outcome.failures)
        roster.note(DAMAGE, outcome.results, {name: note for name, note in outcome.results.items() if note})

        if self.classifier.spec.encoder.imported_from:
            paths = {tiled.id: tiled.path for tiled in slides if tiled.id not in outcome.failures}
            foreign = from_other_encoders(paths, self.features, self.classifier.feature_pattern)
            roster.record(Stage.ENCODE, (), foreign)

    def features(self, slide: str, rows: Rows = ALL) -> Floats:
        return read_features(self._features / f"{slide}.h5", rows)

    def scores(self, tiled: TiledSlide) -> Scores:
        """The round's stored scores of a slide or, if the slide has changed since, fresh ones."""
        stored = self._stored.read(tiled.id)
        if stored and np.array_equal(stored.grid.coords, tiled.grid.coords):
            return stored.scores
        return self.classifier.score(self.features(tiled.id), tiled.grid.positions, self._device)

    @cached_property
    def _stored(self) -> RoundScores:
        return self._state.scores(self.folder.number)

    def bags(self, slides: Sequence[TiledSlide]) -> list[LabelledBag]:
        def read(slide: str) -> Floats:
            return self.classifier.head_input(self.features(slide), in_place=True)

        return [LabelledBag(self._state.entries[tiled.id].label, partial(read, tiled.id)) for tiled in slides]

    def sample(self, slides: Sequence[TiledSlide]) -> Floats:
        """The features of some patches from some of the slides."""
        some = slides[:: math.ceil(len(slides) / _SAMPLED_SLIDES)]
        sample = [self.features(each.id, np.s_[:: math.ceil(len(each) / _SAMPLED_PATCHES)]) for each in some]
        return np.concatenate(sample)

    def score(
        self, slides: Sequence[TiledSlide], report: Reporter, same_head: "RoundModel | None" = None
    ) -> None:
        """Store the scores of slides that have been encoded. The head's come from `same_head`, if given."""
        project = self.folder.read_projection()

        def score(tiled: TiledSlide, _: Advance) -> None:
            features = self.features(tiled.id)
            if same_head:
                of_head = same_head.scores(tiled).of_head
            else:
                of_head = self.classifier.head_scores(features, self._device)
            scores = self.classifier.with_maps(of_head, features, tiled.grid.positions)
            self._stored.write(tiled.id, ScoredSlide(tiled.grid, scores), project(features))

        # Taking turns with torch, NumPy's threads would spin on the cores that torch's need.
        with threadpool_limits(1, "blas"):
            each_slide(score, slides, Stage.SCORE, report, weight=len)
        self._stored.save()
