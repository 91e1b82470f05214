"""GeoJSON, as QuPath, TRIDENT and scripts save it, and HistomicsUI's JSON."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import shapely
from shapely import affinity
from shapely.geometry import shape

from napari_hcft.slides.drawings import Drawn, ellipse, polygon, repaired

Json = dict[str, Any]

_ELEMENTS_WITHOUT_AREA = ("point", "arrow", "heatmap", "griddata", "image", "pixelmap")
_QUPATH_PROPERTIES = {"objectType", "object_type", "classification", "isLocked"}
_GROUP_PROPERTIES = ("classification", "label", "class", "class_name", "category", "group")
_GROUP_WORDS = re.compile("class|label|categ|group|type|tissue|diagnos", re.I)
_OTHER_WORDS = re.compile(
    r"id$|^object_?type$|colou?r|fill|stroke|date|time|created|updated|user|author", re.I
)


def read_json(path: Path, origin: Callable[[], tuple[int, int]]) -> list[Drawn]:
    """Nothing, for JSON of any other kind. Only QuPath counts from the slide's `origin`."""
    content = json.loads(path.read_bytes())
    drawn: list[Drawn] = []
    features: list[Json] = []
    for item in content if isinstance(content, list) else [content]:
        if not isinstance(item, dict):
            continue
        annotation = item.get("annotation", item)
        if isinstance(annotation, dict) and "elements" in annotation:
            drawn += _histomics(annotation)
        elif "features" in item:
            features += item["features"]
        elif "geometry" in item:
            features.append(item)
        elif "coordinates" in item or "geometries" in item:
            features.append({"geometry": item})
    return drawn + list(_geojson(features, origin))


def _geojson(features: list[Json], origin: Callable[[], tuple[int, int]]) -> Iterator[Drawn]:
    properties = [feature.get("properties") or {} for feature in features]
    from_qupath = any(_QUPATH_PROPERTIES & each.keys() for each in properties)
    shift = origin() if from_qupath else (0, 0)
    keys = _group_keys(properties)
    for feature, each in zip(features, properties, strict=True):
        group = next((name for key in keys if (name := _name(each.get(key)))), "")
        area = repaired(shape(feature["geometry"])) if feature["geometry"] else shapely.Polygon()
        # After a colon comes a subclass.
        yield Drawn(group.partition(":")[0], affinity.translate(area, *shift))


def _group_keys(properties: list[Json]) -> list[str]:
    """The properties that may name an outline's group, likeliest first. GeoJSON has no rule for it."""
    texts: dict[str, set[str]] = {}
    for each in properties:
        for key, value in each.items():
            if isinstance(value, str) and not _OTHER_WORDS.search(key):
                texts.setdefault(key, set()).add(value)
    by_heading = [key for key in texts if _GROUP_WORDS.search(key)]
    varying = [key for key, values in texts.items() if len(values) > 1]
    return [*_GROUP_PROPERTIES, *by_heading, "name", *varying]


def _name(value: Any) -> str:
    if isinstance(value, str) and value.startswith("{"):  # GeoPandas saves nested properties as text.
        value = json.loads(value)
    if isinstance(value, dict):
        value = value.get("names") or value.get("name") or value.get("value")
    if isinstance(value, list):
        value = value[0] if value else None
    return "" if value is None else str(value)


def _histomics(annotation: Json) -> Iterator[Drawn]:
    for element in annotation["elements"]:
        group = element.get("group") if element.get("group") != "default" else ""
        yield Drawn(group or _name(element.get("label")) or annotation.get("name", ""), _element(element))


def _element(element: Json) -> shapely.Geometry:
    kind = element["type"]
    if kind == "polyline":
        points = [point[:2] for point in element["points"]]
        if not element.get("closed") and points[:1] != points[-1:]:
            return shapely.Polygon()
        holes = [polygon([point[:2] for point in hole]) for hole in element.get("holes", [])]
        return polygon(points).difference(shapely.union_all(holes))
    if kind == "circle":
        x, y = element["center"][:2]
        return ellipse(x, y, 2 * element["radius"], 2 * element["radius"])
    if kind in ("rectangle", "rectanglegrid", "ellipse"):
        x, y = element["center"][:2]
        width, height = element["width"], element["height"]
        box = shapely.box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        upright = ellipse(x, y, width, height) if kind == "ellipse" else repaired(box)
        return affinity.rotate(upright, element.get("rotation", 0), origin=(x, y), use_radians=True)
    if kind not in _ELEMENTS_WITHOUT_AREA:
        raise ValueError(f"an element has the unknown type '{kind}'")
    return shapely.Polygon()
