"""Choosing clean positives and hard negatives (Algorithm 2 of the HC-FT paper)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_hcft.mining.clusters import NOBODY, Clustering, Features, Indices, cluster
from napari_hcft.mining.confidence import evenly, most_confident
from napari_hcft.mining.outcomes import DROPPED, Reason, judge_candidate, judge_confident
from napari_hcft.settings import ClusterSettings, Task

Rows = Indices | slice
ALL = slice(None)


@dataclass(frozen=True)
class Bag:
    """One slide's patches."""

    label: int
    confidence: NDArray[np.floating]
    """Ranks the patches. In the paper, log attention plus log probability, for the slide's own class."""
    quota: int
    """K_t: how many patches take the slide's label, and the most that may be mined from it."""
    read_features: Callable[[Rows], Features]


@dataclass(frozen=True)
class Pool:
    """Patches taken from bags, one row each."""

    bag: Indices
    patch: Indices
    slide_class: Indices
    confident: NDArray[np.bool_]
    """True for the paper's T_h, and false for mined candidates."""
    features: Features

    @classmethod
    def taken(
        cls, index: int, bag: Bag, patches: Indices, features: Features, *, confident: ArrayLike
    ) -> Self:
        count = len(patches)
        return cls(
            np.full(count, index), patches, np.full(count, bag.label), np.full(count, confident), features
        )

    @classmethod
    def joined(cls, pools: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(pool, field.name) for pool in pools]) for field in fields(cls)))


@dataclass(frozen=True)
class Selection:
    """Every patch that was considered, with its clusters, its patch label (or DROPPED) and the reason."""

    pool: Pool
    first: Clustering
    second: Clustering
    first_cluster: Indices
    second_cluster: Indices
    label: Indices
    reason: Indices
    qvalue: Features | None = None
    """If the method tests its positives: the false discovery rate at which each patch would be kept."""


def select_patches(bags: Sequence[Bag], task: Task, settings: ClusterSettings, seed: int) -> Selection:
    """Cluster the confident patches, mine hard negatives, cluster again, and judge each patch."""

    def clustered(pool: Pool) -> Clustering:
        classes = len(task.classes)
        return cluster(
            pool.features,
            np.where(pool.confident, pool.slide_class, NOBODY),
            class_count=classes,
            cluster_count=settings.clusters or (5 if classes == 2 else max(10, 2 * classes)),
            owner_share=settings.owner_share,
            seed=seed,
        )

    confident = confident_pool(bags)
    first = clustered(confident)
    pool = _with_candidates(confident, bags, first, task, settings)
    return _judged(pool, first, clustered(pool), task, settings)


def select_held_out(
    bags: Sequence[Bag], trained: Selection, task: Task, settings: ClusterSettings
) -> Selection:
    """Label validation slides' patches by the training slides' clusters, which they do not move."""
    pool = _with_candidates(confident_pool(bags), bags, trained.first, task, settings)
    return _judged(pool, trained.first, trained.second, task, settings)


def with_ordinary(selection: Selection, bags: Sequence[Bag]) -> Selection:
    """Add K_t patches from all over each normal slide, and keep all that was dropped there: it is normal."""
    pool, pools = selection.pool, [selection.pool]
    for index, bag in enumerate(bags):
        if bag.label == 0:
            patches = evenly(
                np.setdiff1d(np.arange(len(bag.confidence)), pool.patch[pool.bag == index]), bag.quota
            )
            pools.append(Pool.taken(index, bag, patches, bag.read_features(patches), confident=False))
    joined = Pool.joined(pools)
    added = joined.features[len(pool.bag) :]
    label, reason = (
        np.pad(old, (0, len(added)), constant_values=DROPPED) for old in (selection.label, selection.reason)
    )
    ordinary = (joined.slide_class == 0) & (label == DROPPED)
    return Selection(
        joined,
        selection.first,
        selection.second,
        np.r_[selection.first_cluster, selection.first.nearest(added)[0]],
        np.r_[selection.second_cluster, selection.second.nearest(added)[0]],
        np.where(ordinary, 0, label),
        np.where(ordinary, Reason.ORDINARY, reason),
    )


def unclustered(pool: Pool, task: Task) -> Selection:
    """Confident patches take their slide's label, and the rest are normal, or background.

    It serves the methods that do not cluster, for which each label stands as one cluster.
    """
    classes = len(task.classes)
    label: Indices = np.where(pool.confident, pool.slide_class, 0 if task.has_normal else classes)
    groups = np.arange(classes + task.background)
    centres = np.stack([pool.features[label == g].sum(axis=0) / max(1, (label == g).sum()) for g in groups])
    votes = np.stack([np.bincount(pool.slide_class[label == g], minlength=classes) for g in groups])
    by_label = Clustering(centres.astype(np.float32), votes, np.where(groups < classes, groups, NOBODY))
    reason = np.where(pool.confident, Reason.UNCLEANED, Reason.LEAST_CONFIDENT)
    return Selection(pool, by_label, by_label, label, label, label, reason)


def confident_pool(bags: Sequence[Bag]) -> Pool:
    """Each slide's best patches: the paper's T_h."""
    pools = []
    for index, bag in enumerate(bags):
        patches = most_confident(bag.confidence, bag.quota)
        pools.append(Pool.taken(index, bag, patches, bag.read_features(patches), confident=True))
    return Pool.joined(pools)


def _with_candidates(
    confident: Pool, bags: Sequence[Bag], first: Clustering, task: Task, settings: ClusterSettings
) -> Pool:
    """Add each slide's patches that lie nearest to the centre of a class that it cannot hold."""
    pools = [confident]
    for index, bag in enumerate(bags if settings.mining else ()):
        impossible = np.array(
            [owner != NOBODY and task.impossible(bag.label, owner) for owner in first.owners]
        )
        if impossible.any():
            features = bag.read_features(ALL)
            nearest, distance = first.nearest(features, owned_only=True)
            suspect = impossible[nearest]
            suspect[most_confident(bag.confidence, bag.quota)] = False
            suspects = np.flatnonzero(suspect)
            patches = suspects[most_confident(-distance[suspects], bag.quota)]
            pools.append(Pool.taken(index, bag, patches, features[patches], confident=False))
    return Pool.joined(pools)


def _judged(
    pool: Pool, first: Clustering, second: Clustering, task: Task, settings: ClusterSettings
) -> Selection:
    first_cluster = np.where(
        pool.confident, first.nearest(pool.features)[0], first.nearest(pool.features, owned_only=True)[0]
    )
    second_cluster, _ = second.nearest(pool.features)
    owning = set(second.owners.tolist())
    outcomes = [
        judge_confident(slide_class, owner, slide_class in owning, task, settings)
        if confident
        else judge_candidate(slide_class, owner, resembled, task, settings)
        for slide_class, confident, resembled, owner in zip(
            pool.slide_class,
            pool.confident,
            first.owners[first_cluster],
            second.owners[second_cluster],
            strict=True,
        )
    ]
    label, reason = np.array(outcomes, np.intp).T
    return Selection(pool, first, second, first_cluster, second_cluster, label, reason)
