"""Softmax regression in which an example may be known only to have one of several outcomes."""

import numpy as np
from numpy.typing import NDArray

from napari_hcft.mining.clusters import Features
from napari_hcft.mining.linear import Linear

_STEPS = 25
_TOLERANCE = 1e-5
# The least logit, relative to an example's highest. Below it, float32 has only slow, denormal numbers.
_LOWEST_LOGIT = -40


def fit_softmax(
    features: Features,
    allowed: NDArray[np.bool_],
    weights: NDArray[np.floating],
    penalty: float,
    *,
    start: Linear | None = None,
    prior: Features | None = None,
) -> Linear:
    """The logit of every outcome but the first, whose own is 0.

    It maximises the probability of each example's `allowed` outcomes, in a mean weighted by `weights`. The
    `penalty` is on the squared distance of the coefficients from `prior`, or from 0. Features are centred.
    """
    from scipy.optimize import minimize  # Slow to import.

    shape = (allowed.shape[1] - 1, features.shape[1] + 1)
    weights = (weights / weights.sum()).astype(np.float32)
    allowed = np.ascontiguousarray(allowed.T)
    # Searching in these units makes the loss about equally steep in every direction.
    variance = np.einsum("ij,ij->j", features, features) / len(features)
    units = 1 / np.sqrt(np.append(0.1 * variance + penalty, 0.1))

    def unpacked(vector: np.ndarray) -> Linear:
        values = (vector.reshape(shape) * units).astype(np.float32)
        return Linear(values[:, :-1], values[:, -1])

    def loss_and_gradient(vector: np.ndarray) -> tuple[float, np.ndarray]:
        linear = unpacked(vector)
        logits = np.pad(linear.weight @ features.T + linear.bias[:, None], [(1, 0), (0, 0)])
        odds = np.exp(np.maximum(logits - logits.max(axis=0), _LOWEST_LOGIT))
        allowed_odds = odds * allowed
        total, allowed_total = odds.sum(axis=0), allowed_odds.sum(axis=0)
        errors = (odds / total - allowed_odds / allowed_total)[1:] * weights
        distance = linear.weight if prior is None else linear.weight - prior
        loss = np.sum(weights * np.log(total / allowed_total), dtype=float) + penalty / 2 * np.sum(
            distance**2
        )
        gradient = np.column_stack([errors @ features + penalty * distance, errors.sum(axis=1)])
        return loss, (gradient * units).ravel()

    first = np.zeros(shape) if start is None else np.column_stack([start.weight, start.bias]) / units
    options = {"maxiter": _STEPS, "ftol": _TOLERANCE}
    return unpacked(
        minimize(loss_and_gradient, first.ravel(), jac=True, method="L-BFGS-B", options=options).x
    )


def log_odds(logits: Features) -> Features:
    """From what `fit_softmax`'s result gives, the log-odds of each of those outcomes against all the rest."""
    if logits.shape[1] == 1:
        return logits
    padded = np.pad(logits, [(0, 0), (1, 0)])
    rivals = [
        np.logaddexp.reduce(np.delete(padded, own, axis=1), axis=1) for own in range(1, padded.shape[1])
    ]
    return logits - np.column_stack(rivals)
