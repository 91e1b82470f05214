import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image
from scenes import scene, shrunk
from slide_files import OME_MPP, SCENE, as_ycbcr, difference, resolution, whole, write_like_libvips, write_ome

from napari_hcft import HcftError, open_slide

SMALL = scene(200, 144)
CONTAINERS = {
    "tiles": {"tile": (64, 64), "metadata": None} | resolution(0.5),
    "strips": {"rowsperstrip": 32, "metadata": None} | resolution(0.5),
    "planes": {"tile": (64, 64), "planarconfig": "separate", "metadata": None} | resolution(0.5),
    "ome": {"tile": (64, 64), "ome": True, "metadata": OME_MPP},
    "svs": {"tile": (64, 64), "metadata": None, "description": "Aperio Image Library\n|MPP = 0.5"},
}
COMPRESSIONS = [None, "lzw", "zlib", "zstd", "packbits", "png", "webp", "jpeg", 33003, 33004, 33005, 34712]
SAMPLES = {
    "rgb": SMALL,
    "ycbcr": as_ycbcr(SMALL),
    "minisblack": SMALL,
}


def can_be_written(container, bits, compression):
    if compression in ("webp", "jpeg") and bits > 8:
        return False
    if compression == "webp" and container == "planes":
        return False
    # Aperio's 33003 means 8-bit YCbCr, which is what the scanners write, and is tested on its own.
    return not (container == "svs" and compression == 33003)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("photometric", SAMPLES)
@pytest.mark.parametrize("bits", [8, 12, 16])
def test_every_compression_gives_the_picture_and_its_scale(container, photometric, bits, tmp_path):
    samples = SAMPLES[photometric]
    if bits > 8:
        samples = samples.astype(np.uint16) << (bits - 8)
    options = {"planarconfig": "contig", "photometric": photometric} | CONTAINERS[container]
    if container == "planes":
        samples = np.moveaxis(samples, -1, 0)
    if photometric == "ycbcr":
        options["subsampling"] = (1, 1)
    errors = {}
    for compression in COMPRESSIONS:
        if can_be_written(container, bits, compression):
            path = tmp_path / f"{compression}.tif"
            tifffile.imwrite(path, samples, compression=compression, **options)
            with open_slide(path) as slide:
                assert (slide.mpp, slide.damaged) == (pytest.approx(0.5), set())
                halved = slide.read_patches([0, 0], 128, 64)[0]
                errors[compression] = max(
                    difference(whole(slide), SMALL), difference(halved, shrunk(SMALL[:128, :128], 2))
                )
    assert len(errors) >= 9
    assert {compression: error for compression, error in errors.items() if error > 2} == {}


@pytest.mark.parametrize("photometric", ["rgb", "ycbcr"])
@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "jpeg"])
def test_the_pixels_are_openslides(photometric, compression, tmp_path):
    path, options = tmp_path / "a.tif", {"subsampling": (1, 1)} if photometric == "ycbcr" else {}
    tifffile.imwrite(
        path, SAMPLES[photometric], photometric=photometric, compression=compression, tile=(64, 64), **options
    )
    expected = np.asarray(openslide.OpenSlide(path).read_region((0, 0), 0, (200, 144)))[..., :3]
    assert np.abs(whole(open_slide(path)).astype(int) - expected).max() <= 1


