"""A pixel size that a user gives wins over a wrong one in the file."""

import shutil

import pytest
import tifffile
from scenes import edit_rows, make_study, write_tiff

from napari_hcft import Study, load_model


def retag(path, mpp):
    write_tiff(path, tifffile.imread(path), mpp)


def test_predict_uses_the_studys_correction_or_the_given_one(study, own_cohort, tmp_path):
    path = own_cohort / "slides" / "tumor_7.tif"
    (right,) = study.model().predict(path)
    retag(path, 0.5)
    study.update(slides=own_cohort / "slides")
    edit_rows(study.path / "slides.csv", tumor_7={"mpp": "1"})
    copy = shutil.copy(path, tmp_path / "renamed.tif")

    (corrected,) = load_model(study.path).predict(copy)
    (by_round,) = Study(study.path).model(1).predict(copy)
    model_file = load_model(study.model().path)
    (given,) = model_file.predict(copy, slide_mpp=1)
    (wrong,) = model_file.predict(copy)
    assert [each.grid.span for each in (corrected, by_round, given, wrong)] == [32, 32, 32, 64]
    assert corrected.probability == given.probability == pytest.approx(right.probability)


def test_init_corrects_a_cohort_whose_files_are_all_wrong(own_cohort, weights, tmp_path):
    study = make_study(tmp_path / "study", own_cohort, weights, slide_mpp=0.5)
    assert {entry.mpp for entry in study.slides.values()} == {0.5}
