"""Outlines given with `teach_from` are verdicts. Those given with `annotations` only score."""

import shutil

import pytest
from scenes import PATCH, asap, make_tiny_study, read_rows, square

from napari_hcft import HcftError, Study
from napari_hcft.workflow.results.truth import Truth


@pytest.fixture(scope="module")
def made(tmp_path_factory, cohort, tiny_encoder):
    path = tmp_path_factory.mktemp("taught") / "study"
    (path / "outlines").mkdir(parents=True)
    for name in ("tumor_0.xml", "tumor_4.xml", "tumor_7.xml"):
        shutil.copy(cohort / "annotations" / name, path / "outlines")
    partial = asap(("tumor", square(40, 40, 6)), ("normal", square(PATCH, 5 * PATCH, 2 * PATCH)))
    (path / "outlines" / "tumor_1.xml").write_text(partial)
    study = make_tiny_study(path, cohort, tiny_encoder, teach_from=path / "outlines")
    study.run(1)
    return study


@pytest.fixture
def study(made, tmp_path):
    return Study(shutil.copytree(made.path, tmp_path / "study"))


def taught(study):
    patches = study.review().patches.query("source == 'outline'")
    return patches.groupby(["slide", patches["label"] == 1]).size().to_dict()


def test_outlines_of_training_slides_teach_what_they_hold_and_no_more(made, tmp_path):
    assert taught(made) == {("tumor_0", True): 9, ("tumor_1", True): 1, ("tumor_1", False): 4}
    assert any("tumor_4.xml, tumor_7.xml" in note for note in made.intake.notes)
    status = made.status()
    assert (status.new_verdicts, status.rounds[1].outdated) == (0, [])
    assert status.rounds[1].record.tuning.patches["tumor"] >= 10
    made.export(tmp_path / "out")
    assert [row["source"] for row in read_rows(tmp_path / "out" / "manifest.csv")].count("outline") == 14


def test_around_complete_outlines_all_is_normal(study):
    study.update(complete_outlines=True)
    assert taught(study)["tumor_0", False] == 36 - 9
    assert study.status().rounds[1].outdated


def test_no_slides_outlines_both_teach_and_score(made):
    truth = Truth(made.state)
    assert [truth.outlines(f"tumor_{index}") is None for index in (0, 1, 2, 4)] == [True, True, False, False]


def test_a_look_at_a_patch_outranks_an_outline_which_outranks_a_bulk_verdict(study):
    review = study.review()
    inside = review.patches.query("slide == 'tumor_0' and source == 'outline'")[:2]
    assert review.judge(inside, "unsure", bulk=True) == 0
    review.judge(inside[:1], "unsure")
    assert review.describe(inside)["source"].tolist() == ["person", "outline"]


def test_changed_outlines_outdate_the_round_that_learnt_them(study):
    (study.path / "outlines" / "tumor_1.xml").write_text(asap(("tumor", square(64, 64, 64))))
    assert [bool(made.outdated) for made in study.status().rounds] == [False, True]
    assert taught(study)["tumor_1", True] == 4


def test_a_file_that_cannot_be_read_is_named_at_once(cohort, tiny_encoder, tmp_path):
    (tmp_path / "tumor_0.xml").write_text("<ASAP")
    with pytest.raises(HcftError, match=r"tumor_0\.xml: is not a readable"):
        make_tiny_study(tmp_path / "study", cohort, tiny_encoder, teach_from=tmp_path)
