"""What the default recipe is for, through whole studies."""

import numpy as np
import pytest
from scenes import GLASS, PATCH, asap, make_tiny_study, square, write_rows, write_tiff

from napari_hcft import load_model


def striped_cohort(folder):
    """Tumour differs from the rest only in its grain, which a random encoder's few features hardly show."""
    rng, rows, stripes = np.random.default_rng(0), [], np.resize([1, 1, -1, -1], PATCH)
    for outlines in ("annotations", "teaching"):
        (folder / outlines).mkdir(parents=True)
    for index, split in enumerate(["train"] * 8 + ["val"] * 4 + ["test"] * 4):
        name, label = f"slide_{index}", ("normal", "tumor")[index % 2]
        grain = rng.choice([1, -1], (3 * PATCH, 3 * PATCH)).repeat(2, 0).repeat(2, 1)
        if label == "tumor":
            top, left = rng.integers(0, 3, 2) * PATCH
            grain[top : top + 4 * PATCH, left : left + 4 * PATCH] = np.tile(stripes, 4)
            outline = square(left + PATCH, top + PATCH, 4 * PATCH)
            outlines = "teaching" if split == "train" else "annotations"
            (folder / outlines / f"{name}.xml").write_text(asap((label, outline)))
        colours = rng.uniform((130, 50, 130), (210, 120, 210), (6, 6, 3)).repeat(PATCH, 0).repeat(PATCH, 1)
        pixels = np.full((8 * PATCH, 8 * PATCH, 3), GLASS, np.uint8)
        pixels[PATCH:-PATCH, PATCH:-PATCH] = colours + 30 * grain[..., None]
        write_tiff(folder / "slides" / f"{name}.tif", pixels)
        rows.append({"slide_id": name, "patient_id": name, "label": label, "split": split})
    write_rows(folder / "labels.csv", rows)
    return folder


def test_fine_tuning_solves_what_the_frozen_encoder_cannot_even_with_true_labels(tiny_encoder, tmp_path):
    tuning = {"max_epochs": 12, "last_stages": 0, "learning_rate": 0.01}
    settings = {"selection": {"clusters": 3}, "tuning": tuning}
    cohort = striped_cohort(tmp_path / "cohort")
    options = {"teach_from": cohort / "teaching", "complete_outlines": True}
    study = make_tiny_study(tmp_path / "study", cohort, tiny_encoder, settings, **options)
    study.run(quick=True)
    study.run(2)
    frozen, probed, tuned = (made.test for made in study.evaluate(all_rounds=True).rounds)
    assert frozen.patch_auc < 0.8
    assert tuned.patches["patch-classifier"].auc > max(0.95, probed.patches["patch-classifier"].auc + 0.05)


def test_the_default_map_is_a_probability_that_a_model_file_repeats(study, cohort):
    study.run(quick=True, redo_from=1)
    scores = study.scores("tumor_7", 1).scores
    assert np.sum(scores.heatmap(1) > 0.5) == pytest.approx(9, abs=2)
    assert scores.heatmap(0) + scores.heatmap(1) == pytest.approx(1)
    assert not np.allclose(scores.heatmap(1), scores.heatmap(1, "patch-classifier"))
    assert study.scores("normal_7", 1).scores.heatmap(1).max() < 0.5
    (prediction,) = load_model(study.round(1).model).predict(cohort / "slides" / "tumor_7.tif")
    assert prediction.scores.heatmap(1) == pytest.approx(scores.heatmap(1), abs=1e-3)
    assert prediction.scores.slide_probability == pytest.approx(scores.slide_probability, abs=1e-3)


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_round_expects_a_purity_and_suggests_patches_without_annotations(
    recipe, cohort, tiny_encoder, tmp_path
):
    study = make_tiny_study(tmp_path / "study", cohort, tiny_encoder, annotations=None, recipe=recipe)
    study.run(quick=True)
    labels = study.evaluate(all_rounds=True).rounds[1].pseudo_labels
    assert (labels.positives > 0, labels.purity) == (True, None)
    assert 0 < labels.expected_purity <= 1
    review = study.review()
    first = review.suggest(5)
    assert review.judge(first, "relabel", "normal") == 5
    following = review.suggest(5)
    assert len(following) == 5
    assert following.merge(first, on=["slide", "x", "y"]).empty
