"""Bootstrap intervals that resample patients, since one patient's slides are not independent."""

from collections.abc import Sequence

import numpy as np

from napari_hcft.metrics.classification import Labels, Values, slide_metrics

Interval = tuple[float, float]

METRICS = ("accuracy", "auc", "f1")
_RESAMPLES = 1000


def intervals(
    truth: Labels, probability: Values, patients: Sequence[int | str], baseline: Values | None = None
) -> dict[str, Interval]:
    """95% intervals for each metric or, given a `baseline` on the same slides, for its gain over that."""
    _, patient_of = np.unique(patients, return_inverse=True)
    count, rng = patient_of.max() + 1, np.random.default_rng(0)
    samples = []
    for _ in range(_RESAMPLES):
        times_drawn = np.bincount(rng.integers(count, size=count), minlength=count)
        rows = np.repeat(np.arange(len(truth)), times_drawn[patient_of])
        figures = _figures(truth[rows], probability[rows])
        samples.append(figures if baseline is None else figures - _figures(truth[rows], baseline[rows]))
    # A resample of one class has no AUC.
    defined = {
        name: values[~np.isnan(values)] for name, values in zip(METRICS, np.transpose(samples), strict=True)
    }
    return {
        name: (float(np.percentile(v, 2.5)), float(np.percentile(v, 97.5)))
        for name, v in defined.items()
        if len(v)
    }


def share_interval(count: int, total: int) -> Interval:
    """The exact (Clopper-Pearson) 95% interval for a share, of things that were drawn one by one."""
    from scipy.stats import binomtest  # Slow to import.

    low, high = binomtest(count, total).proportion_ci(method="exact")
    return float(low), float(high)


def _figures(truth: Labels, probability: Values) -> np.ndarray:
    metrics = slide_metrics(truth, probability)
    return np.array([getattr(metrics, name) for name in METRICS], float)
