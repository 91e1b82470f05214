"""The labels that each pass of self-training learns from.

A patch's outcome is 0 for no lesion, 1 for the first lesion class, and so on.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from napari_hcft.mining.clusters import Features, Indices
from napari_hcft.mining.confidence import most_confident
from napari_hcft.mining.context import Context, fit_context, sigmoid
from napari_hcft.mining.outcomes import DROPPED
from napari_hcft.mining.sample import Sample
from napari_hcft.mining.selection import ScoredBag
from napari_hcft.settings import Task

if TYPE_CHECKING:
    from scipy.sparse import csr_array

UNLIKELY = 0.12
"""A patch whose probability of a lesion is under this is taken not to have it."""
# A slide's label says that it has a lesion, so its probabilities are raised until they add up to this.
_FEWEST_POSITIVES = 2
_FIRST_SUSPECTS = 10
# A person looked at the patch, and probably because the model was unsure of it.
_VERDICT_EMPHASIS = 3
# In log-odds: what a patch gains or loses if all its neighbours have been judged alike.
_VERDICT_PULL = 20


@dataclass(frozen=True)
class Labels:
    allowed: NDArray[np.bool_]
    """Patches by outcomes: those that each patch may have."""
    weights: Features
    lesion_probability: Features


def verdict_outcomes(verdicts: NDArray[np.integer], task: Task) -> Indices:
    """The outcome that each verdict gives. Where there is none, the value stays negative."""
    is_lesion = (verdicts >= task.lesions.start) & (verdicts < task.lesions.stop)
    return np.where(is_lesion, verdicts - task.lesions.start + 1, np.minimum(verdicts, 0))


def verdict_pull(outcomes: Indices, outcome: int, neighbours: "csr_array", context: Context) -> Features:
    """What each patch's log-odds of `outcome` gain from its neighbours' verdicts, as far as they count."""
    votes = np.select([outcomes == outcome, outcomes >= 0], [1, -1]).astype(np.float32)
    trust = context.neighbour_weight / (1 + context.neighbour_weight)
    return _VERDICT_PULL * trust * (neighbours @ votes)


def _with_enough_positives(probability: np.ndarray) -> np.ndarray:
    if 0 < probability.sum() < _FEWEST_POSITIVES:
        return np.minimum(probability / probability.sum() * _FEWEST_POSITIVES, 1)
    return probability


class Teacher:
    """Turns slide labels, verdicts and scores into labels for a sample's patches."""

    def __init__(self, sample: Sample, bags: Sequence[ScoredBag], task: Task) -> None:
        self._features, self._layout, self._task = sample.features, sample.layout, task
        self._slide_class = np.array([bag.label for bag in bags])
        self._impossible = np.array(task.impossibilities)[self._slide_class][:, task.lesions]
        self._rows = np.split(np.arange(len(sample.patch)), np.flatnonzero(np.diff(sample.layout.slide)) + 1)
        self._suspicion = sample.suspicion
        verdicts = [bag.verdicts[sample.patch[rows]] for bag, rows in zip(bags, self._rows, strict=True)]
        self._judged = verdict_outcomes(np.concatenate(verdicts), task)
        worth = [
            np.ones(len(rows)) if bag.verdict_weights is None else bag.verdict_weights[sample.patch[rows]]
            for bag, rows in zip(bags, self._rows, strict=True)
        ]
        # A patch in a large region counts as any other does, so the region cannot swamp the rest.
        self._emphasis = np.maximum(1, _VERDICT_EMPHASIS * np.concatenate(worth))
        self._only = np.eye(len(task.lesions) + 1, dtype=bool)

    def first_labels(self) -> Labels:
        """Every patch takes its slide's label. The last round's suspects weigh as much as all the rest."""
        allowed, weights = self._possible()
        for outcome, lesion in enumerate(self._task.lesions, 1):
            for rows in self._slides_of(lesion):
                allowed[rows] = self._only[outcome]
                suspects = rows[most_confident(self._suspicion[rows], _FIRST_SUSPECTS)]
                weights[suspects] += len(rows) / len(suspects)
        return self._finished(allowed, weights)

    def labels(self, scores: Features, contexts: Sequence[Context]) -> Labels:
        """A patch that may be its slide's lesion is a positive, weighted by its probability."""
        allowed, weights = self._possible()
        for outcome, (lesion, context) in enumerate(zip(self._task.lesions, contexts, strict=True), 1):
            log_odds = self._layout.log_odds(context, scores[:, outcome - 1])
            log_odds += verdict_pull(self._judged, outcome, self._layout.neighbours, context)
            for rows in self._slides_of(lesion):
                probability = _with_enough_positives(sigmoid(log_odds[rows].astype(float)))
                # While the probe is weak, many faint positives teach more than its few best guesses.
                positive = probability >= min(UNLIKELY, probability.mean())
                allowed[rows, outcome] = False
                allowed[rows[positive]] = self._only[outcome]
                weights[rows[positive]] = probability[positive]
        return self._finished(allowed, weights)

    def contexts(self, scores: Features, labels: Labels, baseline_share: float) -> list[Context]:
        contexts = []
        for index, lesion in enumerate(self._task.lesions):
            weights = labels.weights * (labels.allowed.argmax(axis=1) == index + 1)
            context = fit_context(
                scores[:, index],
                self._layout,
                with_lesion=self._slide_class == lesion,
                without=self._impossible[:, index],
                lesion_score=float(weights @ scores[:, index]),
                baseline_share=baseline_share,
            )
            contexts.append(context)
        return contexts

    def without_background(self, labels: Labels) -> Features:
        """The features, less what each slide's patches that are not lesion add to its mean."""
        shares = self._layout.weight * (1 - labels.lesion_probability)
        backgrounds = np.array([shares[rows] @ self._features[rows] for rows in self._rows])
        return self._features - backgrounds[self._layout.slide]

    def _slides_of(self, lesion: int) -> list[Indices]:
        return [self._rows[slide] for slide in np.flatnonzero(self._slide_class == lesion)]

    def _possible(self) -> tuple[NDArray[np.bool_], Features]:
        """The outcomes that each patch's slide allows, and equal weights."""
        allowed = np.pad(~self._impossible, [(0, 0), (1, 0)], constant_values=True)[self._layout.slide]
        return allowed, np.ones(len(allowed), np.float32)

    def _finished(self, allowed: NDArray[np.bool_], weights: Features) -> Labels:
        """Lay verdicts over the labels. The negatives, and each lesion's positives, then weigh 1 in all."""
        judged = self._judged >= 0
        allowed[judged] = self._only[self._judged[judged]]
        weights[judged] = self._emphasis[judged]
        weights[self._judged == DROPPED] = 0
        group = allowed.argmax(axis=1)
        totals = np.maximum(np.bincount(group, weights), 1e-30)
        return Labels(
            allowed, (weights / totals[group]).astype(np.float32), np.minimum(weights, 1) * (group > 0)
        )
