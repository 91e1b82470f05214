"""Scoring a finished model on another cohort, telling unfamiliar tissue, and taking the encoder along."""

import json
import shutil

import h5py
import numpy as np
import pytest
import timm
import torch
from PIL import Image
from scenes import PATCH, corrupt, edit_rows, hcft, make_cohort, read_rows, write_rows, write_tiff

from napari_hcft import HcftError, Study, extract, load_model, open_slide, validate
from napari_hcft.exchange.timm_folder import write_encoder
from napari_hcft.models.classifier import Classifier
from napari_hcft.models.presets import PRESETS
from napari_hcft.store.model_file import write_model


@pytest.fixture
def elsewhere(tmp_path):
    folder = make_cohort(tmp_path / "elsewhere", seed=1)
    rows = read_rows(folder / "labels.csv")
    rows = [
        row | {"patient_id": f"q{index}", "Hospital": f"<b>{index // 8}"} for index, row in enumerate(rows)
    ]
    write_rows(folder / "labels.csv", rows)
    return folder


def validated(model, folder, **options):
    return validate(
        model, slides=folder / "slides", labels=folder / "labels.csv", out=folder / "out", **options
    )


def test_the_command_scores_calls_and_maps_and_changes_nothing(finished, elsewhere):
    model, out = finished.round().model, elsewhere / "out"
    before = model.read_bytes()
    folders = [part for name in ("slides", "annotations") for part in (f"--{name}", elsewhere / name)]
    done = hcft("validate", finished.path, *folders, "--labels", elsewhere / "labels.csv", "--out", out)
    assert done.returncode == 0, done.stderr
    results, rows = json.loads((out / "results.json").read_text()), read_rows(out / "predictions.csv")
    assert results.keys() >= {"slides", "accuracy", "auc", "f1", "loss", "left_out", "confusion", "intervals"}
    assert results["slides"] == len(rows) == 16
    assert results["accuracy"] == np.mean([row["prediction"] == row["label"] for row in rows])
    assert results["patch_auc"] > 0.9
    assert [site["slides"] for site in results["sites"]["results"].values()] == [[4, 4], [4, 4]]
    page = (out / "report.html").read_text(encoding="utf-8")
    assert ("&lt;b&gt;0" in page, "<b>" in page, str(elsewhere) in page) == (True, False, False)
    assert model.read_bytes() == before


def test_a_studys_own_test_slides_give_the_figures_of_evaluate(finished, own_cohort):
    table = own_cohort / "labels.csv"
    write_rows(table, [row for row in read_rows(table) if row["split"] == "test"])
    ours = validated(finished.path, own_cohort, annotations=own_cohort / "annotations").result
    evaluation = finished.evaluate()
    theirs = evaluation.rounds[evaluation.best_round].test
    assert (ours.confusion, ours.auc, ours.intervals) == (theirs.confusion, theirs.auc, theirs.intervals)
    assert (ours.loss, ours.patch_auc) == pytest.approx((theirs.loss, theirs.patch_auc), abs=0.01)


def test_what_the_model_learnt_from_is_refused_under_any_name(finished, cohort, elsewhere, tmp_path):
    copy = shutil.copy(finished.round().model, tmp_path / "copy.safetensors")
    assert b"tumor_0" not in copy.read_bytes()
    edit_rows(elsewhere / "labels.csv", normal_7={"patient_id": "P-Tumor-04"})
    with pytest.raises(HcftError, match="other slides of these patients: P-Tumor-04"):
        validated(finished.path, elsewhere)
    shutil.copy(cohort / "slides/tumor_0.tif", elsewhere / "slides/tumor_6.tif")
    with pytest.raises(HcftError, match="learnt from 1 of these slides: tumor_6"):
        validated(copy, elsewhere)
    assert not (elsewhere / "out").exists()


