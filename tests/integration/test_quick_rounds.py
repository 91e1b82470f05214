import pytest
from scenes import PATCH, hcft

from napari_hcft import HcftError, load_model
from napari_hcft.progress import Stage
from napari_hcft.slides.tiff import TiffSlide


def kinds(status):
    return ["quick" if made.record.quick else "full" for made in status.rounds]


def feature_folders(study):
    return {folder.name for folder in (study.path / "features").iterdir()}


def test_a_quick_round_reads_no_pixel_and_predicts_like_any_other(study, cohort, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(TiffSlide, "fill", None)
        status = study.run(quick=True, redo_from=1)
    assert (kinds(status), status.best_round) == (["full", "quick"], 1)
    before, after = (made.test for made in study.evaluate().rounds)
    assert after.auc >= before.auc
    assert after.patch_auc == after.patches["in-context"].auc > 0.95
    (prediction,) = load_model(study.path).predict(cohort / "slides" / "tumor_7.tif")
    assert prediction.scores.heatmap(1) == pytest.approx(study.scores("tumor_7").scores.heatmap(1), abs=1e-4)
    assert "1 (quick, best)" in hcft("status", study.path).stdout
    assert "(quick)" in study.report().read_text(encoding="utf-8")


def test_verdicts_show_in_the_next_quick_round_and_without_any_there_is_none(study):
    def mimics():
        scored = study.scores("normal_7", len(study.status().rounds) - 1)
        return scored.scores.heatmap(1, "patch-classifier")[scored.grid.patch_at(5 * PATCH, 6 * PATCH)]

    study.run(quick=True, redo_from=1)
    assert len(study.run(quick=True).rounds) == 2
    before, review = mimics(), study.review()
    for slide in (f"{kind}_{index}" for kind in ("normal", "tumor") for index in range(4)):
        for column in (5, 6):
            review.judge(review.patch_at(slide, column * PATCH, 6 * PATCH), "relabel", "tumor")
    assert len(study.run(quick=True).rounds) == 3
    assert before < 0.5 < mimics()


def test_quick_rounds_leave_the_full_ones_as_they_would_have_been(study, finished):
    study.configure(rounds=1)
    study.run(2, quick=True, redo_from=1)
    assert kinds(study.run()) == ["full", "quick", "quick", "full"]
    assert len(study.run().rounds) == 4
    assert study.review(3).patches["confident"].sum() == finished.review(1).patches["confident"].sum()


def test_the_papers_quick_round_learns_from_the_reviewed_patches_and_its_next_full_one_chooses_anew(study):
    study.configure(recipe="paper", tuning={"max_epochs": 1}, selection={"base_count": 3})
    study.run(1, redo_from=0)
    study.run(quick=True)
    assert study.review(2).patches.equals(study.review(1).patches)
    study.run(3, quick=True, review=True)
    assert study.run(3, review=True).awaiting_review
    assert study.review(3).patches["confident"].sum() > study.review(1).patches["confident"].sum()


def test_a_round_that_awaits_review_can_end_quickly_but_a_tuned_one_cannot(study):
    study.run(2, review=True)
    assert kinds(study.run(quick=True)) == ["full", "full", "quick"]
    with pytest.raises(ZeroDivisionError):
        study.run(3, progress=lambda progress: 1 / (progress.stage != Stage.HEAD))
    with pytest.raises(HcftError, match="round 3 has begun to fine-tune"):
        study.run(quick=True)


def test_an_interrupted_quick_round_ends_as_one(study):
    with pytest.raises(ZeroDivisionError):
        study.run(quick=True, progress=lambda progress: 1 / (progress.stage != Stage.SCORE))
    review = study.review()
    review.judge(review.patches.query("split == 'train'")[:1], "unsure")
    status = study.run()
    assert kinds(status) == ["full", "full", "quick", "full"]
    assert len(status.rounds[2].record.tuning.verdicts) == 1


def test_redoing_a_quick_round_keeps_its_parents_features(study):
    before, stages = feature_folders(study), set()
    study.run(quick=True)
    study.run(quick=True, redo_from=2, progress=lambda progress: stages.add(progress.stage))
    assert feature_folders(study) == before
    assert Stage.ENCODE not in stages


def test_only_the_frozen_the_best_and_the_latest_features_are_kept(study, tmp_path):
    study.configure(tuning={"max_epochs": 1}, prefer_later=False)
    status = study.run(3)
    keys = [made.record.head.encoder_key for made in status.rounds]
    assert feature_folders(study) == {keys[0], keys[status.best_round], keys[3]}
    spent = 1 if status.best_round != 1 else 2
    assert study.export(tmp_path / "out", "trident", round=spent) == 16


def test_a_quick_round_does_not_depend_on_how_the_encoder_is_tuned(study):
    study.run(quick=True, redo_from=1)
    study.configure(tuning={"max_epochs": 1})
    status = study.run(2)
    assert [(made.record.plan.kind, made.outdated) for made in status.rounds] == [
        ("frozen", []),
        ("quick", []),
        ("full", []),
    ]
    assert [made.record.plan.parent for made in status.rounds] == [None, 0, 0]


def test_an_undone_verdict_outdates_the_round_that_learnt_it_and_no_later_one(study):
    review = study.review()
    review.judge(review.patch_at("tumor_0", 40, 40), "relabel", "normal")
    assert study.status().new_verdicts == 1
    assert study.run(quick=True).new_verdicts == 0
    review.undo()
    status = study.run(quick=True)
    assert [len(made.outdated) for made in status.rounds] == [0, 0, 1, 0]
    assert "undone" in status.rounds[2].outdated[0]
