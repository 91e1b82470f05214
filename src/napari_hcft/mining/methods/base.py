"""What every selection method is given, and what its settings have in common."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_hcft.mining.clusters import Features
from napari_hcft.mining.selection import Bag, Rows
from napari_hcft.settings import Method, Section


class MethodSettings(Section):
    method: Method = "hcft"
    """How to choose the patches that tune the encoder: HC-FT, or a method that it was compared with."""

    def quota(self, patch_count: int, iteration: int) -> int:
        """The most patches of a slide that take its label, after `iteration` fine-tunings."""
        raise NotImplementedError


@dataclass(frozen=True)
class ScoredBag:
    """One slide's patches, with what the last full round made of them."""

    label: int
    patient: int
    """The same number for all of a patient's slides."""
    positions: NDArray[np.floating]
    """Each patch's x and y, in patch sides."""
    log_attention: Features
    """Patches by classes."""
    log_probability: Features
    """Patches by classes: the head's opinion of each patch alone."""
    patch_probability: Features | None
    """Patches by patch labels, once there is a patch classifier."""
    gate: Features | None
    """How far WSI-FT's gate lets each patch through. No other method has one."""
    read_features: Callable[[Rows], Features]

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def confidence(self) -> Features:
        """The logarithm of attention times probability, for the slide's class (Eq. 7 of the HC-FT paper)."""
        return self.log_attention[:, self.label] + self.log_probability[:, self.label]

    def ranked_by(self, confidence: NDArray[np.floating], quota: int) -> Bag:
        return Bag(self.label, confidence, quota, self.read_features)
