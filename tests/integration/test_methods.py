"""Other heads and other ways to tune, through the same rounds."""

import numpy as np
import pytest
from safetensors.numpy import load_file
from scenes import make_cohort, make_study

from napari_hcft.study_settings import RECIPES


@pytest.mark.parametrize(
    "head", ["mean", "max", "abmil-plain", "clam-sb", "clam-mb", "dsmil", "transmil", "dtfd", "acmil"]
)
def test_any_head_with_cdne_drives_a_round_and_gives_heatmaps(head, study):
    study.configure(head={"name": head, "auxiliary": "cdne", "max_epochs": 1}, tuning={"max_epochs": 1})
    study.run(1, redo_from=0)
    scores = study.scores("tumor_0", 1).scores
    assert all(np.isfinite(scores.heatmap(1, kind)).all() for kind in scores.heatmaps)
    assert study.round(1).cdne.exists()


def test_the_papers_recipe_selects_and_tunes_as_published(cohort, weights, tmp_path):
    study = make_study(tmp_path / "study", cohort, weights, {"selection": {}}, recipe="paper")
    assert (RECIPES["paper"]["rounds"], study.settings.head.centred) == (4, False)
    study.run(1)
    review = study.review()
    # min(10 log10 36, 36 / 3) patches of every slide are confident, and two classes have five clusters.
    assert review.patches.query("confident").groupby("slide").size().tolist() == [12] * 12
    assert len(review.second.owners) == 5
    before, after = (load_file(study.round(number).model) for number in (0, 1))
    assert not np.array_equal(*(each["encoder.network.conv1.weight"] for each in (before, after)))


def test_bcl_takes_more_each_round(study):
    study.configure(selection={"method": "bcl", "base_count": 3})
    counts = [made.record.tuning.patches for made in study.run(2, redo_from=1).rounds[1:]]
    assert [(count["tumor"], count["normal"]) for count in counts] == [(12, 36), (24, 72)]


def test_bcl_has_a_background_class_when_none_is_normal(weights, tmp_path):
    cohort = make_cohort(tmp_path / "cohort", ("atypical", "tumor"))
    study = make_study(
        tmp_path / "study",
        cohort,
        weights,
        {"selection": {"method": "bcl", "base_count": 10}},
        task="subtypes",
    )
    assert study.run(1).rounds[1].record.tuning.patches == {"atypical": 40, "tumor": 40, "background": 80}
    assert study.export(tmp_path / "out") == 240


def test_wsi_ft_tunes_only_the_last_stage_and_no_statistics(study):
    study.configure(selection={"method": "wsi-ft", "wsi_ft_count": 8})
    status = study.run(1, redo_from=1)
    before, after = (load_file(study.round(number).model) for number in (0, 1))
    changed = [
        name
        for name in before
        if name.startswith("encoder") and not np.array_equal(before[name], after[name])
    ]
    assert {name.split(".")[2] for name in changed} == {"layer4"}
    assert not any("running" in name for name in changed)
    assert sum(status.rounds[1].record.tuning.patches.values()) == 8 * 8
    assert study.scores("tumor_0", 1).scores.patch_classifier is None
