import json
import math
import tracemalloc

import numpy as np
import pytest
import shapely
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from scenes import asap, scene, square, write_tiff

from napari_hcft import HcftError
from napari_hcft.settings import Task
from napari_hcft.slides import open_slide
from napari_hcft.slides.annotation_files import Frame
from napari_hcft.slides.annotation_folder import find_slide_files
from napari_hcft.slides.annotations import patch_truth, read_annotation
from napari_hcft.slides.grid import Grid
from napari_hcft.slides.label_pictures import LabelPicture, outline_values, read_label_picture
from napari_hcft.slides.masks import read_mask
from napari_hcft.slides.tissue import Tissue

BINARY = Task(classes=("normal", "tumor"))
ORIGIN = (40, 70)
FRAME = Frame(lambda: ORIGIN, lambda: (1000, 500))
OUTER, HOLE, STROMA = square(100, 100, 200), square(150, 150, 50), square(600, 100, 100)
LESION = shapely.Polygon(OUTER, [HOLE])


def read(path, content=None, groups=None, slide_class=1):
    if content is not None:
        path.write_text(content if isinstance(content, str) else json.dumps(content))
    return read_annotation(path, FRAME, BINARY, slide_class, groups)


def layers(vertex, **regions):
    """ImageScope's or HALO's text, from each layer's (kind, negative, points)."""
    text = ""
    for name, some in regions.items():
        text += f'<Annotation Name="{name.replace("_", " ").strip()}"><Regions>'
        for kind, negative, points in some:
            vertices = "".join(f'<{vertex} X="{x}" Y="{y}"/>' for x, y in points)
            text += f'<Region Type="{kind}" NegativeROA="{negative}"><Vertices>{vertices}</Vertices></Region>'
        text += "</Regions></Annotation>"
    return f"<Annotations>{text}</Annotations>"


def feature(area, **properties):
    return {"type": "Feature", "geometry": area.__geo_interface__, "properties": properties}


def polyline(points, **others):
    return {"type": "polyline", "closed": True, "points": [[x, y, 0] for x, y in points], **others}


CROPPED = shapely.transform(LESION, lambda points: points - ORIGIN)
ONE_LESION = {
    "asap.xml": asap(("_0", OUTER), ("normal", HOLE), ("normal", square(0, 0, 999))),
    "imagescope.xml": layers("Vertex", IDC=[(0, 0, OUTER), (0, 1, HOLE)]),
    "unnamed.xml": layers("Vertex", _=[(0, 0, OUTER), (0, 1, HOLE)]),
    "negative-layer.xml": layers("Vertex", Tumor=[(0, 0, OUTER)], Layer_2=[(0, 1, HOLE)]),
    "halo.annotations": layers(
        "V",
        Tumor=[("Rectangle", 0, [(100, 100), (300, 300)]), ("Polygon", 1, HOLE)],
        Stroma=[("Polygon", 0, square(0, 0, 400)), ("Polygon", 1, OUTER)],
    ),
    "default-layer.annotations": layers("V", Layer_1=[("Polygon", 0, OUTER), ("Polygon", 1, HOLE)]),
    "qupath.geojson": [feature(CROPPED, classification={"name": "Tumor: Grade 2"})],
    "qupath.json": feature(CROPPED, objectType="annotation"),
    "trident.geojson": {"type": "FeatureCollection", "features": [feature(LESION, tissue_id=0)]},
    "bare.geojson": LESION.__geo_interface__,
    **{
        f"{key}.geojson": [
            feature(LESION, **{key: "Tumor"}),
            feature(shapely.Polygon(STROMA), **{key: "Stroma"}),
        ]
        for key in ("label", "TissueType", "what")
    },
    "histomicsui.json": {
        "name": "regions",
        "elements": [
            polyline(OUTER, holes=[HOLE], label={"value": "Tumor"}),
            polyline(STROMA, group="stroma"),
        ],
    },
    "girder.json": [
        {"annotation": {"name": "Tumor", "elements": [polyline(OUTER)]}},
        {"annotation": {"name": "Exclusion", "elements": [polyline(HOLE, group="default")]}},
    ],
}


