import numpy as np
import pandas as pd

from napari_hcft.workflow.review.suggesting import suggested


def patches(**columns):
    """Two slides of five patches in a row, the most doubtful first."""
    table = {"slide": np.repeat(["a", "b"], 5), "x": np.tile(np.arange(5) * 10, 2), "y": 0, "span": 10}
    table |= {"split": "train", "source": "model", "second_cluster": 0, "doubt": np.linspace(0.5, 0.46, 10)}
    return pd.DataFrame(table | columns)


def test_suggestions_are_spread_over_slides_and_places():
    assert suggested(patches(), 4).index.tolist() == [0, 5, 3, 8]


def test_judged_patches_and_their_neighbours_give_way():
    judged = patches(source=["person"] + ["model"] * 4 + ["bulk"] * 5)
    assert suggested(judged, 20).index.tolist() == [3, 4, 1, 2]


def test_only_training_patches_are_suggested():
    assert set(suggested(patches(split=np.repeat(["val", "train"], 5)), 20)["slide"]) == {"b"}
    assert suggested(patches(split="val"), 20).empty
