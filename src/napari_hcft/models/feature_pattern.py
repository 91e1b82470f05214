"""Telling one encoder's features from another's of the same width, where the files do not name it.

Two encoders' features are unrelated column by column. One encoder's have a typical mean, and vary
mostly along a few axes. Features are foreign only if they follow neither more than chance would.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from napari_hcft.metrics.scores import Floats

AXES = 32
_MIN_WIDTH = 128
_MIN_CORRELATION = 0.3
_SHUFFLES = 1000
# Among a million pairs of unrelated slides, hardly one correlates by this many standard errors.
_LINK_DEVIATIONS = 5.5
_MAX_ROWS = 1024
_PATCHES_PER_SLIDE = 16


@dataclass(frozen=True)
class FeaturePattern:
    mean: Floats
    axes: Floats
    """The principal axes of some patches, as rows. All zero if they are not known, or explain little."""

    def is_foreign(self, slide_mean: Floats) -> bool:
        """Whether another encoder made the features of a slide, given their mean."""
        if len(self.mean) < _MIN_WIDTH or _unit(slide_mean) @ _unit(self.mean) >= _MIN_CORRELATION:
            return False
        if self.axes.any():
            return bool(_explained(slide_mean, self.axes) <= _chance(slide_mean, self.axes))
        # Alone, the mean is evidence only where slides do not stray far from it.
        return bool(self.mean.var() > slide_mean.var() / 2)


def principal_axes(patches: Floats) -> Floats:
    """`FeaturePattern.axes`, from patches that come slide by slide."""
    axes = np.zeros((AXES, patches.shape[1]), np.float32)
    patches = patches[:: math.ceil(len(patches) / _MAX_ROWS)]
    if patches.shape[1] < _MIN_WIDTH or len(patches) < 4 * AXES:
        return axes
    first, second = np.array_split(patches, 2)
    trial = _fit_axes(first)
    held_out = [block.mean(axis=0) for block in np.array_split(second, len(second) // _PATCHES_PER_SLIDE)]
    if np.median(_explained(np.array(held_out), trial)) > 1.5 * _chance(second.mean(axis=0), trial):
        axes[:] = _fit_axes(patches)
    return axes


def majority_pattern(means: Sequence[Floats], read: Callable[[int], Floats]) -> FeaturePattern | None:
    """The pattern of the largest group of slides that resemble each other.

    Parameters
    ----------
    means
        Each slide's mean features.
    read
        Gives a slide's features, by its place in `means`.

    Returns
    -------
    FeaturePattern or None
        None if there is nothing to tell apart: the group has every slide, or under a third of them.
    """
    from scipy.sparse.csgraph import connected_components  # Slow to import.

    if len(means) < 3 or len(means[0]) < _MIN_WIDTH:
        return None
    slides = np.arange(0, len(means), math.ceil(len(means) / _MAX_ROWS))
    directions = _unit(np.array(means)[slides])
    linked = directions @ directions.T > max(_MIN_CORRELATION, _LINK_DEVIATIONS / math.sqrt(len(means[0])))
    groups = connected_components(linked, directed=False)[1]
    members = slides[groups == np.bincount(groups).argmax()].tolist()
    if len(members) == len(means) or len(members) < max(2, len(slides) / 3):
        return None
    each = _MAX_ROWS // len(members)
    patches = np.concatenate([_spread(read(slide), each) for slide in members])
    return FeaturePattern(np.mean([means[slide] for slide in members], axis=0), principal_axes(patches))


def _spread(features: Floats, count: int) -> Floats:
    return features[:: math.ceil(len(features) / count)].copy()


def _unit(features: Floats) -> Floats:
    """Each row centred and scaled, so that the product of two is their correlation."""
    centred = features - features.mean(axis=-1, keepdims=True)
    return centred / np.linalg.norm(centred, axis=-1, keepdims=True).clip(1e-12)


def _fit_axes(patches: Floats) -> Floats:
    return np.linalg.svd(_unit(patches), full_matrices=False)[2][:AXES]


def _explained(features: Floats, axes: Floats) -> Floats:
    """The share of each row's variance that lies along the axes."""
    return np.square(_unit(features) @ axes.T).sum(axis=-1)


def _chance(features: Floats, axes: Floats) -> float:
    """The most that the axes explain of one row with its columns shuffled: a permutation test."""
    shuffled = np.random.default_rng(0).permuted(np.tile(features, (_SHUFFLES, 1)), axis=1)
    return float(_explained(shuffled, axes).max())
