import numpy as np
import pytest
import tifffile
from PIL import Image
from scenes import shrunk, write_svs, write_tiff
from slide_files import SCENE, write_dicom, write_like_libvips, write_ome, write_philips

from napari_hcft import HcftError, open_slide
from napari_hcft.settings import PatchSettings
from napari_hcft.slides.grid import lay_grid
from napari_hcft.slides.opening import find_slides, fingerprint, slide_id
from napari_hcft.slides.tissue import detect_tissue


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
    "dicom": lambda f: write_dicom(f / "a.dcm", SCENE, series=1).parent,
    "libvips jpeg 2000": lambda f: write_like_libvips(f / "a.tif", SCENE),
    "qptiff": lambda f: write_tiff(f / "a.qptiff", SCENE, 0.5),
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


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("x.vsi", "VSI format is not supported.*convert-ome"),
        ("x.iSyntax", "iSyntax format is not supported.*isyntax2raw"),
        ("x.ome.zarr/0/tile.png", "OME-Zarr format is not supported.*convert-ome"),
        ("x.mrxs", "the folder .*x, which is missing"),
    ],
)
def test_a_slide_that_cannot_be_read_is_found_and_says_what_to_do(name, cause, tmp_path):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("content")
    (path,) = find_slides(tmp_path)
    assert slide_id(path.name) == "x"
    with pytest.raises(HcftError, match=cause):
        open_slide(path)


def test_a_converted_slide_takes_the_place_of_its_original(tmp_path):
    (tmp_path / "x.vsi").write_text("content")
    converted = write_ome(tmp_path / "x.ome.tif", SCENE)
    assert find_slides(tmp_path) == [converted]


def test_a_fingerprint_is_what_stored_studies_know(tmp_path):
    (tmp_path / "a.svs").write_bytes(bytes(range(251)) * 1000)
    assert fingerprint(tmp_path / "a.svs") == "3126bf2529c7bcda"
