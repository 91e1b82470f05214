"""A few numbers per patch that keep its neighbourhood: enough to search a million patches, or map them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_hcft.mining.clusters import Features

EMBEDDING_WIDTH = 48


@dataclass(frozen=True)
class Projection:
    """Principal components, scaled so that results are near 1 and fit in float16."""

    mean: Features
    axes: Features

    @classmethod
    def fitted(cls, sample: Features, width: int = EMBEDDING_WIDTH) -> Self:
        from sklearn.decomposition import PCA  # Slow to import, and the viewer only reads projections.

        with np.errstate(invalid="ignore"):  # Patches that are all alike have no variance to share out.
            pca = PCA(min(width, *sample.shape), svd_solver="covariance_eigh").fit(sample)
        scale = np.sqrt(max(pca.explained_variance_[0], 1e-12))
        return cls(pca.mean_.astype(np.float32), (pca.components_.T / scale).astype(np.float32))

    def __call__(self, features: Features) -> Features:
        return features @ self.axes - self.mean @ self.axes
