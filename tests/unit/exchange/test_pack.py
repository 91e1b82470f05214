import numpy as np
from scenes import write_tiff

from napari_hcft import open_slide
from napari_hcft.exchange.pack import patch_pictures, write_pack


def test_200_patches_can_be_mailed_even_if_they_are_noise(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(768, 768, 3), dtype=np.uint8)
    with open_slide(write_tiff(tmp_path / "noise.tif", noise, factors=(1,), compression=None)) as slide:
        patch = patch_pictures(slide, 256, 256, 256, 256) | {"label": "tumor", "note": ""}
    write_pack(tmp_path / "pack.html", "0" * 16, "Review", [], [patch] * 200)
    assert 5e6 < (tmp_path / "pack.html").stat().st_size < 15e6
