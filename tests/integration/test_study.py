import json
import shutil
from collections import Counter

import numpy as np
import pytest
from scenes import edit_rows, make_cohort, make_study, read_rows, write_tiff

from napari_hcft import HcftError, Study, load_model
from napari_hcft.progress import Stage
from napari_hcft.slides.tissue import Tissue


def models(study):
    return [folder.model.read_bytes() for folder in study.state.folder.rounds()]


def modification_times(folder):
    return {
        path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file() and path.name != ".lock"
    }


def test_a_round_finds_the_lesions_and_their_hard_negatives(finished):
    evaluation = finished.evaluate(all_rounds=True)
    assert [made.test.auc for made in evaluation.rounds] == [1, 1]
    assert evaluation.rounds[0].test.patch_auc > 0.95
    assert finished.round(1).read_record().tuning.patches["tumor hard negative"] > 0
    assert (
        finished.round(0).read_record().head.encoder_key != finished.round(1).read_record().head.encoder_key
    )
    assert not finished.round(1).scratch.exists()


@pytest.mark.parametrize(
    ("classes", "task", "labels"),
    [
        (("normal", "atypical", "tumor"), {}, 5),
        (("atypical", "normal", "tumor"), {"task": "subtypes", "normal": "normal"}, 5),
        (("atypical", "tumor"), {"task": "subtypes"}, 4),
    ],
)
def test_graded_and_subtype_tasks_run(classes, task, labels, weights, tmp_path):
    study = make_study(
        tmp_path / "study", make_cohort(tmp_path / "cohort", classes), weights, classes=classes, **task
    )
    study.run(1)
    assert study.scores("tumor_0", 1).scores.patch_classifier.shape == (36, labels)
    assert study.evaluate().rounds[0].test.auc == 1


def test_running_again_does_nothing(study):
    before = modification_times(study.path)
    study.run(1)
    assert modification_times(study.path) == before


def test_test_labels_change_no_trained_weight(finished, own_cohort, weights, tmp_path):
    flipped = {
        f"{a}_{i}": {"label": b} for a, b in (("normal", "tumor"), ("tumor", "normal")) for i in (6, 7)
    }
    edit_rows(own_cohort / "labels.csv", **flipped)
    other = make_study(tmp_path / "other", own_cohort, weights)
    other.run(1)
    assert models(other) == models(finished)
    assert other.evaluate().rounds[0].test.auc == 0


def test_a_corrected_label_outdates_rounds_and_encodes_nothing_again(study):
    edit_rows(study.path / "slides.csv", tumor_0={"label": "normal"}, tumor_7={"label": "normal"})
    assert [made.outdated for made in study.status().rounds] == [["the slide tumor_0 was changed"]] * 2
    stages, before = Counter(), models(study)
    status = study.run(0, redo_from=0, progress=lambda progress: stages.update([progress.stage]))
    assert stages[Stage.HEAD]
    assert not stages[Stage.ENCODE]
    assert [made.outdated for made in status.rounds] == [[]]
    assert models(study)[0] != before[0]
    assert len(list((study.path / "features").iterdir())) == 1


