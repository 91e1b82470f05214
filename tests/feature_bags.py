"""Slides as features whose truth is known."""

import numpy as np

from napari_hcft.mining.selection import NO_VERDICT, ScoredBag
from napari_hcft.settings import Task

BINARY = Task(classes=("normal", "tumor"))
TASKS = [
    BINARY,
    Task(classes=("a", "b", "c")),
    Task(classes=("a", "b"), kind="subtypes"),
    Task(classes=("n", "a", "b"), kind="subtypes", normal="n"),
]


def cohort(task=BINARY, *, signal=3.0, stain=0.0, slides=24, side=14, sizes=(4, 45), shuffled=False, seed=0):
    """Bags with one round lesion each, and which of their patches it covers.

    A slide's `stain` moves all its patches alike. The head's confidence is a weak hint.
    """
    rng, bags, lesions = np.random.default_rng(seed), [], []
    positions = np.argwhere(np.ones((side, side))).astype(float)
    for index in range(slides):
        label, count = index % len(task.classes), len(positions)
        size = sizes[index // len(task.classes) % len(sizes)] if label in task.lesions else 0
        lesion = np.zeros(count, bool)
        lesion[np.argsort(np.linalg.norm(positions - rng.uniform(2, side - 3, 2), axis=1))[:size]] = True
        features = (rng.standard_normal((count, 12)) + stain * rng.standard_normal(12)).astype(np.float32)
        features[lesion, label] += signal
        opinion = rng.standard_normal((count, len(task.classes))) + 0.4 * signal * lesion[:, None]
        places = rng.permutation(positions) if shuffled else positions
        verdicts = np.full(count, NO_VERDICT)
        bags.append(
            ScoredBag(label, index, places, opinion, opinion, None, None, verdicts, features.__getitem__)
        )
        lesions.append(lesion)
    return bags, lesions
