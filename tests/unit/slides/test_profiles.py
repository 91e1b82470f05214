import numpy as np
import pytest
from PIL import Image
from scenes import scene, write_svs, write_tiff
from slide_files import difference, profile_that_swaps_red_and_blue, whole, write_dicom

from napari_hcft import open_slide
from napari_hcft.exchange.heatmaps import heatmap_picture
from napari_hcft.slides.grid import Grid
from napari_hcft.slides.tissue import detect_tissue

PICTURE, PROFILE = scene(256, 256), profile_that_swaps_red_and_blue()


def write_png(path):
    Image.fromarray(PICTURE).save(path, icc_profile=PROFILE)
    return path


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: write_svs(folder / "a.svs", PICTURE, iccprofile=PROFILE),
        lambda folder: write_dicom(folder / "a.dcm", PICTURE, series=1, profile=PROFILE),
        lambda folder: write_png(folder / "a.png"),
    ],
)
def test_reads_give_stored_values_and_people_see_them_through_the_profile(write, tmp_path):
    slide = open_slide(write(tmp_path))
    assert difference(whole(slide), PICTURE) < 1
    patches = slide.read_patches([(0, 0), (100, 100)], 64)
    assert np.abs(slide.for_display(patches).astype(int) - patches[..., ::-1]).max() <= 1


def test_thumbnails_and_heatmap_pictures_use_the_profile_and_the_mask_does_not(tmp_path):
    plain = open_slide(write_tiff(tmp_path / "a.tif", PICTURE, 8))
    profiled = open_slide(write_tiff(tmp_path / "b.tif", PICTURE, 8, iccprofile=PROFILE))
    tissue, thumbnail = detect_tissue(profiled)
    assert difference(thumbnail, PICTURE[..., ::-1]) < 1
    assert np.array_equal(tissue.mask, detect_tissue(plain)[0].mask)
    grid, clear = Grid(np.array([[0, 0]]), 64, 64, 8), np.zeros((256, 4))
    page = np.asarray(heatmap_picture(profiled, grid, np.zeros(1), clear, "title"))
    assert difference(page[:256, :256], PICTURE[..., ::-1]) < 1


def test_a_damaged_profile_shows_the_stored_values_and_says_so(tmp_path, caplog):
    slide = open_slide(write_tiff(tmp_path / "a.tif", PICTURE, iccprofile=PROFILE[:100]))
    assert np.array_equal(slide.for_display(PICTURE), PICTURE)
    assert "ICC profile cannot be used" in caplog.text
