"""Choosing clean positives and hard negatives (Algorithm 2 of the HC-FT paper)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_hcft.mining.clusters import NOBODY, Clustering, Features, Indices, cluster
from napari_hcft.mining.confidence import most_confident
from napari_hcft.mining.outcomes import Reason, judge_candidate, judge_confident
from napari_hcft.settings import ClusterSettings, Task

if TYPE_CHECKING:
    from napari_hcft.mining.probe import Probe

Rows = Indices | slice
ALL = slice(None)
NO_VERDICT = -2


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
class ScoredBag:
    """One slide's patches, with what the last full round made of them."""

    label: int
    patient: int
    """The same number for all of a patient's slides."""
    positions: NDArray[np.floating]
    """Each patch's x and y, in patch sides."""
    log_attention: Features
    """Patches by classes."""
    log_probability: Features
    """Patches by classes: the head's opinion of each patch alone."""
    patch_probability: Features | None
    """Patches by patch labels, once there is a patch classifier."""
    gate: Features | None
    """How far WSI-FT's gate lets each patch through. No other method has one."""
    verdicts: NDArray[np.integer]
    """The patch label that a person gave each patch, or DROPPED, or NO_VERDICT."""
    read_features: Callable[[Rows], Features]
    verdict_weights: Features | None = None
    """For each patch, how much of a verdict on a single patch its own is worth. If None, all of it."""

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def confidence(self) -> Features:
        """The logarithm of attention times probability, for the slide's class (Eq. 7 of the HC-FT paper)."""
        return self.log_attention[:, self.label] + self.log_probability[:, self.label]

    def ranked_by(self, confidence: NDArray[np.floating], quota: int) -> Bag:
        return Bag(self.label, confidence, quota, self.read_features)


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
        cls, index: int, bag: Bag | ScoredBag, patches: Indices, features: Features, *, confident: ArrayLike
    ) -> Self:
        count = len(patches)
        return cls(
            np.full(count, index), patches, np.full(count, bag.label), np.full(count, confident), features
        )

    @classmethod
    def joined(cls, pools: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(pool, each.name) for pool in pools]) for each in fields(cls)))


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
    opinions: dict[str, Features] = field(default_factory=dict)
    """The method's own `score`, `doubt` and `expected_purity` for each patch, if it has them."""
    probe: "Probe | None" = None
    """The probe that chose the patches, if one did."""


def select_patches(bags: Sequence[Bag], task: Task, settings: ClusterSettings, seed: int) -> Selection:
    """Cluster the confident patches, mine hard negatives, cluster again, and judge each patch."""

    def clustered(pool: Pool) -> Clustering:
        return cluster(
            pool.features,
            np.where(pool.confident, pool.slide_class, NOBODY),
            class_count=len(task.classes),
            cluster_count=settings.clusters,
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
