"""Sensitivity, specificity and calibration."""

from dataclasses import dataclass

import numpy as np

from napari_hcft.metrics.classification import Labels, Values
from napari_hcft.metrics.intervals import Interval, share_interval

_BINS = 5


@dataclass(frozen=True)
class Share:
    hits: int
    among: int
    interval: Interval


def share(hits: np.ndarray) -> Share | None:
    count = int(hits.sum())
    return Share(count, len(hits), share_interval(count, len(hits))) if len(hits) else None


def sensitivity_and_specificity(truth: Labels, probability: Values, label: int) -> list[Share | None]:
    """Of the likeliest class, for one class against the rest."""
    called = probability.argmax(axis=1) == label
    return [share(called[truth == label]), share(~called[truth != label])]


def calibration(has_class: np.ndarray, probability: Values) -> np.ndarray:
    """For each fifth of the scale that has slides: their mean probability, their true share, their number."""
    bins = np.minimum(probability * _BINS, _BINS - 1).astype(int)
    members = [bins == each for each in np.unique(bins)]
    return np.array([(probability[rows].mean(), has_class[rows].mean(), rows.sum()) for rows in members])


def brier_score(truth: Labels, probability: Values, labels: range) -> float:
    """The mean squared error of the probabilities, averaged over `labels`."""
    return float(np.mean([np.square(probability[:, label] - (truth == label)).mean() for label in labels]))
