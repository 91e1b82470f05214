import numpy as np
import pytest
from PIL import Image, ImageDraw
from scenes import GLASS, PINK, scene, write_tiff

from napari_hcft import open_slide
from napari_hcft.settings import PatchSettings
from napari_hcft.slides.grid import lay_grid
from napari_hcft.slides.tissue import detect_tissue, tissue_mask

STAINS = {
    "eosin": (205, 125, 175),
    "alcian blue": (90, 185, 215),
    "light green": (110, 200, 170),
    "aniline blue": (60, 100, 190),
    "sirius red": (200, 35, 60),
    "dense dab": (70, 45, 25),
    "picric acid": (225, 225, 120),
    "silver": (120, 120, 120),
}
PENS = {
    "green": (30, 130, 110),
    "blue": (50, 100, 200),
    "navy": (25, 45, 140),
    "red": (215, 30, 50),
    "black": (25, 25, 25),
}


def oval(width=256, height=192):
    y, x = np.ogrid[:height, :width]
    return (2 * x / width - 1) ** 2 + (2 * y / height - 1) ** 2 < 0.6


def stained(where, colour, seed=0):
    """An overview of mottled tissue on glass."""
    mottle = np.random.default_rng(seed).integers(-20, 20, (*where.shape, 1))
    return np.where(where[..., None], np.add(colour, mottle), GLASS).astype(np.uint8)


def stroke(left=0, right=256, width=16):
    canvas, x = Image.new("1", (256, 192)), np.arange(left, right, 4)
    ImageDraw.Draw(canvas).line(list(zip(x, 96 + 20 * np.sin(x / 40), strict=True)), 1, width, "curve")
    return np.asarray(canvas)


def inked(picture, where, colour, *, opaque):
    ink = colour if opaque else picture * np.divide(colour, GLASS)
    return np.where(where[..., None], ink, picture).astype(np.uint8)


@pytest.mark.parametrize(
    ("colour", "is_tissue"),
    [
        (PINK, True),
        ((70, 35, 120), True),
        ((228, 222, 240), True),  # Faint haematoxylin.
        ((150, 110, 80), True),  # DAB.
        ((30, 130, 110), False),
        ((50, 100, 200), False),
        ((215, 30, 50), False),
        ((10, 10, 10), False),
        ((150, 150, 150), False),
    ],
)
def test_an_even_colour_is_tissue_only_if_it_is_a_stains(colour, is_tissue):
    picture = np.full((60, 60, 3), GLASS, np.uint8)
    picture[20:40, 20:40] = colour
    mask = tissue_mask(picture)
    assert mask[22:38, 22:38].all() == mask.any() == is_tissue
    assert not mask[:18].any()


def test_a_thin_stroke_goes_with_its_core_but_dark_tissue_does_not_go_with_a_speck():
    picture = np.full((100, 100, 3), PINK, np.uint8)
    picture[10:20], picture[40:] = (90, 56, 83), (110, 70, 105)
    picture[10:20, :20] = picture[70:74, 70:74] = (20, 10, 20)
    mask = tissue_mask(picture)
    assert not mask[10:20].any()
    assert mask[40:].mean() > 0.98


def test_a_field_that_is_all_tissue_is_kept_whole():
    assert tissue_mask(scene()[100:, 140:]).all()


@pytest.mark.parametrize("stain", STAINS)
@pytest.mark.parametrize("glass", [GLASS, (208, 200, 198), (150, 152, 160), (225, 210, 222), (255, 250, 235)])
def test_any_stain_on_any_glass_is_tissue(stain, glass):
    picture = stained(oval(), STAINS[stain]) * np.divide(glass, GLASS)
    picture += np.random.default_rng(1).normal(0, 1, picture.shape)
    assert (tissue_mask(picture.clip(0, 255).astype(np.uint8)) != oval()).mean() < 0.005