@pytest.mark.parametrize("name", ONE_LESION)
def test_every_format_gives_one_outline(name, tmp_path):
    assert read(tmp_path / name, ONE_LESION[name], {"tumor": ["idc"]}).outlines[1].equals(LESION)


@pytest.mark.parametrize(
    ("element", "bounds", "area"),
    [
        ({"type": "rectangle", "width": 40, "height": 20, "rotation": math.pi / 2}, (90, 80, 110, 120), 800),
        ({"type": "ellipse", "width": 40, "height": 20}, (80, 90, 120, 110), 200 * math.pi),
        ({"type": "circle", "radius": 10}, (90, 90, 110, 110), 100 * math.pi),
    ],
)
def test_histomicsuis_shapes(element, bounds, area, tmp_path):
    lesion = read(tmp_path / "a.json", {"elements": [element | {"center": [100, 100, 0]}]}).outlines[1]
    assert (lesion.bounds, lesion.area) == (pytest.approx(bounds), pytest.approx(area, rel=0.01))


def test_what_outlines_no_lesion_is_counted(tmp_path):
    point, line = {"type": "point", "center": [1, 1, 0]}, polyline(OUTER, closed=False, group="Tumor")
    found = read(
        tmp_path / "a.json", {"elements": [point, line, polyline(HOLE), polyline(STROMA, group="Stroma")]}
    )
    assert (found.outlines, found.without_area, found.without_group) == ({}, 2, 1)


def test_patch_truth_needs_shared_area_and_honours_exclusions(tmp_path):
    content = asap(("_2", square(20, 0, 10)), ("metastasis", square(10, 0, 20)), ("_0", square(49, 5, 0.5)))
    row = Grid(np.array([[x, 0] for x in range(0, 60, 10)]), 10, 10, 1)
    assert patch_truth(row, read(tmp_path / "a.xml", content).outlines).tolist() == [-1, 1, -1, -1, 1, -1]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xml", asap(("vessel", OUTER)), "'vessel'"),
        ("a.xml", "<a", "readable"),
        ("a.xml", "<session/>", "starts with <session>"),
        ("a.xml", asap(("_0", [*OUTER, ("nan", 0)])), "readable"),
        ("a.annotations", layers("V", Layer_1=[(0, 0, OUTER)], Layer_2=[(0, 0, STROMA)]), "'Layer 1'"),
        ("a.json", '{"elements": [{"type": "circle"}]}', "'center' is missing"),
        ("a.json", '{"elements": [{"type": "Polygon"}]}', "unknown type 'Polygon'"),
        ("a.png", "text", "not a picture"),
        ("a.tif", "text", "not a picture"),
    ],
)
def test_a_bad_annotation_file_is_named(name, content, cause, tmp_path):
    with pytest.raises(HcftError, match=rf"{name}: .*{cause}"):
        read(tmp_path / name, content)


def labels(tissue=0, lesion=1):
    """The lesion at half size."""
    values = np.full((250, 500), tissue, np.uint8)
    values[50:150, 50:150] = lesion
    values[75:100, 75:100] = tissue
    return values


PICTURES = {
    "bits.png": lambda path: Image.fromarray(labels() > 0).save(path),
    "white.png": lambda path: Image.fromarray(labels(lesion=255)).convert("RGBA").save(path),
    "palette.png": lambda path: Image.fromarray(labels()).convert("P").save(path),
    "strips.tif": lambda path: tifffile.imwrite(path, labels().astype(np.float32), rowsperstrip=7),
    "tiles.tif": lambda path: tifffile.imwrite(path, labels().astype(np.uint16), tile=(64, 64)),
}


@pytest.mark.parametrize("name", PICTURES)
def test_a_picture_with_one_value_is_the_lesion(name, tmp_path):
    PICTURES[name](tmp_path / name)
    assert read(tmp_path / name).outlines[1].equals(LESION)


def test_a_pictures_values_are_not_guessed(tmp_path):
    path = tmp_path / "a_mask.tiff"
    write_tiff(path, labels(tissue=1, lesion=2)[..., None] * np.uint8([1, 0, 0]))  # As PANDA's are.
    with pytest.raises(HcftError, match='--group "CLASS=value 1"'):
        read(path)
    assert read(path, groups={"normal": ["value 1"], "tumor": ["value 2"]}).outlines[1].equals(LESION)
    tifffile.imwrite(path, labels())
    with pytest.raises(HcftError, match="value 1"):
        read(path, slide_class=0)


