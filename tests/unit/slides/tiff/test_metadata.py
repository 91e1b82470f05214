import openslide
import pytest
import tifffile
from scenes import scene
from slide_files import TILED, resolution

from napari_hcft import open_slide

APERIO = "Aperio Image Library v12.0.15\n100x100 (64x64) RAW"


def aperio(fields):
    return {"description": APERIO + fields, "metadata": None}


def ome(**metadata):
    return {"ome": True, "metadata": metadata}


KEPT = {
    "centimetres": resolution(0.25),
    "inches": {"resolution": (101_600, 101_600), "resolutionunit": "INCH"},
    "aperio": aperio("|AppMag = 40|MPP = 0.2500|Left = 1"),
    "aperio, with an exponent": aperio("|MPP=2.5e-01"),
    "aperio, with a comma": aperio("|MPP = 0,25"),
    "aperio, saved twice": aperio("|MPP = 0.5|OriginalWidth = 50|MPP = 0.25"),
    "aperio, over other tags": aperio("|MPP = 0.25") | resolution(1),
    "aperio, zero, and the tags": aperio("|MPP = 0") | resolution(0.25),
    "aperio, in no encoding": {
        "description": APERIO.encode() + b"|User = \x81\xe9|MPP = 0.25",
        "metadata": None,
    },
    "aperio, with a label field": aperio("|MPP = 0.25|Title = a\nlabel b"),
    "ome": ome(PhysicalSizeX=0.25, PhysicalSizeY=0.25),
    "ome, in nanometres": ome(PhysicalSizeX=250, PhysicalSizeXUnit="nm"),
    "ome, with a Greek mu": ome(PhysicalSizeX=0.25, PhysicalSizeXUnit="\u03bcm"),
    "ome, in metres": ome(PhysicalSizeX=2.5e-7, PhysicalSizeXUnit="m"),
    "ome, quoting aperio": ome(PhysicalSizeX=0.25, Description="Aperio |MPP = 0.5|"),
    "ome, in pixels, and the tags": ome(PhysicalSizeX=1, PhysicalSizeXUnit="pixel") | resolution(0.25),
    "ome, at 72 dpi, and the tags": ome(PhysicalSizeX=352.8) | resolution(0.25),
    "ome that is not XML, and the tags": {"description": "<OME><Image Name='a & b'></OME>", "metadata": None}
    | resolution(0.25),
    "imagej": {"imagej": True, "tile": None, "resolution": (4, 4), "metadata": {"unit": "micron"}},
    "imagej, escaped": {"imagej": True, "tile": None, "resolution": (4, 4), "metadata": {"unit": "\\u00B5m"}},
    "qptiff": {"description": "<a><PixelSizeMicrons>0.25</PixelSizeMicrons></a>", "metadata": None},
}


@pytest.mark.parametrize("place", KEPT)
def test_the_pixel_size_is_found_wherever_the_file_keeps_it(place, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", scene(100, 100), **TILED | KEPT[place])
    assert open_slide(tmp_path / "a.tif").mpp == pytest.approx(0.25)


@pytest.mark.parametrize(
    "place", ["centimetres", "inches", "aperio, with an exponent", "aperio, saved twice"]
)
def test_openslide_finds_the_same(place, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", scene(100, 100), **TILED | KEPT[place])
    theirs = openslide.OpenSlide(tmp_path / "a.tif").properties[openslide.PROPERTY_NAME_MPP_X]
    assert open_slide(tmp_path / "a.tif").mpp == pytest.approx(float(theirs))
