"""Which patches to ask a reviewer about next."""

import numpy as np
import pandas as pd

from napari_hcft.cohort.entries import Split
from napari_hcft.mining.confidence import most_confident

# What is left of a patch's worth after a question about another of its slide, or of its cluster.
_SAME_SLIDE, _SAME_CLUSTER = 0.85, 0.98
# A verdict informs its neighbours. This much of their worth is lost right beside it.
_NEIGHBOUR_LOSS = 0.7
_CANDIDATES_PER_QUESTION = 25


def suggested(patches: pd.DataFrame, count: int) -> pd.DataFrame:
    """Take the most doubtful patch, discount those like it, and repeat. `patches` are a review's."""
    training = patches[patches["split"] == Split.TRAIN]
    is_judged = (training["source"] != "model").to_numpy()
    candidates, count = training[~is_judged], max(count, 0)
    best = most_confident(candidates["doubt"].to_numpy(), _CANDIDATES_PER_QUESTION * max(count, 200))
    candidates = candidates.iloc[best]
    slide, names = pd.factorize(candidates["slide"])
    cluster, places = candidates["second_cluster"].to_numpy(), _places(candidates)
    worth = np.log(candidates["doubt"].to_numpy(float) + 1e-9)

    def discount_neighbours(rows: np.ndarray, judged: np.ndarray) -> None:
        nearest = np.square(places[rows, None] - judged).sum(axis=2).min(axis=1)
        worth[rows] += np.log1p(-_NEIGHBOUR_LOSS * np.exp(-nearest / 2))

    for name, judged in training[is_judged].groupby("slide"):
        if name in names:
            discount_neighbours(np.flatnonzero(slide == names.get_loc(name)), _places(judged))
    chosen = []
    for _ in range(min(count, len(candidates))):
        chosen.append(row := int(worth.argmax()))
        same_slide = np.flatnonzero(slide == slide[row])
        discount_neighbours(same_slide, places[[row]])
        worth[same_slide] += np.log(_SAME_SLIDE)
        worth[cluster == cluster[row]] += np.log(_SAME_CLUSTER)
        worth[row] = -np.inf
    return candidates.iloc[chosen]


def _places(patches: pd.DataFrame) -> np.ndarray:
    """In patch sides."""
    return patches[["x", "y"]].to_numpy(float) / patches[["span"]].to_numpy(float)
