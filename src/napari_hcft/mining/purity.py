"""How pure the positives above a threshold can be expected to be, without annotations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_hcft.mining.clusters import Features
from napari_hcft.mining.context import sigmoid


@dataclass(frozen=True)
class Cut:
    threshold: float
    """In log-odds. It is infinite if no patch is likely to be lesion."""
    expected_purity: float


NO_CUT = Cut(np.inf, 0)


def choose_cut(with_lesion: Sequence[Features], without: Sequence[Features], purity: float) -> Cut:
    """Take the likeliest patches while their mean probability is `purity`, but at least half of the likely.

    The arguments are each slide's log-odds: of the lesion's own slides, and of those where it is impossible.
    The probabilities can be too sure, so the purity to expect is checked by counting, and the lower believed.
    """
    likely = np.sort(np.concatenate([odds[odds > 0] for odds in with_lesion]))[::-1]
    if not len(likely):
        return NO_CUT
    mean_probability = np.cumsum(sigmoid(likely), dtype=float) / np.arange(1, len(likely) + 1)
    last = max(len(likely) // 2, int(np.sum(mean_probability >= purity)) - 1)
    # Laplace's rule: however well the slides so far are told apart, the next may not be.
    by_probability = mean_probability[last] * len(without) / (len(without) + 1)
    by_counting = _purity_by_counting(with_lesion, without, likely[last])
    return Cut(float(likely[last]), float(max(0, min(by_probability, by_counting))))


def _purity_by_counting(
    with_lesion: Sequence[Features], without: Sequence[Features], threshold: float
) -> float:
    """If normal tissue passes as often on both kinds of slide. Slides are the unit, since they differ."""
    passing_rate = np.mean([np.mean(odds >= threshold) for odds in without])
    passing_rate += 1 / sum(map(len, without))  # That no patch has passed does not show that none would.
    normal_patches = sum(np.sum(sigmoid(-odds)) for odds in with_lesion)
    positives = np.array([np.sum(odds >= threshold) for odds in with_lesion], float)
    false_share = passing_rate * normal_patches / positives.sum()
    # Positives that come from few slides may mark their stain and not their lesions (Jeffreys' prior).
    effective_slides = positives.sum() ** 2 / np.square(positives).sum()
    return float((1 - false_share) * (effective_slides + 0.5) / (effective_slides + 1))
