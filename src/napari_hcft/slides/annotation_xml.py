"""The XML that ASAP, ImageScope and HALO save. All count level-0 pixels from the picture's corner."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, parse

import shapely

from napari_hcft.slides.drawings import EXCLUSION, Drawn, ellipse, polygon

# ImageScope numbers the kinds of region, and HALO names them.
_RECTANGLES = ("1", "Rectangle")
_ELLIPSES = ("2", "Ellipse")
_WITHOUT_AREA = ("3", "4", "5", "Ruler", "Pin")


def read_xml(path: Path) -> list[Drawn]:
    root = parse(path).getroot()
    if root.tag == "ASAP_Annotations":
        return list(_asap(root))
    if root.tag == "Annotations":
        return [drawn for layer in root.iter("Annotation") for drawn in _layer(layer)]
    raise ValueError(f"it starts with <{root.tag}>")


def _points(elements: Iterable[Element]) -> list[list[float]]:
    return [[float(element.attrib[axis].replace(",", ".")) for axis in "XY"] for element in elements]


def _asap(root: Element) -> Iterator[Drawn]:
    for element in root.iter("Annotation"):
        ring = _points(sorted(element.iter("Coordinate"), key=lambda point: int(point.get("Order", 0))))
        group = element.get("PartOfGroup", "None")
        yield Drawn(
            "" if group == "None" else group, polygon([] if element.get("Type") == "PointSet" else ring)
        )


def _layer(layer: Element) -> Iterator[Drawn]:
    """The negative pen cuts into the regions of its own layer or, in a layer by itself, into all."""
    regions = list(layer.iter("Region"))
    kept = [region for region in regions if region.get("NegativeROA") != "1"]
    cuts = [_region(region) for region in regions if region.get("NegativeROA") == "1"]
    if not kept:
        yield from (Drawn(EXCLUSION, cut) for cut in cuts)
    tree = shapely.STRtree(cuts)
    for region in kept:
        area = _region(region)
        # A region that is drawn inside a cut is an island.
        holes = [cuts[index] for index in tree.query(area) if not cuts[index].contains(area)]
        if holes:
            area = area.difference(shapely.union_all(holes))
        yield Drawn(layer.get("Name") or region.get("Text", ""), area)


def _region(region: Element) -> shapely.Geometry:
    kind, points = region.get("Type"), _points([*region.iter("Vertex"), *region.iter("V")])
    if kind in _WITHOUT_AREA:
        return shapely.Polygon()
    if len(points) == 2 and kind in (*_RECTANGLES, *_ELLIPSES):  # Given by two corners of its box.
        (left, top), (right, bottom) = points
        if kind in _ELLIPSES:
            return ellipse((left + right) / 2, (top + bottom) / 2, right - left, bottom - top)
        points = [[left, top], [right, top], [right, bottom], [left, bottom]]
    return polygon(points)