def test_dim_glass_is_not_tissue_beside_white_padding():
    picture = (stained(oval(), PINK) * np.divide((208, 196, 200), GLASS)).astype(np.uint8)
    mask = tissue_mask(np.pad(picture, ((0, 200), (0, 0), (0, 0)), constant_values=255))
    assert (mask[:192] != oval()).mean() < 0.005


@pytest.mark.parametrize("stain", ["eosin", "alcian blue", "light green"])
@pytest.mark.parametrize("pen", PENS)
@pytest.mark.parametrize("opaque", [True, False])
@pytest.mark.parametrize("ends", [(0, 256), (60, 200)], ids=["also on glass", "only on tissue"])
def test_a_stroke_is_left_out_and_the_tissue_beside_it_stays(stain, pen, opaque, ends):
    marked = stroke(*ends)
    mask = tissue_mask(inked(stained(oval(), STAINS[stain]), marked, PENS[pen], opaque=opaque))
    assert mask[marked].mean() < 0.05
    assert mask[oval() & ~marked].mean() > 0.9


@pytest.mark.parametrize("colour", [STAINS["light green"], (130, 60, 170), (240, 150, 40)])
@pytest.mark.parametrize("stain", ["eosin", "light green"])
def test_a_stroke_on_glass_is_left_out_even_in_a_stains_colour(colour, stain):
    tissue = np.pad(oval(), ((0, 192), (0, 0)))
    marked = np.pad(stroke(), ((192, 0), (0, 0)))
    mask = tissue_mask(inked(stained(tissue, STAINS[stain]), marked, colour, opaque=True))
    assert (mask != tissue).mean() < 0.005


@pytest.mark.parametrize("pen", ["green", "red", "black"])
def test_a_large_dot_on_tissue_is_not_taken_for_a_stain(pen):
    dot = np.pad(oval(128, 128), ((32, 32), (64, 64)))
    mask = tissue_mask(inked(stained(oval(), STAINS["eosin"]), dot, PENS[pen], opaque=False))
    assert not mask[dot].any()
    assert mask[oval() & ~dot].mean() > 0.9


@pytest.mark.parametrize("stain", ["eosin", "alcian blue"])
def test_a_needle_biopsy_is_not_taken_for_a_stroke(stain):
    assert tissue_mask(stained(stroke(width=40), STAINS[stain]))[stroke(width=40)].mean() > 0.98


@pytest.mark.parametrize(
    ("around", "band"),
    [(PINK, (70, 35, 120)), ((180, 60, 90), STAINS["aniline blue"]), (PINK, STAINS["alcian blue"])],
    ids=["lymphoid tissue", "trichrome", "mucosa"],
)
def test_a_band_of_another_stain_is_not_taken_for_a_stroke(around, band):
    layer = stroke(width=48) & oval()
    picture = np.where(layer[..., None], stained(layer, band, seed=1), stained(oval(), around))
    assert tissue_mask(picture)[layer].mean() > 0.98


def test_a_tinted_shadow_is_not_tissue():
    picture = stained(oval(), PINK)
    picture[:12] = np.linspace((90, 84, 80), (190, 184, 181), 12)[:, None]
    assert not tissue_mask(picture)[:12].any()


def test_blue_green_and_dim_slides_get_the_patches_of_an_ordinary_one(tmp_path):
    def patches(picture):
        slide = open_slide(write_tiff(tmp_path / "a.tif", picture.astype(np.uint8), 8, compression="jpeg"))
        return lay_grid(slide, detect_tissue(slide)[0], PatchSettings(mpp=8, size=32)).coords.tolist()

    ordinary = stained(oval(), STAINS["eosin"])
    expected = patches(ordinary)
    assert len(expected) == (oval().reshape(6, 32, 8, 32).mean(axis=(1, 3)) >= 0.25).sum()
    assert patches(ordinary * np.divide((208, 200, 198), GLASS)) == expected
    assert patches(stained(oval(), STAINS["alcian blue"])) == expected
    assert patches(stained(oval(), STAINS["light green"])) == expected
