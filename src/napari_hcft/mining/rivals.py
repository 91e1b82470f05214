"""The selections that HC-FT is compared with. They do not cluster, so each label stands as one cluster."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from napari_hcft.mining.clusters import NOBODY, Clustering, Indices
from napari_hcft.mining.confidence import most_confident
from napari_hcft.mining.outcomes import Reason
from napari_hcft.mining.selection import Bag, Pool, Selection
from napari_hcft.settings import Task


def bcl_confidence(
    log_attention: NDArray[np.floating], probability: NDArray[np.floating] | None, task: Task
) -> NDArray[np.floating]:
    """Attention alone at first; later, attention times the patch classifier's probability."""
    attention = np.exp(log_attention.astype(float))
    if probability is None:
        return attention
    if len(task.classes) == 2 and task.has_normal:
        attention = (attention - attention.min()) / max(np.ptp(attention), 1e-30)
    return attention * probability


def select_extremes(bags: Sequence[Bag], task: Task, *, with_bottom: bool) -> Selection:
    """Each slide's best patches take its label. For BCL, as many of its worst are normal, or background."""
    pools = []
    for index, bag in enumerate(bags):
        ranking = most_confident(bag.confidence, len(bag.confidence))
        count = min(bag.quota, len(ranking) // 2) if with_bottom else bag.quota
        for patches, confident in ((ranking[:count], True), (ranking[::-1][: count * with_bottom], False)):
            pools.append(Pool.taken(index, bag, patches, bag.read_features(patches), confident=confident))
    pool, classes = Pool.joined(pools), len(task.classes)
    label: Indices = np.where(pool.confident, pool.slide_class, 0 if task.has_normal else classes)
    groups = np.arange(classes + task.background)
    centres = np.stack([pool.features[label == g].sum(axis=0) / max(1, (label == g).sum()) for g in groups])
    votes = np.stack([np.bincount(pool.slide_class[label == g], minlength=classes) for g in groups])
    by_label = Clustering(centres.astype(np.float32), votes, np.where(groups < classes, groups, NOBODY))
    reason = np.where(pool.confident, Reason.UNCLEANED, Reason.LEAST_CONFIDENT)
    return Selection(pool, by_label, by_label, label, label, label, reason)
