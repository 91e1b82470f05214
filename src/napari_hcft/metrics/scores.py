"""What a model says of one slide, in the one shape that every head shares."""

from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


class Heatmap(StrEnum):
    PROBABILITY = "probability"
    ATTENTION = "attention"
    PATCH_CLASSIFIER = "patch-classifier"
    IN_CONTEXT = "in-context"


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
    in_context: NDArray[np.floating] | None = None
    """Patches by classes: probabilities given each patch's neighbours and slide. It takes a readout."""
    head_probability: Floats | None = None
    """The head's own call, where `slide_probability` draws on `in_context` too."""
    unfamiliarity: Floats | None = None
    """One per patch. Over 1, a patch is unlike nearly all that the model learnt from."""
    slide_unfamiliarity: Floats | None = None
    """The same for the slide, as an array of one. Models from before 0.4.0 have neither."""

    @property
    def is_unfamiliar(self) -> bool | None:
        return None if self.slide_unfamiliarity is None else bool(self.slide_unfamiliarity[0] > 1)

    @property
    def predicted(self) -> int:
        return int(self.slide_probability.argmax())

    @property
    def heatmaps(self) -> list[Heatmap]:
        """Those that it has, the default first."""
        learnt = {Heatmap.IN_CONTEXT: self.in_context, Heatmap.PATCH_CLASSIFIER: self.patch_classifier}
        present = [kind for kind, values in learnt.items() if values is not None]
        return [*present, Heatmap.PROBABILITY, Heatmap.ATTENTION]

    @property
    def of_head(self) -> "Scores":
        """Without what the patch classifier and the readout say."""
        call = self.slide_probability if self.head_probability is None else self.head_probability
        return replace(
            self, slide_probability=call, patch_classifier=None, in_context=None, head_probability=None
        )

    def with_readout(self, in_context: NDArray[np.floating], call: Floats) -> "Scores":
        """With a map in context, and a call that takes the place of the head's."""
        return replace(
            self, in_context=in_context, slide_probability=call, head_probability=self.slide_probability
        )

    def confidence(self, slide_class: int) -> Floats:
        """The logarithm of attention times probability (Eq. 7 of the HC-FT paper)."""
        return self.log_attention[:, slide_class] + self.log_probability[:, slide_class]

    def heatmap(self, shown_class: int, kind: Heatmap | str | None = None) -> NDArray[np.floating]:
        """One value from 0 to 1 per patch.

        Parameters
        ----------
        shown_class : int
            The number of a slide class.
        kind : {"in-context", "patch-classifier", "probability", "attention"}, optional
            By default, the first of these that the model has. The first three are probabilities, whose
            threshold is 0.5. Attention is relative to the slide's most attended patch.

        Returns
        -------
        numpy.ndarray
            In the order of the slide's grid.
        """
        kind = Heatmap(kind or self.heatmaps[0])
        if kind == Heatmap.ATTENTION:
            return np.exp(self.log_attention[:, shown_class] - self.log_attention[:, shown_class].max())
        if kind == Heatmap.PROBABILITY:
            return np.exp(self.log_probability[:, shown_class], dtype=float)
        if kind == Heatmap.IN_CONTEXT:
            if self.in_context is None:
                raise ValueError("This model has no such map: it comes with round 1 of the default recipe.")
            return self.in_context[:, shown_class]
        if self.patch_classifier is None:
            raise ValueError("This model has no patch classifier: they come with round 1.")
        return self.patch_classifier[:, shown_class]
