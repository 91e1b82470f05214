"""Checking a fast way of computing against the plain one, and saying so when it gives way."""

import logging

from torch import Tensor

from napari_hcft.models.gpus import first_line

HALF_PRECISION_TOLERANCE = 0.1
"""Equal to a cosine of 0.995. Sound kernels stay under half of this, and broken ones are far above it."""


class Disagreement(ArithmeticError):
    """A fast path ran, but its results are wrong."""


def check_agreement(fast: Tensor, plain: Tensor, tolerance: float) -> None:
    """Raise unless the distance between the two is within `tolerance`, as a share of the plain one's size."""
    if not fast.isfinite().all():
        raise Disagreement("its results are not all numbers")
    distance, size = (fast.float() - plain).norm().item(), plain.norm().item()
    if distance > tolerance * size:
        raise Disagreement(f"its results are {distance / max(size, 1e-30):.0%} off the plain ones")


def give_way(fast: str, instead: str, error: Exception) -> str:
    """Log that a fast path is dropped, and return the cause."""
    cause = first_line(error)
    logging.getLogger(__name__).warning("Not using %s (%s). Going on with %s.", fast, cause, instead)
    return cause
