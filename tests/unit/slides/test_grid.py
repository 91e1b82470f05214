import numpy as np
import pytest
from scenes import GLASS, scene, shrunk, write_tiff

from napari_hcft import HcftError, open_slide
from napari_hcft.settings import PatchSettings
from napari_hcft.slides.grid import lay_grid
from napari_hcft.slides.tissue import detect_tissue


def grid_of(path, **settings):
    slide = open_slide(path)
    return slide, lay_grid(slide, detect_tissue(slide)[0], PatchSettings(**settings))


def test_20x_and_40x_give_the_same_patches(tmp_path):
    fine = scene(1280, 1280)
    at_40x, grid_40x = grid_of(write_tiff(tmp_path / "a.tif", fine, 0.2527), size=64)
    at_20x, grid_20x = grid_of(write_tiff(tmp_path / "b.tif", shrunk(fine, 2), 0.499), size=64)
    assert (grid_40x.span, grid_20x.span, len(grid_20x)) == (128, 64, 64)
    assert np.array_equal(grid_40x.coords, 2 * grid_20x.coords)
    assert grid_20x.coords[:2].tolist() == [[128, 128], [192, 128]]
    difference = at_40x.read_patches(grid_40x.coords, 128, 64).astype(int) - at_20x.read_patches(
        grid_20x.coords, 64
    )
    assert np.abs(difference).max() <= 1


def test_an_unusual_pixel_size_is_resampled(tmp_path):
    _, grid = grid_of(write_tiff(tmp_path / "a.tif", scene(), 0.4), size=64)
    assert (grid.span, grid.patch_mpp) == (80, pytest.approx(0.5))


@pytest.mark.parametrize(
    ("pixels", "mpp", "cause"),
    [
        (np.full((300, 300, 3), GLASS, np.uint8), 0.5, "no tissue"),
        (scene() // 8 * np.uint8([1, 0, 0]), 0.5, "fluorescence"),
        (scene(), None, "--slide-mpp"),
        (scene(), 4, "too coarse"),
    ],
)
def test_a_slide_that_cannot_be_tiled_says_why(pixels, mpp, cause, tmp_path):
    with pytest.raises(HcftError, match=cause):
        grid_of(write_tiff(tmp_path / "a.tif", pixels, mpp))
