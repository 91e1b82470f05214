"""Which pseudo-labels a reviewer should look at first."""

import numpy as np

from napari_hcft.mining.clusters import Features, Indices, squared_distances
from napari_hcft.settings import Task

_NEIGHBOURS = 15
_MAX_WITNESSES = 20_000
_CHUNK = 128


def doubt(
    embedding: Features, slide_class: Indices, witnesses: Features, witness_class: Indices, task: Task
) -> Features:
    """For each patch, the share of its nearest `witnesses` that lie on slides where its slide's class cannot.

    A true lesion has few such neighbours. A patch of a normal slide is known to be normal, and gets 0.
    """
    step = -(-len(witnesses) // _MAX_WITNESSES)
    witnesses, witness_class = witnesses[::step], witness_class[::step]
    impossible = np.array(task.impossibilities)
    count = min(_NEIGHBOURS, len(witnesses))
    shares = np.empty(len(embedding), np.float32)
    for start in range(0, len(embedding), _CHUNK):
        rows = slice(start, start + _CHUNK)
        nearest = np.argpartition(squared_distances(embedding[rows], witnesses), count - 1)[:, :count]
        shares[rows] = impossible[witness_class[nearest], slide_class[rows, None]].mean(axis=1)
    return shares