def test_other_names_for_classes_are_mapped_and_a_failed_slide_is_named(finished, elsewhere):
    edit_rows(elsewhere / "labels.csv", tumor_1={"label": "IDC"})
    with pytest.raises(HcftError, match="'IDC' is none of the classes"):
        validated(finished.model(), elsewhere)
    corrupt(elsewhere / "slides/normal_2.tif", range(16))
    made = validated(finished.model(), elsewhere, groups={"tumor": ["idc"]})
    assert (made.result.left_out, list(made.failures)) == (1, ["normal_2"])
    assert list(map(sum, made.result.confusion)) == [7, 8]


def test_unlike_tissue_is_marked_by_slide_and_by_patch(finished, elsewhere, tmp_path):
    stripes = np.full((8 * PATCH, 8 * PATCH, 3), (200, 90, 160), np.uint8)
    stripes[::4] = stripes[1::4] = (120, 30, 90)
    with open_slide(elsewhere / "slides/normal_0.tif") as slide:
        partly = slide.read_patches([[0, 0]], 8 * PATCH, 8 * PATCH)[0]
    partly[PATCH : 2 * PATCH, PATCH : 3 * PATCH] = stripes[:PATCH, : 2 * PATCH]
    write_tiff(elsewhere / "slides/stripes.tif", stripes)
    write_tiff(elsewhere / "slides/partly.tif", partly)
    made = {p.slide: p for p in load_model(finished.path).predict(elsewhere / "slides", tmp_path / "out")}
    marks = {row["slide_id"]: row["unfamiliar"] for row in read_rows(tmp_path / "out/predictions.csv")}
    assert marks == dict.fromkeys(made, "false") | {"stripes": "true"}
    unfamiliarity = made["partly"].scores.unfamiliarity
    assert unfamiliarity[:2].min() > max(1, unfamiliarity[2:].max())


def timm_features(folder, patches):
    network = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    with torch.no_grad():
        return network(torch.stack([transform(Image.fromarray(patch)) for patch in patches])).numpy()


def test_the_tuned_encoder_gives_the_same_features_in_timm_and_by_either_name(finished, cohort, tmp_path):
    assert finished.export(tmp_path / "encoder", "encoder", round=1) == 1
    path, found = cohort / "slides/tumor_0.tif", []
    for index, encoder in enumerate((tmp_path / "encoder", finished.round(1).model, finished.round(0).model)):
        options = {"mpp": 1, "patch_size": PATCH, "encoder": str(encoder), "precision": "float32"}
        with h5py.File(extract(path, tmp_path / str(index), **options)[0]) as file:
            found.append(file["features"][()])
            coords = file["coords"][()]
    with open_slide(path) as slide:
        theirs = timm_features(tmp_path / "encoder", slide.read_patches(coords, PATCH, PATCH))
    assert np.array_equal(found[0], found[1])
    assert np.allclose(theirs, found[0], atol=1e-3)
    assert not np.allclose(theirs, found[2], atol=1e-3)


def test_resnet_50_without_its_last_stage_loads_in_timm(finished, tmp_path):
    classifier = Classifier(finished.settings.model_spec(PRESETS["resnet50"].spec, 0))
    write_model(tmp_path / "model.safetensors", classifier.spec, classifier.weights())
    (tmp_path / "out").mkdir()
    write_encoder(tmp_path / "out", tmp_path / "model.safetensors")
    patches = np.random.default_rng(0).integers(256, size=(2, PATCH, PATCH, 3), dtype=np.uint8)
    with torch.no_grad():
        ours = classifier.encoder(classifier.encoder.images(torch.from_numpy(patches))).numpy()
    assert np.allclose(timm_features(tmp_path / "out", patches), ours, atol=1e-5)
    assert ours.shape == (2, 1024)


def test_a_study_on_a_model_file_knows_whom_that_learnt_from(finished, cohort, tmp_path):
    settings = {"patches": {"mpp": 1, "size": PATCH}, "encoder": {"name": str(finished.round(1).model)}}
    study = Study.create(
        tmp_path / "s", slides=cohort / "slides", labels=cohort / "labels.csv", settings=settings
    )
    with pytest.raises(HcftError, match="has learnt from patients"):
        study.compare(folds=3)
