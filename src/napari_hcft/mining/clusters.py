"""Clustering patches, and giving each cluster to a class (Algorithm 1 of the HC-FT paper)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Features = NDArray[np.float32]
Indices = NDArray[np.intp]

NOBODY = -1
_RESTARTS = 10


@dataclass(frozen=True)
class Clustering:
    centres: Features
    votes: Indices
    """For each cluster, how many of its confident patches come from slides of each class."""
    owners: Indices
    """Each cluster's class, or NOBODY."""

    def nearest(self, features: Features, *, owned_only: bool = False) -> tuple[Indices, Features]:
        """Each patch's nearest cluster, and its squared distance from that centre."""
        distances = squared_distances(features, self.centres)
        if owned_only:
            distances[:, self.owners == NOBODY] = np.inf
        return distances.argmin(axis=1), distances.min(axis=1)

    def distances(self, features: Features, clusters: Indices) -> Features:
        """From each patch to the centre of the cluster given for it."""
        squared = squared_distances(features, self.centres)[np.arange(len(features)), clusters]
        return np.sqrt(squared.clip(min=0))


def squared_distances(points: Features, others: Features) -> Features:
    lengths = np.einsum("ij,ij->i", points, points)
    return lengths[:, None] - 2 * points @ others.T + np.einsum("ij,ij->i", others, others)


def cluster(
    features: Features,
    voters: Indices,
    *,
    class_count: int,
    cluster_count: int,
    owner_share: float,
    seed: int,
) -> Clustering:
    """k-means on all the patches. `voters` holds each one's class, or NOBODY if it has no vote.

    A `cluster_count` of 0 gives the paper's.
    """
    from sklearn.cluster import KMeans  # Slow to import, and the viewer only reads clusterings.
    from threadpoolctl import threadpool_limits

    cluster_count = cluster_count or (5 if class_count == 2 else max(10, 2 * class_count))
    distinct = len({hash(row.tobytes()) for row in features})
    # With more than two threads, k-means sums in an order that varies from run to run.
    with threadpool_limits(2, "openmp"):
        means = KMeans(min(cluster_count, distinct), n_init=_RESTARTS, random_state=seed).fit(features)
    centres = means.cluster_centers_.astype(np.float32)
    members = squared_distances(features, centres).argmin(axis=1)
    votes = np.zeros((len(centres), class_count), np.intp)
    np.add.at(votes, (members[voters != NOBODY], voters[voters != NOBODY]), 1)
    return Clustering(centres, votes, elect_owners(votes, owner_share))


def elect_owners(votes: Indices, owner_share: float) -> Indices:
    """A class owns the clusters where it has a majority; one with none takes its best that can be spared."""
    shares = votes / np.maximum(votes.sum(axis=1, keepdims=True), 1)
    owners = np.where(shares.max(axis=1) > owner_share, shares.argmax(axis=1), NOBODY)
    for claimant in reversed(range(votes.shape[1])):
        if claimant not in owners:
            spare = [owner == NOBODY or (owners == owner).sum() > 1 for owner in owners]
            claims = shares[:, claimant] * spare
            if claims.max() > 0:
                owners[claims.argmax()] = claimant
    return owners
