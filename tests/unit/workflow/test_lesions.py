import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis.extra.numpy import arrays

from napari_hcft import Grid, ScoredSlide, Scores, find_lesions
from napari_hcft.settings import Task

BINARY = Task(classes=("normal", "tumor"))


def scored(probability, offset=0):
    """Patches of 100 pixels at 10 µm, so of 1 mm. NaN is glass."""
    rows, columns = np.nonzero(~np.isnan(probability))
    both = np.c_[1 - probability[rows, columns], probability[rows, columns]]
    grid = Grid(np.c_[columns, rows] * 100 + offset, 100, 100, 10.0)
    return ScoredSlide(grid, Scores(np.array([0.5, 0.5]), both, both, both))


@pytest.mark.parametrize("offset", [0, 25])
def test_lesions_are_measured_in_millimetres_and_come_largest_first(offset):
    probability = np.full((6, 8), 0.1)
    probability[0, 7], probability[2:5, 1:5], probability[3, 2] = 0.6, 0.9, 0.5
    probability[5] = np.nan
    large, small = find_lesions(scored(probability, offset), BINARY)
    assert (large.label, large.area_mm2, large.longest_mm) == ("tumor", pytest.approx(11), pytest.approx(5))
    assert (large.confidence, large.tissue_share) == pytest.approx((0.9, 11 / 40))
    assert large.outline.bounds == tuple(edge + offset for edge in (100, 200, 500, 500))
    assert (small.area_mm2, small.longest_mm, small.confidence) == pytest.approx((1, 2**0.5, 0.6))


def test_patches_that_meet_at_a_corner_are_one_lesion():
    (lesion,) = find_lesions(scored(np.eye(3)), BINARY)
    assert lesion.longest_mm == pytest.approx(18**0.5)


@given(arrays(bool, (7, 9)))
def test_valid_outlines_hold_exactly_the_patches_over_the_threshold(marked):
    slide = scored(marked.astype(float))
    outlines = [lesion.outline for lesion in find_lesions(slide, BINARY)]
    assert shapely.is_valid(outlines).all()
    inside = shapely.contains_xy(shapely.union_all(outlines), *(slide.grid.coords + 50).T)
    assert inside.tolist() == marked.ravel().tolist()