@pytest.mark.parametrize(("photometric", "transform"), [("rgb", False), ("ycbcr", True)])
@pytest.mark.parametrize("pixels", [SMALL[:128, :128].copy(), SMALL[:128, :128] // 8 + 110])
def test_jpeg_2000_that_decodes_as_rgb_is_not_converted_twice(pixels, photometric, transform, tmp_path):
    tile = imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", mct=transform)
    options = {"shape": (128, 128, 3), "dtype": "u1", "tile": (128, 128), "compression": 33003}
    tifffile.imwrite(tmp_path / "a.tif", iter([tile]), photometric=photometric, **options)
    assert np.array_equal(whole(open_slide(tmp_path / "a.tif")), pixels)


@pytest.mark.parametrize(("spoil_levels", "level_count"), [(True, 1), (False, 2)])
def test_libvips_jpeg_2000_has_the_right_colours_at_every_size(spoil_levels, level_count, tmp_path):
    slide = open_slide(write_like_libvips(tmp_path / "a.tif", SMALL, spoil_levels=spoil_levels))
    assert len(slide.levels) == level_count
    assert whole(slide)[0, 0].tolist() == [244, 244, 244]
    assert difference(whole(slide), SMALL) < 1
    assert difference(slide.read_overview(2)[0], shrunk(SMALL, 2)) < 1


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("stated", [True, False])
def test_a_cameras_bits_are_scaled_to_eight(bits, stated, tmp_path):
    metadata = OME_MPP | ({"SignificantBits": bits} if stated else {})
    slide = open_slide(
        write_ome(tmp_path / "a.ome.tif", SMALL.astype(np.uint16) << (bits - 8), metadata=metadata)
    )
    assert np.array_equal(whole(slide), SMALL)
    assert whole(slide, 1)[0, 0].tolist() == [244, 244, 244]


def test_twelve_bits_at_the_top_of_sixteen_are_not_taken_for_the_low_ones(tmp_path):
    path = write_ome(tmp_path / "a.ome.tif", SMALL.astype(np.uint16) << 8, metadata={"SignificantBits": 12})
    assert np.array_equal(whole(open_slide(path)), SMALL)


def write_planes(path, planes, names=None, axes="CYX"):
    metadata = OME_MPP | {"axes": axes} | ({"Channel": {"Name": names}} if names else {})
    with tifffile.TiffWriter(path, ome=True) as file:
        options = {"photometric": "minisblack", "tile": (64, 64)}
        file.write(planes, subifds=1, metadata=metadata, **options)
        file.write(planes[..., ::2, ::2], subfiletype=1, **options)
    return path


@pytest.mark.parametrize(
    ("names", "order"),
    [
        (["Red", "Green", "Blue"], [0, 1, 2]),
        (["BF_B", "BF_G", "BF_R"], [2, 1, 0]),
        (["Channel 1", "Channel 2", "Channel 3"], [0, 1, 2]),
        (None, [0, 1, 2]),
    ],
)
def test_three_planes_are_one_picture(names, order, tmp_path):
    slide = open_slide(write_planes(tmp_path / "a.ome.tif", np.moveaxis(SMALL, -1, 0)[order], names))
    assert slide.mpp == 0.5
    assert np.array_equal(whole(slide), SMALL)
    assert np.array_equal(whole(slide, 1), SMALL[::2, ::2])


@pytest.mark.parametrize("axes", ["ZCYX", "CZYX"])
def test_of_several_focal_planes_the_first_is_read(axes, tmp_path):
    stack = np.stack([np.moveaxis(SMALL, -1, 0), np.zeros((3, 144, 200), np.uint8)], axes.index("Z"))
    assert np.array_equal(whole(open_slide(write_planes(tmp_path / "a.ome.tif", stack, axes=axes))), SMALL)


@pytest.mark.parametrize(
    ("planes", "names", "axes", "cause"),
    [
        (np.moveaxis(SMALL, -1, 0), ["DAPI", "FITC", "Cy5"], "CYX", "fluorescence.*DAPI, FITC, Cy5"),
        (np.moveaxis(SMALL, -1, 0) // 8, ["Red", "Green", "Blue"], "CYX", "dark channels, like fluorescence"),
        (np.moveaxis(SMALL, -1, 0), None, "ZYX", "1 greyscale"),
    ],
)
def test_three_planes_that_are_not_colours_are_refused(planes, names, axes, cause, tmp_path):
    with pytest.raises(HcftError, match=rf"a\.ome\.tif: .*{cause}"):
        open_slide(write_planes(tmp_path / "a.ome.tif", planes, names, axes))


def test_a_palette_is_looked_up(tmp_path):
    picture = Image.fromarray(SMALL).quantize()
    picture.save(tmp_path / "a.tif")
    assert np.array_equal(whole(open_slide(tmp_path / "a.tif")), picture.convert("RGB"))


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("unassalpha", (178, 153, 128)), ("assocalpha", (227, 177, 127)), ("unspecified", (100, 50, 0))],
)
def test_a_fourth_sample_is_what_its_tag_says(kind, expected, tmp_path):
    pixels = np.full((16, 16, 4), (100, 50, 0, 128), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", extrasamples=[kind])
    assert np.abs(whole(open_slide(tmp_path / "a.tif")).astype(int) - expected).max() <= 1


def overwrite(path, tag, value):
    with tifffile.TiffFile(path, mode="r+b") as file:
        file.pages[0].tags[tag].overwrite(value)


@pytest.mark.parametrize(
    ("pixels", "options", "tag", "cause"),
    [
        (SCENE[..., 0], {}, None, "1 greyscale"),
        (SCENE[..., 0], {"photometric": "miniswhite"}, None, "MINISWHITE"),
        (np.dstack([SCENE, SCENE[..., 0]]), {"photometric": "separated"}, None, "CMYK"),
        (SCENE, {"photometric": "cielab"}, None, "CIELAB"),
        (SCENE.astype(np.float32), {"photometric": "rgb"}, None, "float32"),
        (SCENE.astype(np.int16), {"photometric": "rgb"}, None, "int16"),
        (SCENE, {}, ("Compression", 32809), "compression.*THUNDERSCAN"),
        (SCENE, {"photometric": "ycbcr", "subsampling": (1, 1)}, ("YCbCrSubSampling", (2, 2)), "subsampled"),
    ],
)
def test_other_colours_are_refused_with_the_cause(pixels, options, tag, cause, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    if tag:
        overwrite(tmp_path / "a.tif", *tag)
    with pytest.raises(HcftError, match=rf"a\.tif: .*{cause}"):
        open_slide(tmp_path / "a.tif")
