"""How pure the positives above a threshold can be expected to be, without annotations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_hcft.mining.clusters import Features
from napari_hcft.mining.context import sigmoid

# In log-odds. A positive is always likelier to be lesion than not.
_THRESHOLDS = np.arange(0, 12, 0.1)


@dataclass(frozen=True)
class Cut:
    threshold: float
    """In log-odds. It is infinite if no patch is likely to be lesion."""
    expected_purity: float


def choose_cut(with_lesion: Sequence[Features], without: Sequence[Features], purity: float) -> Cut:
    """The lowest threshold that gives `purity`, though never one that drops most of the likely patches.

    The arguments are each slide's log-odds: of the lesion's own slides, and of those where it is impossible.
    Two estimates are made, and the lower is believed. One is the positives' mean probability. The other
    counts how many patches pass on the slides without the lesion, and takes slides as its unit.
    """
    likely = np.sort(np.concatenate([odds[odds > 0] for odds in with_lesion]))
    if not len(likely):
        return Cut(np.inf, 0)
    thresholds = _THRESHOLDS[np.median(likely) >= _THRESHOLDS]
    first = np.searchsorted(likely, thresholds)
    passing = len(likely) - first
    by_probability = np.cumsum(sigmoid(likely[::-1]), dtype=float)[passing - 1] / passing
    by_probability *= len(without) / (len(without) + 1)  # The next slide may not be like these.
    expected = np.minimum(by_probability, _by_counting(with_lesion, without, thresholds)).clip(0, 1)
    chosen = np.argmax(np.minimum(expected, purity))
    return Cut(float(thresholds[chosen]), float(expected[chosen]))


def _by_counting(
    with_lesion: Sequence[Features], without: Sequence[Features], thresholds: np.ndarray
) -> np.ndarray:
    """The purity at each threshold, if normal tissue passes as often on both kinds of slide."""

    def passing(odds: Features) -> np.ndarray:
        return len(odds) - np.searchsorted(np.sort(odds), thresholds)

    rates = np.array([passing(odds) / len(odds) for odds in without])
    # A few slides whose stain looks like lesion give most false positives, so their rate is uncertain.
    standard_error = rates.std(axis=0) / np.sqrt(len(rates))
    unseen = 1 / sum(map(len, without))  # That no patch has passed does not show that none would.
    normal_patches = sum(np.sum(sigmoid(-odds)) for odds in with_lesion)
    positives = np.array([passing(odds) for odds in with_lesion], float)
    false_share = (rates.mean(axis=0) + standard_error + unseen) * normal_patches / positives.sum(axis=0)
    # Positives that come from few slides may mark their stain and not their lesions (Jeffreys' prior).
    effective_slides = positives.sum(axis=0) ** 2 / np.square(positives).sum(axis=0)
    return (1 - false_share) * (effective_slides + 0.5) / (effective_slides + 1)
