import numpy as np
import pytest
from scenes import asap, square

from napari_hcft import HcftError
from napari_hcft.settings import Task
from napari_hcft.slides.annotations import patch_truth, read_outlines
from napari_hcft.slides.grid import Grid

BINARY = Task(classes=("normal", "tumor"))


def test_patch_truth_needs_shared_area_and_honours_exclusions(tmp_path):
    path = tmp_path / "a.xml"
    path.write_text(
        asap(("_2", square(20, 0, 10)), ("metastasis", square(10, 0, 20)), ("_0", square(49, 5, 0.5)))
    )
    row = Grid(np.array([[x, 0] for x in range(0, 60, 10)]), 10, 10, 1)
    assert patch_truth(row, read_outlines(path, BINARY, 1)).tolist() == [-1, 1, -1, -1, 1, -1]


@pytest.mark.parametrize(
    ("content", "cause"), [(asap(("vessel", square(0, 0, 5))), "'vessel'"), ("<a", "readable")]
)
def test_a_bad_annotation_file_is_named(content, cause, tmp_path):
    (tmp_path / "a.xml").write_text(content)
    with pytest.raises(HcftError, match=rf"a\.xml.*{cause}"):
        read_outlines(tmp_path / "a.xml", BINARY, 1)
