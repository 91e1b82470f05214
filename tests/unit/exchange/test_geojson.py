import json

import numpy as np
import shapely

from napari_hcft.exchange.geojson import tile, write_geojson


def test_geojson_follows_qupaths_rules(tmp_path):
    write_geojson(
        tmp_path / "a.geojson",
        [tile(100, 100, 10, "a:b", "#FF0000", {"score": np.nan, "n": np.float32(2)})],
        (40, 70),
    )
    (feature,) = json.loads((tmp_path / "a.geojson").read_text())["features"]
    assert shapely.geometry.shape(feature["geometry"]).bounds == (60, 30, 70, 40)
    assert feature["properties"] == {
        "objectType": "tile",
        "classification": {"name": "a;b", "color": [255, 0, 0]},
        "measurements": {"n": 2},
    }
