"""Which pseudo-labels a reviewer should look at first."""

import math

import numpy as np

from napari_hcft.mining.clusters import Features, Indices
from napari_hcft.settings import Task

_NEIGHBOURS = 15
_MAX_REFERENCES = 20_000


def doubt(
    embedding: Features, slide_class: Indices, references: Features, reference_class: Indices, task: Task
) -> Features:
    """For each patch, the share of its nearest `references` on slides where its slide's class cannot occur.

    A true lesion has few such neighbours. A patch of a normal slide is known to be normal, and gets 0.
    """
    from sklearn.neighbors import NearestNeighbors  # Slow to import.

    step = math.ceil(len(references) / _MAX_REFERENCES)
    references, reference_class = references[::step], reference_class[::step]
    search = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(references)), algorithm="brute")
    nearest = search.fit(references).kneighbors(embedding, return_distance=False)
    impossible = np.array(task.impossibilities)[reference_class[nearest], slide_class[:, None]]
    return impossible.mean(axis=1, dtype=np.float32)


def purity_from_doubt(doubts: Features, slide_class: Indices, positive: np.ndarray, task: Task) -> float:
    """A rough estimate for methods that make none of their own.

    A false positive's look occurs on every slide, so its doubt is about the share of all selected patches
    that lie on slides where its class is impossible. A true one's is about 0.
    """
    impossible = np.array(task.impossibilities)[slide_class].mean(axis=0)[slide_class[positive]]
    return float(np.clip(1 - doubts[positive].sum() / max(impossible.sum(), 1e-6), 0, 1))
