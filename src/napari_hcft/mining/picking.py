"""The patches that the default recipe takes from one slide, once the probe has scored it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from napari_hcft.mining.clusters import NOBODY, Features, Indices
from napari_hcft.mining.confidence import evenly, most_confident
from napari_hcft.mining.context import sigmoid
from napari_hcft.mining.outcomes import DROPPED, Reason
from napari_hcft.mining.purity import Cut
from napari_hcft.mining.selection import ScoredBag
from napari_hcft.mining.teacher import UNLIKELY
from napari_hcft.settings import Task

# Beside its quota of positives and of normal patches, a slide gives these shares of a quota.
_DOUBTFUL_SHARE, _CANDIDATE_SHARE = 1 / 4, 1 / 3


@dataclass(frozen=True)
class ProbedBag:
    bag: ScoredBag
    alone: Features
    """Patches by lesion classes: the log-odds of each patch alone."""
    in_context: Features


@dataclass(frozen=True)
class Picks:
    """One row for each patch."""

    patch: Indices
    label: Indices
    reason: Indices
    score: Features
    """The probability of its label or, without one, of its slide's lesion."""
    doubt: Features
    expected_purity: Features
    resembles: Indices
    """For a candidate hard negative, the lesion class that it looks like. Otherwise NOBODY."""
    resemblance: Features

    @classmethod
    def unlabelled(cls, count: int) -> Self:
        score, doubt, expected_purity, resemblance = np.zeros((4, count), np.float32)
        label, reason = np.full(count, DROPPED), np.full(count, Reason.UNREMARKABLE)
        return cls(
            np.arange(count),
            label,
            reason,
            score,
            doubt,
            expected_purity,
            np.full(count, NOBODY),
            resemblance,
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def only(self, rows: Indices) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))


def pick(slide: ProbedBag, cuts: Mapping[int, Cut], quota: int, task: Task) -> Picks:
    """A slide's normal patches, its positives, its most doubtful patches and its candidate hard negatives."""
    own, picks = slide.bag.label, Picks.unlabelled(len(slide.bag))
    possible = np.array([not task.impossible(own, lesion) for lesion in task.lesions])
    taken = []
    if task.has_normal:
        taken.append(_pick_normal(picks, slide, possible, quota))
    if own in task.lesions:
        taken.append(_pick_lesion(picks, slide, task.lesions.index(own), cuts[own], quota))
    if not possible.all():
        taken.append(_pick_candidates(picks, slide, possible, quota, task))
    return picks.only(np.unique(np.concatenate(taken)))


def _pick_normal(picks: Picks, slide: ProbedBag, possible: NDArray[np.bool_], quota: int) -> Indices:
    probability = sigmoid(slide.in_context)
    normal = np.flatnonzero((probability[:, possible] < UNLIKELY).all(axis=1))
    picks.label[normal] = 0
    picks.reason[normal] = Reason.UNLIKELY if possible.any() else Reason.ORDINARY
    picks.score[normal] = 1 - probability[normal].max(axis=1)
    return evenly(normal, quota)


def _pick_lesion(picks: Picks, slide: ProbedBag, column: int, cut: Cut, quota: int) -> Indices:
    log_odds = slide.in_context[:, column]
    if np.isfinite(cut.threshold):
        positives = np.flatnonzero(log_odds >= cut.threshold)
        picks.reason[positives] = Reason.STANDS_OUT
    else:
        positives = most_confident(log_odds, 1)
        picks.reason[positives] = Reason.BEST_OF_SLIDE
    picks.label[positives] = slide.bag.label
    picks.expected_purity[positives] = cut.expected_purity

    likely, alone = sigmoid(log_odds), sigmoid(slide.alone[:, column])
    not_normal = picks.reason != Reason.UNLIKELY
    picks.score[not_normal] = likely[not_normal]
    # A verdict teaches most where the label is unsure, and the patch classifier would be wrong about it.
    picks.doubt[:] = 4 * likely * (1 - likely) * (likely * (1 - alone) + (1 - likely) * alone)
    others = np.flatnonzero(picks.label != slide.bag.label)
    doubtful = others[most_confident(picks.doubt[others], math.floor(quota * _DOUBTFUL_SHARE))]
    return np.append(evenly(positives, quota), doubtful)


def _pick_candidates(
    picks: Picks, slide: ProbedBag, possible: NDArray[np.bool_], quota: int, task: Task
) -> Indices:
    """The patches that look most like a lesion that the slide cannot hold."""
    scores, impossible = slide.alone[:, ~possible], np.array(task.lesions)[~possible]
    picks.resemblance[:] = scores.max(axis=1)
    others = np.flatnonzero(~np.isin(picks.label, task.lesions))
    candidates = others[most_confident(picks.resemblance[others], math.ceil(quota * _CANDIDATE_SHARE))]
    picks.resembles[candidates] = impossible[scores[candidates].argmax(axis=1)]
    return candidates
