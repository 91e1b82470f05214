"""What a model says of one slide, in the one shape that every head shares."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


class Heatmap(StrEnum):
    PROBABILITY = "probability"
    ATTENTION = "attention"
    PATCH_CLASSIFIER = "patch-classifier"


@dataclass(frozen=True)
class Scores:
    slide_probability: Floats
    """One per class."""
    log_attention: Floats
    """Patches by classes. Each class's attention sums to 1."""
    log_probability: Floats
    """Patches by classes: the slide classifier's opinion of each patch alone."""
    patch_classifier: Floats | None = None
    """Patches by patch labels, as probabilities. Round 0 has no patch classifier."""

    @property
    def predicted(self) -> int:
        return int(self.slide_probability.argmax())

    @property
    def heatmaps(self) -> list[Heatmap]:
        """Those that it has, the default first."""
        return [Heatmap.PATCH_CLASSIFIER] * (self.patch_classifier is not None) + [
            Heatmap.PROBABILITY,
            Heatmap.ATTENTION,
        ]

    def confidence(self, slide_class: int) -> Floats:
        """The logarithm of attention times probability (Eq. 7 of the HC-FT paper)."""
        return self.log_attention[:, slide_class] + self.log_probability[:, slide_class]

    def heatmap(self, shown_class: int, kind: Heatmap | str | None = None) -> NDArray[np.floating]:
        """One value from 0 to 1 per patch. Attention is relative to the slide's most attended patch."""
        kind = Heatmap(kind or self.heatmaps[0])
        if kind == Heatmap.ATTENTION:
            return np.exp(self.log_attention[:, shown_class] - self.log_attention[:, shown_class].max())
        if kind == Heatmap.PROBABILITY:
            return np.exp(self.log_probability[:, shown_class], dtype=float)
        if self.patch_classifier is None:
            raise ValueError("This model has no patch classifier: they come with round 1.")
        return self.patch_classifier[:, shown_class]