@given(arrays(np.uint32, st.tuples(st.integers(1, 7), st.integers(1, 7)), elements=st.integers(0, 2)))
def test_outlines_cover_exactly_a_pictures_cells(values):
    drawings = outline_values(None, LabelPicture(values, (1, 1)))
    rows, columns = np.indices(values.shape) + 0.5
    redrawn = sum(int(d.group[-1]) * shapely.contains_xy(d.area, columns, rows) for d in drawings)
    assert (redrawn == values).all()
    assert all(drawn.area.is_valid for drawn in drawings)


def test_a_full_size_picture_is_read_in_little_memory_and_loses_no_pixel(tmp_path):
    side, tile = 14336, np.zeros((512, 512), np.uint8)
    speck = tile.copy()
    speck[5, 10] = 1
    tiles = (speck if index == 29 else tile for index in range(28 * 28))
    tifffile.imwrite(
        tmp_path / "a.tif", tiles, shape=(side, side), dtype="u1", tile=(512, 512), compression="zstd"
    )
    tracemalloc.start()
    picture = read_label_picture(tmp_path / "a.tif", (side, side))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < side * side / 2
    assert (np.argwhere(picture.values) * picture.cell).tolist() == [[516, 520]]


def test_pillows_limit_does_not_refuse_a_mask(tmp_path, monkeypatch):
    monkeypatch.setattr("napari_hcft.slides.label_pictures._BAND_PIXELS", 1000)
    Image.fromarray(labels()).save(tmp_path / "a.png")
    with open_slide(write_tiff(tmp_path / "a.tif", scene(1000, 500))) as slide:
        monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 2000)
        mask = read_mask(tmp_path / "a.png", slide, Tissue(np.zeros((10, 20), bool), 50)).mask
    assert np.array_equal(mask, labels()[::25, ::25])


def test_each_file_in_a_folder_is_a_slides_or_is_named(tmp_path):
    for name in ("A.svs.xml", "a.png", "b_mask.tiff", "new name.json", "d.qpdata", "e.xml", "._a.xml"):
        (tmp_path / name).touch()
    found = find_slide_files(tmp_path, {"a": "a.svs", "b": "b.tiff", "c": "new name.svs", "d": ""}, None)
    assert {slide: path.name for slide, path in found.files.items()} == {
        "a": "A.svs.xml",
        "b": "b_mask.tiff",
        "c": "new name.json",
    }
    assert [note.rpartition(": ")[2] for note in found.notes] == ["e.xml.", "d.qpdata.", "a.png."]


def test_slides_and_their_thumbnails_are_not_taken_for_label_pictures(tmp_path):
    def found(**options):
        return find_slide_files(tmp_path, {"a": "a.tif", "b": "b.tif"}, tmp_path, **options)

    for name in ("a.tif", "a.png", "b.tif", "b_mask.tif"):
        (tmp_path / name).touch()
    assert found().files == {"b": tmp_path / "b_mask.tif"}
    assert found().notes[0].endswith("such as _mask): a.png.")
    assert found(tissue=True).files == {"a": tmp_path / "a.png", "b": tmp_path / "b_mask.tif"}
    for name in ("a.xml", "b_tissue.tif"):  # As in CAMELYON16's download.
        (tmp_path / name).touch()
    assert found().files == {"a": tmp_path / "a.xml"}


def test_a_pyramid_too_large_to_read_whole_is_placed_by_its_level(tmp_path, monkeypatch):
    monkeypatch.setattr("napari_hcft.slides.label_pictures._MAX_SIDE", 100)
    monkeypatch.setattr("napari_hcft.slides.label_pictures._QUICK_PIXELS", 100 * 50)
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for values in (labels() * 0, labels()[::5, ::5], labels()[::25, ::25] * 0):
            file.write(values, tile=(64, 64))
    assert read(tmp_path / "a.tif").outlines[1].equals(LESION)
