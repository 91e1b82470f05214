"""What a quick round would probably make of a slide, within a moment of each verdict.

It corrects a round's patch classifier in the small embeddings that are stored with the scores, so it needs
neither the features nor torch.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from napari_hcft.cohort.entries import Split
from napari_hcft.errors import HcftError
from napari_hcft.metrics.scores import Floats
from napari_hcft.mining.calls import Readout, lesion_scores
from napari_hcft.mining.confidence import evenly
from napari_hcft.mining.context import neighbour_matrix, sigmoid
from napari_hcft.mining.correction import fit_correction
from napari_hcft.mining.outcomes import DROPPED
from napari_hcft.slides.grid import Grid
from napari_hcft.store.bags import ScoredSlide
from napari_hcft.store.model_file import read_model_weights, read_spec
from napari_hcft.workflow.review.marks import Mark
from napari_hcft.workflow.review.review import Review
from napari_hcft.workflow.review.verdicts import Verdicts
from napari_hcft.workflow.state import State

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_ANCHORS, _ANCHOR_SLIDES = 10_000, 200
# An anchor weighs this much of a verdict on one patch. Lighter ones let corrections spoil other slides' maps.
_ANCHOR_WEIGHT = 0.33
_MOST_JUDGED_PER_SLIDE = 500


@dataclass(frozen=True)
class _Stored:
    scored: ScoredSlide
    embedding: Floats
    logits: np.ndarray
    """Patches by patch labels."""


@dataclass(frozen=True)
class _Examples:
    embedding: Floats
    log_odds: Floats
    """Patches by lesion classes, as are the targets."""
    targets: np.ndarray
    weights: np.ndarray


class Preview:
    """A round's scores, moved towards the verdicts that it has not learnt. Made by `Snapshot.preview`."""

    def __init__(self, state: State, round: int) -> None:
        folder = state.folder.round(round)
        spec, tuning = read_spec(folder.model), folder.read_record().tuning
        if not (tuning and spec.has_patch_classifier):
            raise HcftError(f"Round {round} has no patch classifier to correct. Make a quick round first.")
        if spec.task != state.settings.task:
            raise HcftError(f"{folder.path}: was made for other classes. Redo the study from round 0.")
        self._task, self._scores, self._learnt = spec.task, state.scores(round), set(tuning.verdicts)
        self._readout = Readout.of(read_model_weights(folder.model, "readout.")) if spec.has_readout else None
        self._stored = lru_cache(2)(self._read)
        self._neighbours = lru_cache(1)(self._find_neighbours)
        self._training = [entry.id for entry in state.in_learning_order(state.in_splits(Split.TRAIN))]
        self._verdicts = Verdicts(state, self._grid, with_outlines=False)
        self._examples: dict[str, tuple[list[Mark], _Examples | None]] = {}
        self._anchors = self._take_anchors()
        self._scale = self._anchors.embedding.std(axis=0) + 1e-6

    def scores(self, review: Review, slide: str) -> ScoredSlide | None:
        """A slide's scores, given the review's verdicts. None unless the round has scored it as it is now.

        Verdicts on validation and test slides change nothing, here or in a round.
        """
        if not (stored := self._stored(slide)):
            return None
        self._verdicts.take([action for action in review.actions if action.id not in self._learnt])
        if not (judged := list(filter(None, map(self._judged, self._training)))):
            return stored.scored
        parts = [self._anchors, *judged]
        embedding, log_odds, targets, weights = (
            np.concatenate([getattr(part, name) for part in parts]) for name in vars(self._anchors)
        )
        logits = stored.logits.copy()
        for column, lesion in enumerate(self._task.lesions):
            change = fit_correction(embedding / self._scale, log_odds[:, column], targets[:, column], weights)
            logits[:, lesion] += stored.embedding @ (change[:-1] / self._scale) + change[-1]
        probabilities = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
        scores = replace(stored.scored.scores.of_head, patch_classifier=probabilities)
        if self._readout:
            neighbours, of_head = self._neighbours(slide), scores.slide_probability
            scores = scores.with_readout(*self._readout.map_and_call(logits, neighbours, of_head, self._task))
        return ScoredSlide(stored.scored.grid, scores)

    def _read(self, slide: str) -> _Stored | None:
        scored, embedded = self._scores.read(slide), self._scores.read_embedding(slide)
        if not (scored and embedded):
            return None
        assert scored.scores.patch_classifier is not None
        return _Stored(scored, embedded[1], np.log(np.maximum(scored.scores.patch_classifier, 1e-30)))

    def _grid(self, slide: str) -> Grid | None:
        stored = self._stored(slide) if slide in self._training else None
        return stored.scored.grid if stored else None

    def _find_neighbours(self, slide: str) -> "csr_array":
        stored = self._stored(slide)
        assert stored
        return neighbour_matrix(stored.scored.grid.positions)

    def _take_anchors(self) -> _Examples:
        """Patches from all over the training slides, which ask to stay as they are."""
        slides = self._training[:: math.ceil(len(self._training) / _ANCHOR_SLIDES)]
        embeddings, logits = [], []
        for stored in filter(None, map(self._read, slides)):
            rows = evenly(np.arange(len(stored.embedding)), math.ceil(_ANCHORS / len(slides)))
            embeddings.append(stored.embedding[rows])
            logits.append(stored.logits[rows])
        if not embeddings:
            raise HcftError("This round has scored none of today's training slides. Run the study first.")
        log_odds = lesion_scores(np.concatenate(logits), self._task)
        weights = np.full(len(log_odds), _ANCHOR_WEIGHT)
        return _Examples(np.concatenate(embeddings), log_odds, sigmoid(log_odds), weights)

    def _judged(self, slide: str) -> _Examples | None:
        """A slide is read again only when its verdicts have changed."""
        marks = self._verdicts.on(slide)
        if marks and (slide not in self._examples or self._examples[slide][0] is not marks):
            self._examples[slide] = marks, self._as_examples(slide, marks)
        return self._examples[slide][1] if marks else None

    def _as_examples(self, slide: str, marks: list[Mark]) -> _Examples | None:
        marks = [mark for mark in marks if mark.label != DROPPED]
        if not (marks and (stored := self._stored(slide))):
            return None
        taken = [marks[index] for index in evenly(np.arange(len(marks)), _MOST_JUDGED_PER_SLIDE)]
        rows = stored.scored.grid.rows_at([(mark.x, mark.y) for mark in taken])
        labels, weights = np.array([(mark.label, mark.weight) for mark in taken])[rows >= 0].T
        rows = rows[rows >= 0]
        return _Examples(
            stored.embedding[rows],
            lesion_scores(stored.logits[rows], self._task),
            (labels[:, None] == np.array(self._task.lesions)).astype(float),
            weights * len(marks) / len(taken),
        )
