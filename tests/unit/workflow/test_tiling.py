import pytest
import tifffile
from scenes import scene, write_tiff
from slide_files import TILED, resolution

from napari_hcft import HcftError
from napari_hcft.progress import silent
from napari_hcft.settings import PatchSettings
from napari_hcft.slides.opening import fingerprint
from napari_hcft.workflow.features.tiling import tile_slides


def tile(folder, stated, given, corrected=None):
    """The pixel size that each slide is tiled with, or why it is not."""
    for seed, (name, mpp) in enumerate(stated.items()):
        write_tiff(folder / f"{name}.tif", scene(200, 200, seed), mpp)
    corrections = {fingerprint(folder / f"{name}.tif"): mpp for name, mpp in (corrected or {}).items()}
    outcome = tile_slides(folder, PatchSettings(mpp=1, size=32), given, silent, corrections)
    failures = {name: str(error) for name, error in outcome.failures.items()}
    return {name: round(tiled.grid.slide_mpp, 3) for name, tiled in outcome.results.items()} | failures


def test_a_given_pixel_size_corrects_slides_that_all_state_one(tmp_path, caplog):
    assert tile(tmp_path, {"a": 0.25, "b": 0.26}, 1) == {"a": 1, "b": 1}
    assert "in place of the pixel size of a (0.25), b (0.26)" in caplog.text


def test_beside_slides_that_state_none_the_others_keep_their_own(tmp_path, caplog):
    assert tile(tmp_path, {"a": None, "b": 0.25, "c": 0.5}, 1) == {"a": 1, "b": 0.25, "c": 0.5}
    assert "keep their own: b (0.25), c (0.5)" in caplog.text


def test_one_pixel_size_is_not_laid_over_two_magnifications(tmp_path):
    with pytest.raises(HcftError, match=r"from 0\.25 to 0\.5.*should correct: a \(0\.25\)"):
        tile(tmp_path, {"a": 0.25, "b": 0.5}, 0.5)


@pytest.mark.parametrize("given", [None, 1])
def test_a_studys_correction_follows_the_slides_content(given, tmp_path):
    assert tile(tmp_path, {"a": 0.25, "b": 1}, given, corrected={"a": 1}) == {"a": 1, "b": 1}


def test_oblong_pixels_are_refused_whatever_is_given_for_the_batch(tmp_path):
    tifffile.imwrite(tmp_path / "oblong.tif", scene(200, 200), **TILED | resolution(0.25, 0.5))
    tiled = tile(tmp_path, {"a": None}, 0.5)
    assert tiled["a"] == 0.5
    assert "oblong.tif: its pixels are not square (0.25 x 0.5 µm)" in tiled["oblong"]
