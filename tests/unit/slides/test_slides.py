import numpy as np
import openslide
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenes import scene, shrunk, write_svs, write_tiff

from napari_hcft import HcftError, open_slide
from napari_hcft.settings import PatchSettings
from napari_hcft.slides.grid import lay_grid
from napari_hcft.slides.opening import find_slides, slide_id
from napari_hcft.slides.tiff import TiffSlide
from napari_hcft.slides.tissue import detect_tissue
from napari_hcft.slides.vendor import VendorSlide

SCENE = scene()


def write_ome(path, pixels):
    with tifffile.TiffWriter(path, ome=True) as file:
        scale = {"PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm"}
        file.write(pixels, tile=(64, 64), subifds=1, photometric="rgb", metadata=scale)
        file.write(shrunk(pixels, 4), tile=(64, 64), subfiletype=1, photometric="rgb")
    return path


def write_philips(path, pixels):
    """Every level is padded to whole tiles, so that only the description gives its scale."""

    def attribute(name, content, kind="IString"):
        return f'<Attribute Name="{name}" PMSVR="{kind}">{content}</Attribute>'

    def objects(name, kind, *contents):
        items = "".join(f'<DataObject ObjectType="{kind}">{content}</DataObject>' for content in contents)
        return attribute(name, f"<Array>{items}</Array>", "IDataObjectArray")

    spacings = [attribute("DICOM_PIXEL_SPACING", f'"{mm}" "{mm}"', "IDoubleArray") for mm in (0.0005, 0.002)]
    levels = objects("PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE", "PixelDataRepresentation", *spacings)
    image = objects(
        "PIM_DP_SCANNED_IMAGES",
        "DPScannedImage",
        attribute("PIM_DP_IMAGE_TYPE", "WSI") + spacings[0] + levels,
    )
    with tifffile.TiffWriter(path) as file:
        options = {"tile": (128, 128), "compression": "jpeg", "software": "Philips DP v1.0", "metadata": None}
        file.write(
            pixels, description=f'<DataObject ObjectType="DPUfsImport">{image}</DataObject>', **options
        )
        file.write(np.pad(shrunk(pixels, 4), ((0, 3), (0, 81), (0, 0))), subfiletype=1, **options)
    return path


def write_picture(path):
    Image.fromarray(SCENE).save(path, quality=95)
    return path