def test_a_painted_mask_encodes_just_its_slide_again(study):
    tissue = study.tissue("normal_0")
    mask = tissue.mask.copy()
    mask[: len(mask) // 2] = False
    study.keep_tissue("normal_0", Tissue(mask, tissue.downsample))
    assert study.status().rounds[0].outdated
    before = modification_times(study.path / "features")
    study.run(0, redo_from=0)
    assert [
        p.stem for p, time in modification_times(study.path / "features").items() if before[p] != time
    ] == ["normal_0"]
    assert len(study.scores("normal_0", 0).grid) == 18


def test_settings_outdate_only_the_rounds_that_used_them(study):
    study.configure(tuning={"learning_rate": 1e-3})
    assert [made.outdated for made in study.status().rounds] == [[], ["the tuning settings changed"]]
    study.configure(patches={"size": 64})
    with pytest.raises(HcftError, match="--redo-from 0"):
        study.run(2)


def test_a_round_is_not_tested_on_a_patient_that_it_learnt_from(study):
    edit_rows(study.path / "slides.csv", tumor_0={"split": "test"}, tumor_6={"patient_id": "p_tumor_0"})
    result = study.evaluate().rounds[0].test
    assert (result.slides, result.left_out) == (3, 2)


def test_a_failed_redo_deletes_nothing(study, tmp_path):
    before = models(study)
    study.configure(encoder={"weights": str(tmp_path / "gone.safetensors")})
    with pytest.raises(HcftError, match=r"gone\.safetensors"):
        study.run(1, redo_from=0)
    assert models(study) == before


def test_a_slide_that_vanishes_is_named_and_the_rest_finish(own_cohort, weights, tmp_path):
    study = make_study(tmp_path / "study", own_cohort, weights)
    slide = own_cohort / "slides" / "tumor_5.tif"
    content = slide.read_bytes()
    with pytest.raises(HcftError, match=r"tumor_5\.tif: no such file"):
        study.run(
            0, progress=lambda progress: progress.stage == Stage.ENCODE and slide.unlink(missing_ok=True)
        )
    assert list(study.status().failures) == ["tumor_5"]
    assert study.evaluate().rounds[0].val.left_out == 1
    slide.write_bytes(content)
    assert study.run(0).rounds[0].outdated == ["the slide tumor_5 was added"]
    assert study.run(0, redo_from=0).failures == {}


def test_a_lost_drive_stops_the_run_before_anything_is_deleted(study, tmp_path):
    config = study.path / "study.toml"
    config.write_text(config.read_text().replace('/slides"', '/unplugged"'))
    before = models(study)
    with pytest.raises(HcftError, match="12 of 12 slides failed"):
        study.run(1, redo_from=0)
    assert models(study) == before
    assert study.evaluate().rounds[0].test.slides == 4


def test_two_runs_cannot_share_a_study(study):
    with study.state.folder.locked():
        assert Study(study.path).status().running
        with pytest.raises(HcftError, match="already running"):
            Study(study.path).run(2)


def test_the_model_file_alone_gives_the_studys_scores(finished, cohort, tmp_path):
    model = load_model(shutil.copy(finished.round(1).model, tmp_path / "shared.safetensors"))
    (prediction,) = model.predict(cohort / "slides" / "tumor_7.tif")
    stored = finished.scores("tumor_7", 1)
    assert np.array_equal(prediction.grid.coords, stored.grid.coords)
    assert prediction.scores.heatmap(1) == pytest.approx(stored.scores.heatmap(1), abs=1e-5)
    assert prediction.probability["tumor"] == pytest.approx(stored.scores.slide_probability[1], abs=1e-5)
    assert str(finished.settings.encoder.weights).encode() not in model.path.read_bytes()


def test_a_blank_slide_stays_in_the_predictions_with_its_cause(finished, cohort, tmp_path):
    blank = write_tiff(tmp_path / "=blank.tif", np.full((128, 128, 3), 244, np.uint8))
    with pytest.raises(HcftError, match="1 of 2 slides failed"):
        load_model(finished.path).predict([blank, cohort / "slides" / "tumor_7.tif"], tmp_path / "out")
    good, bad = read_rows(tmp_path / "out" / "predictions.csv")
    assert (good["slide_id"], good["patches"], good["error"]) == ("tumor_7", "36", "")
    assert (bad["slide_id"], bad["prediction"]) == ("'=blank", "")
    assert "no tissue" in bad["error"]


def test_other_files_are_not_taken_for_models(weights, finished, tmp_path):
    with pytest.raises(HcftError, match="not a napari-hcft model"):
        load_model(weights)
    newer = tmp_path / "newer.safetensors"
    newer.write_bytes(finished.round(0).model.read_bytes().replace(b'format\\": 2', b'format\\": 9'))
    with pytest.raises(HcftError, match="format 9"):
        load_model(newer)


@pytest.mark.parametrize(
    ("later", "prefer_later", "best"),
    [((0.45, 0.6), True, 1), ((0.45, 0.6), False, 0), ((0.1, 0.2), True, 0)],
)
def test_a_later_round_is_preferred_only_while_it_is_not_clearly_worse(study, later, prefer_later, best):
    for number, tumours in enumerate([(0.5, 0.6), later]):  # Round 0's AUC is 0.875, give or take 0.165.
        chances = dict(zip(("normal_4", "normal_5", "tumor_4", "tumor_5"), (0.3, 0.5, *tumours), strict=True))
        path = study.round(number).predictions
        stored = json.loads(path.read_bytes())
        for slide, chance in chances.items():
            stored["slides"][slide]["probability"] = [1 - chance, chance]
        path.write_text(json.dumps(stored))
    study.configure(prefer_later=prefer_later)
    assert study.status().best_round == best
