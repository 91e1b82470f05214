"""As much of a cohort as self-training holds in memory: small slides whole, and blocks of large ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_hcft.mining.clusters import Features, Indices
from napari_hcft.mining.confidence import evenly, most_confident
from napari_hcft.mining.context import Layout, neighbour_matrix
from napari_hcft.mining.linear import Linear
from napari_hcft.mining.selection import NO_VERDICT, ScoredBag

_MAX_PATCHES = 200_000
# Patches come in square blocks, so that they have their neighbours.
_BLOCK_SIDE = 5
_COMPONENTS = 128
_MAX_NUMBERS_FOR_COMPONENTS = 8_000_000


@dataclass(frozen=True)
class Sample:
    features: Features
    """In principal components."""
    patch: Indices
    """Each row's number within its slide."""
    suspicion: Features
    layout: Layout
    projection: Linear
    """From a patch's features to its principal components."""


def sample_bags(bags: Sequence[ScoredBag], suspicions: Sequence[Features]) -> Sample:
    """`suspicions` ranks each slide's patches, so that those most like a lesion are sure to be taken."""
    from scipy.sparse import block_diag  # Slow to import.

    projection, budget = _principal_components(bags, suspicions), _MAX_PATCHES // len(bags)
    blocks = [_blocks(bag, suspicion, budget) for bag, suspicion in zip(bags, suspicions, strict=True)]
    patches, weights, fair = zip(*blocks, strict=True)
    taken = list(zip(bags, patches, strict=True))
    layout = Layout(
        slide=np.repeat(np.arange(len(bags)), [len(rows) for rows in patches]),
        neighbours=block_diag([neighbour_matrix(bag.positions[rows]) for bag, rows in taken], "csr"),
        weight=np.concatenate(weights),
        fair=np.concatenate(fair),
    )
    return Sample(
        features=np.concatenate([projection(bag.read_features(rows)) for bag, rows in taken]),
        patch=np.concatenate(patches),
        suspicion=np.concatenate([each[rows] for each, rows in zip(suspicions, patches, strict=True)]),
        layout=layout,
        projection=projection,
    )


def _blocks(bag: ScoredBag, suspicion: Features, budget: int) -> tuple[Indices, Features, NDArray[np.bool_]]:
    """About `budget` patches, the share of the slide that each stands for, and which are a fair sample.

    They are blocks from all over, those with the most suspect patches, and those with each kind of verdict.
    """
    if len(bag) <= budget:
        return np.arange(len(bag)), np.full(len(bag), 1 / len(bag), np.float32), np.ones(len(bag), bool)
    column, row = ((bag.positions - bag.positions.min(axis=0)) // _BLOCK_SIDE).astype(np.intp).T
    names, block = np.unique(row * (column.max() + 1) + column, return_inverse=True)
    count = max(2, budget * len(names) // (2 * len(bag)))
    highest = np.full(len(names), -np.inf)
    np.maximum.at(highest, block, suspicion)
    suspect = np.isin(block, most_confident(highest, count))
    fair = np.isin(block, evenly(np.arange(len(names)), count))
    judged = np.zeros(len(bag), bool)
    for label in np.setdiff1d(bag.verdicts, [NO_VERDICT]):
        judged |= np.isin(block, evenly(np.unique(block[bag.verdicts == label]), count))
    # Suspect patches stand for themselves, and the fair sample for all the rest.
    weight = suspect.astype(np.float32)
    weight[fair & ~suspect] = np.sum(~suspect) / max(1, int(np.sum(fair & ~suspect)))
    patches = np.flatnonzero(suspect | fair | judged)
    return patches, weight[patches] / np.float32(len(bag)), fair[patches]


def _principal_components(bags: Sequence[ScoredBag], suspicions: Sequence[Features]) -> Linear:
    """Of the standardised features. Suspect patches are included, or a rare lesion's look might be lost."""
    from sklearn.utils.extmath import randomized_svd  # Slow to import.

    width = bags[0].read_features(slice(1)).shape[1]
    count = max(2, _MAX_NUMBERS_FOR_COMPONENTS // (width * len(bags)))
    parts = []
    for bag, suspicion in zip(bags, suspicions, strict=True):
        suspects = most_confident(suspicion, count // 4)
        parts.append(bag.read_features(np.union1d(evenly(np.arange(len(bag)), count), suspects)))
    features = np.concatenate(parts)
    mean, scale = features.mean(axis=0), features.std(axis=0)
    scale += 0.1 * scale.mean() + 1e-12  # A feature that hardly varies must not be blown up.
    features -= mean
    features /= scale
    axes = randomized_svd(features, min(_COMPONENTS, *features.shape), n_iter=2, random_state=0)[2] / scale
    return Linear(axes, -axes @ mean)
