import numpy as np
from scenes import scene, shrunk
from slide_files import whole, write_dicom

from napari_hcft import open_slide
from napari_hcft.execution.batch import named_slides
from napari_hcft.slides.opening import find_slides, fingerprint, scene_holder

FIRST, SECOND = scene(200, 200), scene(160, 160, seed=1)


def test_a_folder_of_one_series_is_one_slide_and_each_further_series_is_another(tmp_path):
    folder = tmp_path / "case"
    first = write_dicom(folder / "a0.dcm", FIRST, series=1)
    write_dicom(folder / "a1.dcm", shrunk(FIRST, 4), series=1, mpp=2)
    write_dicom(folder / "label.dcm", SECOND[:50], series=9, kind="LABEL")
    assert find_slides(tmp_path) == [folder]
    before = fingerprint(folder)

    second = write_dicom(folder / "b0.DCM", SECOND, series=2, mpp=0.25)
    assert find_slides(tmp_path) == [first, second]
    assert named_slides(folder) == {"a0": first, "b0": second}
    assert scene_holder(first) == scene_holder(second) == folder
    assert fingerprint(folder) == fingerprint(first) == before != fingerprint(second)
    for path, pixels, mpp, levels in (
        (first, FIRST, 0.5, 2),
        (folder, FIRST, 0.5, 2),
        (second, SECOND, 0.25, 1),
    ):
        with open_slide(path) as slide:
            assert (slide.mpp, len(slide.levels)) == (mpp, levels)
            assert np.array_equal(whole(slide), pixels)


def test_a_file_that_is_not_dicom_is_named(tmp_path, caplog):
    write_dicom(tmp_path / "a.dcm", FIRST, series=1)
    (tmp_path / "b.dcm").write_text("<html>Not found</html>")
    assert find_slides(tmp_path) == [tmp_path]
    assert "b.dcm: is not a DICOM file" in caplog.text
