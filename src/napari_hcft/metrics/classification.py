"""Accuracy, AUC and F1. Written in NumPy, since importing scikit-learn would double `hcft status`."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Labels = NDArray[np.integer]
Values = NDArray[np.floating]


@dataclass(frozen=True)
class SlideMetrics:
    slides: int
    accuracy: float
    auc: float | None
    """One class against the rest, averaged. None if the slides are all of one class."""
    f1: float
    """Averaged over the classes that occur or are predicted."""
    loss: float


def f1_scores(counts: np.ndarray, classes: range) -> list[float]:
    """For each of these classes that occurs, or is predicted, in a confusion matrix."""
    involved = counts.sum(axis=0) + counts.sum(axis=1)
    return [2 * counts[each, each] / involved[each] for each in classes if involved[each]]


def slide_metrics(truth: Labels, probability: Values) -> SlideMetrics:
    counts = confusion(truth, probability.argmax(axis=1), probability.shape[1])
    return SlideMetrics(
        slides=len(truth),
        accuracy=float(counts.trace() / len(truth)),
        auc=mean_auc(truth, probability, range(probability.shape[1])),
        f1=float(np.mean(f1_scores(counts, range(len(counts))))),
        loss=float(-np.log(np.maximum(probability[np.arange(len(truth)), truth], 1e-30)).mean()),
    )


def confusion(truth: Labels, predicted: Labels, class_count: int) -> Labels:
    """Rows are true classes, and columns predicted ones."""
    return np.bincount(truth * class_count + predicted, minlength=class_count**2).reshape(class_count, -1)


def auc(positive: NDArray[np.bool_], score: Values) -> float | None:
    """The chance that a positive outscores a negative, with ties counting half."""
    if positive.all() or not positive.any():
        return None
    negatives, positives = np.sort(score[~positive]), score[positive]
    beaten = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(beaten.mean() / 2 / len(negatives))


def mean_auc(truth: Labels, scores: Values, classes: Iterable[int]) -> float | None:
    """Each of `classes` against the rest, averaged over those that occur."""
    each = [value for c in classes if (value := auc(truth == c, scores[:, c])) is not None]
    return float(np.mean(each)) if each else None