FORMS = {
    "philips": lambda f: write_philips(f / "a.tif", SCENE),
    "png": lambda f: write_picture(f / "a.png"),
    "jpeg": lambda f: write_picture(f / "a.JPG"),
    "svs jpeg 2000 ycbcr": lambda f: write_svs(
        f / "a.svs",
        np.asarray(Image.fromarray(SCENE).convert("YCbCr")),
        compression=33003,
        photometric="rgb",
        compressionargs={"codecformat": "j2k", "mct": False},
    ),
    "tiff": lambda f: write_tiff(f / "a.tif", SCENE, 0.5),
    "irregular pyramid": lambda f: write_tiff(f / "a.tif", SCENE, 0.5, factors=(1, 4, 8, 16)),
    "flat strips": lambda f: write_tiff(f / "a.tif", SCENE, 0.5, factors=(1,), tile=None, rowsperstrip=37),
    "planar": lambda f: write_tiff(f / "a.tif", SCENE, 0.5, planarconfig="separate"),
    "16-bit": lambda f: write_tiff(f / "a.tif", SCENE.astype(np.uint16) * 257, 0.5),
    "rgba": lambda f: write_tiff(f / "a.tif", np.dstack([SCENE, np.full_like(SCENE[..., 0], 255)]), 0.5),
    "ome": lambda f: write_ome(f / "a.ome.tif", SCENE),
    "svs ycbcr": lambda f: write_svs(f / "a.svs", SCENE),
    "svs rgb": lambda f: write_svs(f / "a.svs", SCENE, compressionargs={"level": 95, "outcolorspace": "rgb"}),
    "svs jpeg 2000": lambda f: write_svs(f / "a.svs", SCENE, compression=33005, compressionargs={}),
    "svs decimal comma": lambda f: write_svs(f / "a.svs", SCENE, mpp="0,5"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_scene_reads_alike(form, tmp_path):
    with open_slide(FORMS[form](tmp_path), fallback_mpp=0.5 if form in ("png", "jpeg") else None) as slide:
        assert (slide.width, slide.height, slide.mpp) == (700, 500, pytest.approx(0.5))
        assert np.abs(slide.read_region(0, 0, 700, 500).astype(int) - SCENE).mean() < 1.5
        overview, downsample = slide.read_overview(4)
        assert downsample == 4
        assert np.abs(overview.astype(int) - shrunk(SCENE, 4)).mean() < 3
        grid = lay_grid(slide, detect_tissue(slide)[0], PatchSettings(size=100))
        assert grid.coords.tolist() == [[x, y] for y in range(100, 500, 100) for x in range(100, 700, 100)]


def test_all_levels_are_found_and_the_label_is_not_one(tmp_path):
    irregular = open_slide(FORMS["irregular pyramid"](tmp_path))
    assert [level.downsample for level in irregular.levels] == [1, 4, 8, 16]
    assert [level.downsample for level in open_slide(FORMS["svs ycbcr"](tmp_path)).levels] == [1, 4]
    assert [level.downsample for level in open_slide(FORMS["ome"](tmp_path)).levels] == [1, 4]


@pytest.mark.parametrize("form", ["svs ycbcr", "svs rgb"])
def test_both_readers_give_openslides_pixels(form, tmp_path):
    path = FORMS[form](tmp_path)
    expected = np.asarray(openslide.OpenSlide(path).read_region((200, 180), 0, (300, 300)))[..., :3]
    ours, vendor = open_slide(path), VendorSlide(path)
    assert isinstance(ours, TiffSlide)
    assert np.array_equal(ours.read_region(200, 180, 300, 300), expected)
    assert np.array_equal(vendor.read_region(200, 180, 300, 300), expected)
    assert (vendor.read_region(690, 490, 20, 20)[10:] == 255).all()


@pytest.fixture(scope="module")
def lossless(tmp_path_factory):
    return open_slide(write_tiff(tmp_path_factory.mktemp("slide") / "a.tif", SCENE))


@given(st.lists(st.tuples(st.integers(-100, 750), st.integers(-100, 550)), max_size=8), st.integers(1, 100))
def test_patches_anywhere_equal_the_picture_with_glass_around_it(lossless, corners, span):
    padded = np.pad(SCENE, ((100, 200), (100, 200), (0, 0)), constant_values=255)
    for (x, y), patch in zip(corners, lossless.read_patches(corners, span), strict=True):
        assert np.array_equal(patch, padded[y + 100 : y + 100 + span, x + 100 : x + 100 + span])


def test_each_tile_is_decoded_about_once(tmp_path, monkeypatch):
    slide = open_slide(write_svs(tmp_path / "a.svs", scene(6000, 4500), compressionargs={"level": 50}))
    decoded, decode = [], TiffSlide._decode
    monkeypatch.setattr(TiffSlide, "_decode", lambda *args: decoded.append(args[2:]) or decode(*args))
    corners = np.random.default_rng(0).permutation(np.argwhere(np.ones((23, 17))) * 256)
    slide.read_patches(corners, 256)
    assert len(decoded) < 1.15 * len(set(decoded))


def test_missing_and_transparent_tiles_are_glass(tmp_path):
    tiles = iter([SCENE[-64:, -64:], None])
    tifffile.imwrite(tmp_path / "sparse.tif", tiles, shape=(64, 128, 3), dtype=np.uint8, tile=(64, 64))
    assert (open_slide(tmp_path / "sparse.tif").read_region(64, 0, 64, 64) == 255).all()
    clear = write_tiff(tmp_path / "clear.tif", np.zeros((64, 64, 4), np.uint8))
    assert (open_slide(clear).read_region(0, 0, 64, 64) == 255).all()


def test_an_absurd_or_absent_pixel_size_is_none_unless_given(tmp_path):
    for mpp in (None, 25_400 / 72):
        path = write_tiff(tmp_path / "a.tif", SCENE, mpp)
        assert open_slide(path).mpp is None
        assert open_slide(path, fallback_mpp=0.25).mpp == 0.25
    known = write_tiff(tmp_path / "b.tif", SCENE, 0.5)
    assert open_slide(known, fallback_mpp=0.25).mpp == 0.5
    assert open_slide(known, mpp=0.25).mpp == 0.25


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), "no such file"),
        (lambda path: path.write_bytes(b""), "empty"),
        (lambda path: path.write_text("<html>Not found</html>"), "not a slide"),
        (lambda path: path.write_bytes(path.read_bytes()[:20_000]), "cut short"),
        (
            lambda path: tifffile.imwrite(path, np.zeros((3, 64, 64), np.uint16), photometric="minisblack"),
            "RGB",
        ),
    ],
)
def test_a_bad_file_is_refused_by_name_and_cause(damage, cause, tmp_path):
    path = write_tiff(tmp_path / "bad.tif", SCENE)
    damage(path)
    with pytest.raises(HcftError, match=rf"bad\.tif: .*{cause}"):
        open_slide(path)


def test_only_slides_are_found(tmp_path):
    for name in (
        "a.b.SVS",
        "deep/x.ome.tif",
        "._a.b.SVS",
        "m.mrxs",
        "m/Data0.dat",
        "d/1.dcm",
        "d/2.dcm",
        "n.txt",
        "a.b.png",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [slide_id(path.name) for path in find_slides(tmp_path)] == ["a.b", "d", "x", "m"]


@pytest.mark.parametrize("form", ["svs ycbcr", "svs rgb"])
@pytest.mark.parametrize("corner", [(200, 180), (201, 180), (-20, 440)])
def test_jpeg_decoded_at_half_size_equals_the_picture_shrunk(form, corner, tmp_path):
    slide = open_slide(FORMS[form](tmp_path))
    whole = slide.read_patches(corner, 128)[0]
    assert np.abs(slide.read_patches(corner, 128, 64)[0].astype(int) - shrunk(whole, 2)).mean() < 1
