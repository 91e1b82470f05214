import colorsys

import numpy as np
import pytest
from skimage.color import rgb2lab

from napari_hcft.exchange.colours import heat_colours, label_colour, rgb
from napari_hcft.metrics.scores import Heatmap
from napari_hcft.settings import Task

TASK = Task(classes=("normal", "a", "b", "c"), kind="subtypes", normal="normal")
STAINS = np.array([(232, 160, 200), (205, 115, 165), (140, 85, 165), (85, 45, 125)]) / 255
# Machado, Oliveira and Fernandes (2009), at full severity, for linear RGB.
VISION = {
    "usual": np.eye(3),
    "protan": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deutan": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritan": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}


@pytest.mark.parametrize("vision", VISION)
@pytest.mark.parametrize("lesion", TASK.lesions)
def test_a_lesion_looks_like_no_stain(vision, lesion):
    def seen(colours):
        return rgb2lab(np.clip(colours**2.2 @ np.transpose(VISION[vision]), 0, 1) ** (1 / 2.2))

    *colour, opacity = heat_colours(TASK, lesion, Heatmap.PROBABILITY)[-1]
    covered = STAINS * (1 - opacity) + np.multiply(colour, opacity)
    assert np.linalg.norm(seen(covered)[:, None] - seen(STAINS), axis=-1).min() > 25


@pytest.mark.parametrize("lesion", TASK.lesions)
def test_a_hard_negative_is_a_tint_of_its_own_class(lesion):
    own, tint = (
        colorsys.rgb_to_hls(*np.divide(rgb(label_colour(TASK, label)), 255))
        for label in (lesion, TASK.hard_negative(lesion))
    )
    assert tint[0] == pytest.approx(own[0], abs=0.01)
    assert tint[1] > own[1] + 0.25
