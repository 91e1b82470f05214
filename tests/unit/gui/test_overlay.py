from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_hcft.gui.overlay import UNSCORED, ClassMap, Style, draw_overlay
from napari_hcft.slides.grid import Grid

SPAN = 100
RED, BLUE = (1, 0, 0), (0, 0, 1)


def drawn(style, *maps, size=(500, 500), threshold=0.0):
    """Each map is a colour, and a table of values with NaN where there is no patch."""
    scored = ~np.isnan(maps[0][1])
    grid = Grid(np.argwhere(scored)[:, ::-1] * SPAN, SPAN, SPAN, 1)
    classes = [
        ClassMap(
            str(colour), str(colour), values[scored], "#FF0000", np.linspace((*colour, 0), (*colour, 1), 256)
        )
        for colour, values in maps
    ]
    slide = SimpleNamespace(width=size[0], height=size[1], origin=(0, 0))
    return draw_overlay(slide, grid, classes, "", style, threshold)


def colour_at(overlay, x, y):
    return tuple(overlay.pixels[int(y / overlay.pixel), int(x / overlay.pixel)].tolist())


@pytest.mark.parametrize("style", Style)
@given(st.integers(401, 500), st.integers(401, 500))
def test_the_map_ends_at_the_slides_edges(style, width, height):
    overlay = drawn(style, (RED, np.ones((5, 5))), size=(width, height), threshold=0.5)
    short_by = np.subtract((height, width), np.multiply(overlay.pixels.shape[:2], overlay.pixel))
    assert ((short_by >= 0) & (short_by < SPAN / 10)).all()
    if style == Style.OUTLINE:
        (lesion,) = overlay.saveable.shapes()
        assert lesion.geometry.bounds == pytest.approx((0, 0, width, height), abs=SPAN / 10)


def test_smoothing_keeps_a_lesion_of_one_patch_and_tells_negative_from_unscored():
    values = np.zeros((5, 5))
    values[1, 1], values[3:, 3:], values[4, 4] = 1, np.nan, 1
    overlay = drawn(Style.SMOOTH, (RED, values))
    assert colour_at(overlay, 150, 150)[3] > 245
    assert colour_at(overlay, 450, 450)[3] > 200  # A patch of tissue all by itself.
    assert 90 < colour_at(overlay, 200, 150)[3] < 160
    assert colour_at(overlay, 450, 50)[3] == 0
    assert colour_at(overlay, 350, 350) == UNSCORED


def test_each_place_takes_its_highest_class_and_the_threshold_hides_the_rest():
    red, blue = np.tile([0.9, 0.9, 0.3, 0.1, 0.1], (5, 1)), np.tile([0.1, 0.1, 0.2, 0.8, 0.8], (5, 1))
    overlay = drawn(Style.PATCHES, (RED, red), (BLUE, blue), threshold=0.5)
    assert colour_at(overlay, 50, 50)[:3] == (255, 0, 0)
    assert colour_at(overlay, 450, 50)[:3] == (0, 0, 255)
    assert colour_at(overlay, 250, 50)[3] == 0
    assert overlay.values_at(250, 50) == pytest.approx([0.3, 0.2])
    assert np.isnan(overlay.values_at(-1, 50)).all()
    assert len(list(overlay.saveable.shapes())) == 20


def test_an_outline_has_its_lesions_area_and_holes():
    values = np.zeros((7, 7))
    values[1:6, 1:6], values[3, 3] = 1, 0
    (lesion,) = drawn(Style.OUTLINE, (RED, values), size=(700, 700), threshold=0.5).saveable.shapes()
    assert lesion.geometry.area == pytest.approx(24 * SPAN**2, rel=0.03)
    assert len(lesion.geometry.interiors) == 1
    assert drawn(Style.OUTLINE, (RED, np.zeros((5, 5))), threshold=0.5).contours is None
