"""Testing positives against the slides that are known not to have their class.

K_t takes the same number of patches whatever a lesion's size, so a small lesion's are mostly normal.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from napari_hcft.mining.clusters import Features
from napari_hcft.mining.confidence import most_confident
from napari_hcft.mining.outcomes import DROPPED, Reason
from napari_hcft.mining.selection import Selection
from napari_hcft.settings import Task

_HARD_NEGATIVE_PVALUE = 0.05

Evidence = tuple[int, Features]
"""A slide's class, and its patches' scores for every class."""


def pvalues(scores: Features, negatives: Features) -> Features:
    """The share of the sorted `negatives` that score at least as high."""
    return (1 - np.searchsorted(negatives, scores) / len(negatives)).astype(np.float32)


def qvalues(pvalues: Features, patch_count: int) -> Features:
    """For each patch, the false discovery rate of its slide if that is cut off just below it.

    These are Benjamini and Hochberg's adjusted p-values. `pvalues` may leave out a slide's duller patches.
    """
    from scipy.stats import false_discovery_control  # Slow to import.

    of_all = np.pad(pvalues, (0, patch_count - len(pvalues)), constant_values=1)
    return np.atleast_1d(false_discovery_control(of_all))[: len(pvalues)].astype(np.float32)


@dataclass(frozen=True)
class NullScores:
    negatives: dict[int, list[Features]]
    """For each lesion class, the sorted scores of patches that cannot be of it, per group of slides."""

    @classmethod
    def of(cls, groups: Sequence[Sequence[Evidence]], task: Task) -> Self:
        def negatives(lesion: int) -> list[Features]:
            known = [[s[:, lesion] for own, s in group if task.impossible(own, lesion)] for group in groups]
            return [np.sort(np.concatenate(scores)) for scores in known if scores]

        return cls({lesion: negatives(lesion) for lesion in task.lesions})

    def pvalues(self, slide: Evidence) -> Features:
        """For the slide's own class. The strictest group decides."""
        own, scores = slide
        by_group = [pvalues(scores[:, own], negatives) for negatives in self.negatives.get(own, ())]
        return np.max([np.zeros(len(scores), np.float32), *by_group], axis=0)


def with_hardest_negatives(
    selection: Selection, slides: Sequence[Evidence], null: NullScores, task: Task
) -> Selection:
    """Where hard negatives fill clusters of their own, HC-FT finds none. The highest scorers stand in."""
    pool, label, reason = selection.pool, selection.label.copy(), selection.reason.copy()
    for lesion in (lesion for lesion in task.lesions if task.hard_negative(lesion) not in label):
        free = ~np.isin(label, range(task.lesions.start, len(task.patch_labels)))
        rows = np.flatnonzero(free & np.array(task.impossibilities)[pool.slide_class, lesion])
        scores = np.array([slides[pool.bag[row]][1][pool.patch[row], lesion] for row in rows])
        rows = rows[pvalues(scores, null.negatives[lesion][0]) <= _HARD_NEGATIVE_PVALUE]
        label[rows], reason[rows] = task.hard_negative(lesion), Reason.HIGH_SCORING_NEGATIVE
    return replace(selection, label=label, reason=reason)


def calibrated(
    selection: Selection, slides: Sequence[Evidence], null: NullScores, purity: float
) -> Selection:
    """Drop the positives that do not stand out.

    If nothing of a class stands out, each of its slides keeps its best patch: its label says it has one.
    """
    pool, label, reason = selection.pool, selection.label.copy(), selection.reason.copy()
    qvalue, score = np.zeros((2, len(label)), np.float32)
    rows_of = [np.flatnonzero(pool.bag == index) for index in range(len(slides))]
    for (own, scores), rows in zip(slides, rows_of, strict=True):
        patches = pool.patch[rows]
        score[rows] = scores[patches, own]
        qvalue[rows] = qvalues(null.pvalues((own, scores)), len(scores))[patches]
    weak = qvalue > 1 - purity
    for lesion in null.negatives:
        positive = selection.label == lesion
        label[positive & weak], reason[positive & weak] = DROPPED, Reason.UNREMARKABLE
        if lesion not in label:
            for rows in (rows[positive[rows]] for rows in rows_of):
                best = rows[most_confident(score[rows], 1)]
                label[best], reason[best] = lesion, Reason.BEST_OF_SLIDE
    return replace(selection, label=label, reason=reason, qvalue=qvalue)
