import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from scenes import PINK, scene, shrunk, write_svs, write_tiff
from slide_files import SCENE, difference, leave_out_tiles, whole

from napari_hcft import open_slide
from napari_hcft.slides.tiff import TiffSlide
from napari_hcft.slides.tiff.tiles import Tiles
from napari_hcft.slides.tissue import detect_tissue
from napari_hcft.slides.vendor import VendorSlide

JPEG_FORMS = {"ycbcr": {"level": 95}, "rgb": {"level": 95, "outcolorspace": "rgb"}}


@pytest.mark.parametrize("form", JPEG_FORMS)
def test_both_readers_give_openslides_pixels(form, tmp_path):
    path = write_svs(tmp_path / "a.svs", SCENE, compressionargs=JPEG_FORMS[form])
    expected = np.asarray(openslide.OpenSlide(path).read_region((200, 180), 0, (300, 300)))[..., :3]
    ours, vendor = open_slide(path), VendorSlide(path)
    assert isinstance(ours, TiffSlide)
    assert np.array_equal(ours.read_region(200, 180, 300, 300), expected)
    assert np.array_equal(vendor.read_region(200, 180, 300, 300), expected)
    assert (vendor.read_region(690, 490, 20, 20)[10:] == 255).all()


@pytest.mark.parametrize("form", JPEG_FORMS)
def test_jpeg_decoded_at_half_size_equals_the_picture_shrunk(form, tmp_path):
    slide = open_slide(write_svs(tmp_path / "a.svs", SCENE, compressionargs=JPEG_FORMS[form]))
    for corner in [(200, 180), (201, 180), (-20, 440)]:
        full = slide.read_patches(corner, 128)[0]
        assert difference(slide.read_patches(corner, 128, 64)[0], shrunk(full, 2)) < 1


def test_each_tile_is_decoded_about_once(tmp_path, monkeypatch):
    tile = imagecodecs.jpeg_encode(np.full((240, 240, 3), PINK, np.uint8))
    options = {"shape": (4560, 6000, 3), "dtype": "u1", "tile": (240, 240), "compression": "jpeg"}
    tifffile.imwrite(tmp_path / "a.tif", iter([tile] * 19 * 25), **options)
    decoded, decode = [], Tiles.decode
    monkeypatch.setattr(Tiles, "decode", lambda *args: decoded.append(args[1:]) or decode(*args))
    corners = np.random.default_rng(0).permutation(np.argwhere(np.ones((23, 17))) * 256)
    open_slide(tmp_path / "a.tif").read_patches(corners, 256)
    assert len(decoded) < 1.15 * len(set(decoded))


def test_missing_and_transparent_tiles_are_glass(tmp_path):
    tiles = iter([SCENE[-64:, -64:], None])
    tifffile.imwrite(tmp_path / "sparse.tif", tiles, shape=(64, 128, 3), dtype=np.uint8, tile=(64, 64))
    assert (open_slide(tmp_path / "sparse.tif").read_region(64, 0, 64, 64) == 255).all()
    clear = write_tiff(tmp_path / "clear.tif", np.zeros((64, 64, 4), np.uint8))
    assert (open_slide(clear).read_region(0, 0, 64, 64) == 255).all()


def test_a_tile_that_only_coarse_levels_lack_is_made_from_a_finer_one(tmp_path):
    path = write_tiff(tmp_path / "a.tif", scene(1024, 768), 2, factors=(1, 2, 4))
    intact = open_slide(path)
    expected = [whole(intact, level) for level in (1, 2)], detect_tissue(intact)[0].mask
    leave_out_tiles(path, 1, range(10, 30))
    leave_out_tiles(path, 2, [1, 5, 6, 11])
    slide = open_slide(path)
    for level, pixels in zip((1, 2), expected[0], strict=True):
        assert np.abs(whole(slide, level).astype(int) - pixels).max() <= 2
    assert np.array_equal(detect_tissue(slide)[0].mask, expected[1])
    assert not slide.damaged


@pytest.mark.parametrize("claimed", [(64, 16448), (16448, 64), (32, 64)])
@pytest.mark.parametrize("size", [64, 32])
def test_a_jpeg_tile_of_another_size_is_damaged(claimed, size, tmp_path):
    good = imagecodecs.jpeg_encode(np.full((64, 64, 3), PINK, np.uint8))
    start = good.index(b"\xff\xc0") + 5
    bad = good[:start] + np.array(claimed, ">u2").tobytes() + good[start + 4 :]
    options = {"shape": (64, 128, 3), "dtype": "u1", "tile": (64, 64), "compression": "jpeg"}
    tifffile.imwrite(tmp_path / "a.tif", iter([good, bad]), **options)
    slide = open_slide(tmp_path / "a.tif")
    intact, damaged = slide.read_patches([(0, 0), (64, 0)], 64, size)
    assert difference(intact, PINK) < 1
    assert (damaged == 255).all()
    assert len(slide.damaged) == 1


def test_a_sparse_tiff_starts_where_openslide_says(tmp_path):
    path = write_tiff(tmp_path / "a.tif", SCENE[:256, :256], factors=(1,), compression="jpeg")
    assert open_slide(path).origin == (0, 0)
    leave_out_tiles(path, 0, [index for index in range(16) if index // 4 < 1 or index % 4 < 2])
    assert open_slide(path).origin == (128, 64)
