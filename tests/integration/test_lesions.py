import json

import pytest
import shapely
from scenes import PATCH, read_rows

from napari_hcft import PatchFilter, find_lesions, load_model


def test_predict_lists_each_slides_lesions(finished, cohort, tmp_path):
    slides = [cohort / "slides" / f"{name}.tif" for name in ("tumor_7", "normal_7")]
    tumour, _ = load_model(finished.path).predict(slides, tmp_path)
    largest = read_rows(tmp_path / "lesions.csv")[0]
    assert (largest["slide_id"], largest["class"]) == ("tumor_7", "tumor")
    assert float(largest["area_mm2"]) == pytest.approx(9 * (PATCH / 1000) ** 2, rel=0.5)
    expected = find_lesions(tumour, finished.settings.task)[0]
    assert float(largest["longest_mm"]) == pytest.approx(expected.longest_mm, rel=1e-3)


def test_exported_lesions_are_classified_outlines_for_qupath(finished, tmp_path):
    count = finished.export(tmp_path, "lesions", only=PatchFilter(splits=["test"]))
    assert count == len(read_rows(tmp_path / "lesions.csv")) >= 2
    feature = json.loads((tmp_path / "tumor_7.geojson").read_text())["features"][0]
    assert (feature["properties"]["objectType"], feature["properties"]["classification"]["name"]) == (
        "annotation",
        "tumor",
    )
    outline, truth = shapely.geometry.shape(feature["geometry"]), finished.snapshot().outlines("tumor_7")[1]
    assert outline.intersection(truth).area > 0.5 * outline.union(truth).area
