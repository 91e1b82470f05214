"""A synthetic cohort on disk: slides, a label table and tumour outlines."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import shapely
import tifffile
from PIL import Image

from napari_hcft.demo.drawing import MPP, Section
from napari_hcft.execution.batch import each_slide_in_threads
from napari_hcft.files import write_csv, writing
from napari_hcft.progress import Reporter, Stage
from napari_hcft.slides.slide import Pixels

CLASSES = ("normal", "tumor")
_SPLITS = ["train"] * 24 + ["val"] * 12 + ["test"] * 16
_SIDE = 1152


def draw_slide(seed: int, *, tumour: bool, side: int = _SIDE) -> tuple[Pixels, list[shapely.Polygon]]:
    """A slide and its tumours' outlines. Every slide has benign nests that resemble tumour."""
    rng = np.random.default_rng(seed)
    section, area = Section(side, rng), round((side / _SIDE) ** 2)
    outlines = [section.add_tumour(rng.uniform(90, 150)) for _ in range(area * tumour)]
    for add, count, radii in (
        (section.add_hard_negative, 4, (70, 125)),
        (section.add_fat, 1, (60, 110)),
        (section.add_lymphocytes, 2, (35, 70)),
        (section.add_gland, 12, (26, 46)),
    ):
        for radius in rng.uniform(*radii, count * area):
            add(radius)
    return section.pixels(), [outline for outline in outlines if outline]


def write_pyramid(path: Path, pixels: Pixels) -> None:
    with writing(path) as temporary, tifffile.TiffWriter(temporary) as file:
        for shrink in (1, 4):
            file.write(
                np.asarray(Image.fromarray(pixels).reduce(shrink)),
                tile=(256, 256),
                compression="jpeg",
                subfiletype=int(shrink > 1),
                resolution=(1e4 / MPP / shrink,) * 2,
                resolutionunit="CENTIMETER",
                metadata=None,
            )


def _write_outlines(path: Path, outlines: list[shapely.Polygon]) -> None:
    root = ElementTree.Element("ASAP_Annotations")
    shapes = ElementTree.SubElement(root, "Annotations")
    for outline in outlines:
        shape = ElementTree.SubElement(shapes, "Annotation", Type="Polygon", PartOfGroup=CLASSES[1])
        points = ElementTree.SubElement(shape, "Coordinates")
        for order, (x, y) in enumerate(outline.exterior.coords):
            ElementTree.SubElement(points, "Coordinate", Order=str(order), X=f"{x:.1f}", Y=f"{y:.1f}")
    with writing(path) as temporary:
        ElementTree.ElementTree(root).write(temporary)


def write_cohort(folder: Path, report: Reporter) -> None:
    """Write `slides/`, `annotations/` and `labels.csv`."""

    def write(index: int) -> tuple[str, ...]:
        name, label = f"synthetic_{index + 1:02}", index % 2
        pixels, outlines = draw_slide(index, tumour=bool(label))
        write_pyramid(folder / "slides" / f"{name}.tif", pixels)
        if outlines:
            _write_outlines(folder / "annotations" / f"{name}.xml", outlines)
        return name, f"patient_{index + 1:02}", CLASSES[label], _SPLITS[index]

    rows = each_slide_in_threads(write, range(len(_SPLITS)), Stage.DRAW, report).results.values()
    write_csv(folder / "labels.csv", ("slide_id", "patient_id", "label", "split"), rows)
