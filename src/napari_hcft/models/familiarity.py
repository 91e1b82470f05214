"""How unlike the training patches a slide and its patches are, by their Mahalanobis distance."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from napari_hcft.metrics.scores import Floats
from napari_hcft.mining.projection import EMBEDDING_WIDTH, Projection

# The shares of held-out patches and slides that are meant to pass as familiar.
_PATCH_SHARE, _SLIDE_SHARE = 0.995, 0.99
_MIN_SPREAD = 0.02


class Familiarity(nn.Module):
    """A Gaussian with a variance for each principal axis of the features, and one for all the rest."""

    mean: Tensor
    axes: Tensor
    variances: Tensor
    """Along each axis, and last in any other direction."""
    bounds: Tensor
    """The distance beyond which a patch is unfamiliar, and a slide's median. Zero until it is fitted."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("axes", torch.zeros(width, EMBEDDING_WIDTH))
        self.register_buffer("variances", torch.ones(EMBEDDING_WIDTH + 1))
        self.register_buffer("bounds", torch.zeros(2))

    def fit(self, training: Floats, projection: Projection, validation: Iterable[Floats]) -> None:
        """From some training patches with their principal axes, and some patches of each validation slide."""
        from scipy.stats import t  # Slow to import.

        count, total = projection.axes.shape[1], training.var(axis=0).sum()
        axes = projection.axes / np.linalg.norm(projection.axes, axis=0)
        along = (training @ axes).var(axis=0)
        rest = max((total - along.sum()) / max(1, len(axes) - count), 1e-6 * total, 1e-12)
        self.mean.copy_(torch.from_numpy(projection.mean))
        self.axes[:, :count] = torch.from_numpy(axes)
        self.variances.fill_(float(rest))
        self.variances[:count] = torch.from_numpy(np.maximum(along, rest))

        distances = [self._distances(features) for features in validation]
        medians, slides = np.log([np.median(each) for each in distances]), len(distances)
        # A prediction interval, which is wider where there are few validation slides.
        reach = t.ppf(_SLIDE_SHARE, slides - 1) * np.sqrt(1 + 1 / slides)
        slide_bound = np.exp(medians.mean() + reach * max(medians.std(ddof=1), _MIN_SPREAD))
        self.bounds.copy_(torch.tensor([np.quantile(np.concatenate(distances), _PATCH_SHARE), slide_bound]))

    def forward(self, features: Floats) -> tuple[Floats, Floats] | tuple[None, None]:
        """Each patch's distance and the slide's, as multiples of their bounds."""
        if not self.bounds.any():
            return None, None
        distances, bounds = self._distances(features), self.bounds.numpy()
        return distances / bounds[0], np.median(distances, keepdims=True) / bounds[1]

    def _distances(self, features: Floats) -> Floats:
        parts = []
        for block in torch.from_numpy(features).split(4096):  # So that no copy of them all is made.
            centred = block - self.mean
            along = (centred @ self.axes).square()
            rest = (centred.square().sum(1) - along.sum(1)).clamp(min=0)
            parts.append((along / self.variances[:-1]).sum(1) + rest / self.variances[-1])
        return torch.cat(parts).clamp(min=1e-12).numpy()
