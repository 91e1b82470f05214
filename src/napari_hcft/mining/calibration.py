"""Holding positives to a bar set by the slides that are known not to have their class.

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
from napari_hcft.settings import SelectionSettings, Task

_LOOKALIKE_RARITY = 0.05

Evidence = tuple[int, Features]
"""A slide's class, and its patches' scores for every class."""


def rarity(scores: Features, negatives: Features) -> Features:
    """The share of the sorted `negatives` that score at least as high: a p-value."""
    return (1 - np.searchsorted(negatives, scores) / len(negatives)).astype(np.float32)


def false_shares(rarities: Features, patch_count: int) -> Features:
    """For each patch, the share of false positives to expect if its slide is cut off just below it.

    These are Benjamini and Hochberg's adjusted p-values. `rarities` may leave out a slide's duller patches.
    """
    order = np.argsort(rarities, kind="stable")
    expected = rarities[order] * patch_count / np.arange(1, len(order) + 1)
    shares = np.empty(len(order), np.float32)
    shares[order] = np.minimum.accumulate(expected[::-1])[::-1].clip(max=1)
    return shares


@dataclass(frozen=True)
class Yardstick:
    negatives: dict[int, list[Features]]
    """For each lesion class, the sorted scores of patches that cannot be of it, per group of slides."""

    @classmethod
    def of(cls, groups: Sequence[Sequence[Evidence]], task: Task) -> Self:
        def negatives(lesion: int) -> list[Features]:
            known = [[s[:, lesion] for own, s in group if task.impossible(own, lesion)] for group in groups]
            return [np.sort(np.concatenate(scores)) for scores in known if scores]

        return cls({lesion: negatives(lesion) for lesion in task.lesions})

    def rarities(self, slide: Evidence) -> Features:
        """For the slide's own class. The strictest group decides."""
        own, scores = slide
        by_group = [rarity(scores[:, own], negatives) for negatives in self.negatives.get(own, ())]
        return np.max([np.zeros(len(scores), np.float32), *by_group], axis=0)


def with_lookalikes(
    selection: Selection, slides: Sequence[Evidence], yardstick: Yardstick, task: Task
) -> Selection:
    """Where look-alikes fill clusters of their own, HC-FT finds none. The rarest negatives stand in."""
    pool, label, reason = selection.pool, selection.label.copy(), selection.reason.copy()
    for lesion in (lesion for lesion in task.lesions if task.hard_negative(lesion) not in label):
        free = ~np.isin(label, range(task.lesions.start, len(task.patch_labels)))
        rows = np.flatnonzero(free & np.array(task.impossibilities)[pool.slide_class, lesion])
        scores = np.array([slides[pool.bag[row]][1][pool.patch[row], lesion] for row in rows])
        rows = rows[rarity(scores, yardstick.negatives[lesion][0]) <= _LOOKALIKE_RARITY]
        label[rows], reason[rows] = task.hard_negative(lesion), Reason.NEAREST_LOOKALIKE
    return replace(selection, label=label, reason=reason)


def calibrated(
    selection: Selection, slides: Sequence[Evidence], yardstick: Yardstick, settings: SelectionSettings
) -> tuple[Selection, Features]:
    """Drop the positives that do not stand out. Also returns each patch's false share.

    If nothing of a class stands out, each of its slides keeps its best patch: its label says it has one.
    """
    pool, label, reason = selection.pool, selection.label.copy(), selection.reason.copy()
    rare, false, score = np.zeros((3, len(label)), np.float32)
    rows_of = [np.flatnonzero(pool.bag == index) for index in range(len(slides))]
    for (own, scores), rows in zip(slides, rows_of, strict=True):
        rarities, patches = yardstick.rarities((own, scores)), pool.patch[rows]
        rare[rows], score[rows] = rarities[patches], scores[patches, own]
        false[rows] = false_shares(rarities, len(rarities))[patches]
    weak = (rare > 1 - settings.outscore) | (false > 1 - settings.purity)
    for lesion in yardstick.negatives:
        positive = selection.label == lesion
        label[positive & weak], reason[positive & weak] = DROPPED, Reason.UNREMARKABLE
        if lesion not in label:
            for rows in (rows[positive[rows]] for rows in rows_of):
                best = rows[most_confident(score[rows], 1)]
                label[best], reason[best] = lesion, Reason.BEST_OF_SLIDE
    return replace(selection, label=label, reason=reason), false
