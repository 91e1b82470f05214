"""Drawing on a slide, and the preview of what that teaches."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import shapely
from scenes import PATCH, edit_rows, make_cohort, make_tiny_study

from napari_hcft import HcftError, Study

MIMICS = shapely.box(5 * PATCH, 6 * PATCH, 7 * PATCH, 7 * PATCH)
SCAR = shapely.box(PATCH, 6 * PATCH, 5 * PATCH, 7 * PATCH)


@pytest.fixture(scope="module")
def made(tmp_path_factory, tiny_encoder):
    cohort = make_cohort(tmp_path_factory.mktemp("scarred"), scars=True)
    study = make_tiny_study(tmp_path_factory.mktemp("drawn") / "study", cohort, tiny_encoder)
    study.run(quick=True)
    return study


@pytest.fixture
def study(made, tmp_path):
    return Study(shutil.copytree(made.path, tmp_path / "study"))


def drawn(review):
    return sorted(review.patches.query("source == 'region'")[["x", "y"]].itertuples(index=False, name=None))


def at_scar(scored):
    return scored.scores.heatmap(1)[scored.grid.patch_at(2.5 * PATCH, 6.5 * PATCH)]


def test_a_region_decides_the_tissue_under_it_and_is_one_step_of_undo(study):
    review, stroke = study.review(), shapely.LineString([(-50, 48), (100, 48)]).buffer(10)
    assert review.draw("tumor_0", stroke, "relabel", "tumor") == 2  # The first 32 pixels are glass.
    assert drawn(study.review()) == [(32, 32), (64, 32)]
    (region,) = study.review().regions("tumor_0")
    assert (region.label, region.area.hausdorff_distance(stroke) < 0.2) == (1, True)
    assert study.status().new_verdicts == 1
    review.undo()
    assert (drawn(review), review.regions("tumor_0")) == ([], [])


def test_a_dab_marks_its_patch_a_crossed_outline_is_mended_and_a_line_is_refused(study):
    review = study.review()
    assert review.draw("tumor_0", shapely.Point(70, 70).buffer(2), "artefact") == 1
    assert (
        review.draw("tumor_1", shapely.Polygon([(32, 32), (224, 224), (224, 32), (32, 224)]), "unsure") > 10
    )
    with pytest.raises(HcftError, match="encloses nothing"):
        review.draw("tumor_0", shapely.Polygon([(0, 0), (9, 9), (5, 5)]), "artefact")
    with pytest.raises(HcftError, match="accept"):
        review.draw("tumor_0", MIMICS, "accept")


def test_of_a_region_and_a_verdict_on_a_patch_the_later_wins(study):
    review = study.review()
    patch = review.patch_at("tumor_0", 5 * PATCH, 6 * PATCH)
    review.judge(patch, "unsure")
    review.draw("tumor_0", MIMICS, "artefact")
    assert review.describe(patch)["verdict"].item() == "artefact"
    review.judge(patch, "unsure")
    assert review.describe(patch)["verdict"].item() == "unsure"


def test_a_region_outlives_a_rename_and_retiling(study):
    study.review().draw("tumor_0", MIMICS, "relabel", "normal")
    edit_rows(study.path / "slides.csv", tumor_0={"slide_id": "new"})
    study.configure(patches={"size": PATCH // 2})
    study.run(1, redo_from=0, review=True)
    assert len(drawn(study.review())) == 8
    assert len(study.review().regions("new")) == 1


def test_a_large_region_weighs_no_more_than_twenty_verdicts(study):
    review = study.review()
    assert review.draw("normal_0", shapely.box(0, 0, 999, 999), "relabel", "normal") == 36
    review.draw("normal_1", MIMICS, "relabel", "normal")
    weights = review.patches.query("source == 'region'").groupby("slide")["weight"].sum()
    assert weights.to_dict() == pytest.approx({"normal_0": 20, "normal_1": 2})


def test_the_preview_moves_as_the_quick_round_then_does(study):
    review, preview = study.review(), study.snapshot().preview(1)
    before = preview.scores(review, "tumor_4")
    assert np.array_equal(before.scores.heatmap(1), study.scores("tumor_4", 1).scores.heatmap(1))
    for slide in ("tumor_0", "tumor_1", "tumor_2"):
        review.draw(slide, SCAR, "relabel", "normal")
    after = preview.scores(review, "tumor_4")
    assert at_scar(after) < 0.5 < at_scar(before)
    assert not np.array_equal(after.scores.slide_probability, before.scores.slide_probability)
    study.run(quick=True)
    assert at_scar(study.scores("tumor_4", 2)) < 0.5
    snapshot = study.snapshot()
    learnt = snapshot.preview(2).scores(review, "tumor_4")
    assert np.array_equal(learnt.scores.heatmap(1), snapshot.scores("tumor_4", 2).scores.heatmap(1))
    calls = [
        {s: snapshot.scores(s, n).scores.predicted for s in snapshot.slides if s[-1] < "6"} for n in (0, 2)
    ]
    assert set(snapshot.changes(0, 2).flipped) == {
        slide for slide in calls[0] if calls[0][slide] != calls[1][slide]
    }


def test_corrections_on_held_out_slides_move_nothing(study):
    review, preview = study.review(), study.snapshot().preview(1)
    for slide in ("tumor_4", "tumor_7"):
        assert review.draw(slide, MIMICS, "relabel", "tumor") == 2
    assert preview.scores(review, "tumor_4").scores.heatmap(1).tolist() == (
        study.scores("tumor_4", 1).scores.heatmap(1).tolist()
    )
    assert study.status().new_verdicts == 0


def test_a_preview_needs_neither_features_nor_torch(study):
    shutil.rmtree(study.path / "features")
    study.review().draw("tumor_0", MIMICS, "relabel", "tumor")
    script = """if True:
        import sys, napari_hcft
        study = napari_hcft.Study(sys.argv[1])
        assert study.snapshot().preview(1).scores(study.review(), "tumor_0")
        assert "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script, study.path], check=True)
    with pytest.raises(HcftError, match="Round 0 has no patch classifier"):
        study.snapshot().preview(0)
