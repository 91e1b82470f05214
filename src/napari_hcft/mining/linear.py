"""A linear classifier on stored features. It is convex, so it has no seed and takes about a second."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from napari_hcft.mining.clusters import Features, Indices

# Not weakened by more patches: a slide's patches are far from independent.
_PENALTY = 0.03
_STEPS = 60
NEVER = -30.0
"""The logit of a label that is never given."""


@dataclass(frozen=True)
class Linear:
    weight: Features
    """Labels by features."""
    bias: Features

    def __call__(self, features: Features) -> Features:
        return features @ self.weight.T + self.bias

    def after(self, first: "Linear") -> "Linear":
        """The one map that does `first`, and then this."""
        return Linear((self.weight @ first.weight).astype(np.float32), self(first.bias).astype(np.float32))

    @staticmethod
    def mean(linears: Sequence["Linear"]) -> "Linear":
        weights, biases = [each.weight for each in linears], [each.bias for each in linears]
        return Linear(np.mean(weights, axis=0), np.mean(biases, axis=0))


def fit_linear(
    features: Features, labels: Indices, label_count: int, emphasis: Features | None = None
) -> Linear:
    """Logits for `label_count` labels. At least two must occur; those that do not are never given."""
    from sklearn.exceptions import ConvergenceWarning  # Slow to import.
    from sklearn.linear_model import LogisticRegression

    mean = features.mean(axis=0)
    standard = features - mean
    scale = np.sqrt(np.einsum("ij,ij->j", standard, standard) / len(standard))
    scale += 0.1 * scale.mean() + 1e-12  # A feature that hardly varies must not be blown up.
    standard /= scale
    # The penalty is set through the patches' weights, since scikit-learn 1.10 renames its own setting.
    model = LogisticRegression(max_iter=_STEPS)
    weights = (np.ones(len(features), np.float32) if emphasis is None else emphasis) / (
        _PENALTY * len(features)
    )
    # NumPy and SciPy each have BLAS threads, which would take turns spinning on the other's cores.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), threadpool_limits(1, "blas"):
        model.fit(standard, labels, sample_weight=weights)
    weight, bias = np.zeros((label_count, len(mean)), np.float32), np.full(label_count, NEVER, np.float32)
    bias[model.classes_] = 0
    fitted = model.classes_[-len(model.coef_) :]  # Of two labels, the first is the baseline.
    weight[fitted] = model.coef_ / scale
    bias[fitted] = model.intercept_ - weight[fitted] @ mean
    return Linear(weight, bias)
