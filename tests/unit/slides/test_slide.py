import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import write_tiff
from slide_files import SCENE

from napari_hcft import open_slide


@pytest.fixture(scope="module")
def lossless(tmp_path_factory):
    return open_slide(write_tiff(tmp_path_factory.mktemp("slide") / "a.tif", SCENE))


@given(st.lists(st.tuples(st.integers(-100, 750), st.integers(-100, 550)), max_size=8), st.integers(1, 100))
def test_patches_anywhere_equal_the_picture_with_glass_around_it(lossless, corners, span):
    padded = np.pad(SCENE, ((100, 200), (100, 200), (0, 0)), constant_values=255)
    for (x, y), patch in zip(corners, lossless.read_patches(corners, span), strict=True):
        assert np.array_equal(patch, padded[y + 100 : y + 100 + span, x + 100 : x + 100 + span])
