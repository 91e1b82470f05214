import numpy as np
import pytest

from napari_hcft.models.feature_pattern import FeaturePattern, majority_pattern, principal_axes

WIDTH = 192


def encoded(encoder, count):
    """Slides that differ from each other more than they share a mean, as a region encoder's do."""
    rng = np.random.default_rng(encoder)
    mean, axes = rng.normal(size=WIDTH), rng.normal(size=(12, WIDTH)) * 0.8 ** np.arange(12)[:, None]
    return [
        mean
        + (1.5 * rng.normal(size=12) + 0.5 * rng.normal(size=(20, 12))) @ axes
        + rng.normal(size=(20, WIDTH))
        for _ in range(count)
    ]


def foreign(pattern, slides):
    return [bool(pattern and pattern.is_foreign(slide.mean(axis=0))) for slide in slides]


def majority(slides):
    return majority_pattern([slide.mean(axis=0) for slide in slides], slides.__getitem__)


@pytest.mark.parametrize("others", [0, 1, 40])
def test_a_cohort_loses_only_another_encoders_slides(others):
    slides = encoded(0, 100) + encoded(1, others)
    assert foreign(majority(slides), slides) == [False] * 100 + [True] * others


def test_a_model_takes_new_slides_that_are_far_from_its_mean():
    slides = encoded(0, 200)
    patches, new = np.concatenate(slides[:50]), slides[50:]
    pattern = FeaturePattern(patches.mean(axis=0), principal_axes(patches))
    assert min(np.corrcoef(slide.mean(axis=0), pattern.mean)[0, 1] for slide in new) < 0.3
    assert not any(foreign(pattern, new))
    assert all(foreign(pattern, encoded(1, 20)))


def test_features_with_no_pattern_refuse_nothing():
    slides = list(np.random.default_rng(0).normal(size=(60, 20, WIDTH)))
    patches = np.concatenate(slides[:30])
    assert majority(slides) is None
    assert not any(foreign(FeaturePattern(patches.mean(axis=0), principal_axes(patches)), slides[30:]))
