"""A small correction to a patch classifier, from a few new labels: what a preview learns."""

import numpy as np
from numpy.typing import NDArray

from napari_hcft.mining.clusters import Features
from napari_hcft.mining.context import sigmoid

_PENALTY = 3.0
_STEPS = 30


def fit_correction(
    embedding: Features, log_odds: Features, targets: NDArray[np.floating], weights: NDArray[np.floating]
) -> Features:
    """The coefficients, and last the intercept, to add to `log_odds`: logistic regression with an offset.

    A patch whose target is its present probability asks for no change, and so holds the correction back
    wherever patches like it are common.
    """
    from scipy.optimize import minimize  # Slow to import.

    design = np.column_stack([embedding, np.ones(len(embedding), np.float32)])

    def loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        corrected = log_odds + design @ coefficients.astype(np.float32)
        loss = weights @ (np.logaddexp(0, corrected) - targets * corrected)
        errors = (weights * (sigmoid(corrected) - targets)).astype(np.float32)
        return loss + _PENALTY / 2 * coefficients @ coefficients, errors @ design + _PENALTY * coefficients

    start, options = np.zeros(design.shape[1]), {"maxiter": _STEPS}
    return minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options).x.astype(
        np.float32
    )
