import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from napari_hcft.metrics.classification import slide_metrics
from napari_hcft.metrics.intervals import intervals
from napari_hcft.metrics.patches import FROC_RATES, AnnotatedMap, patch_metrics
from napari_hcft.settings import Task
from napari_hcft.slides.grid import Grid
from napari_hcft.slides.lesions import number_lesions

BINARY = Task(classes=("normal", "tumor"))


@given(st.integers(2, 5), st.integers(0, 10_000))
def test_slide_metrics_agree_with_scikit_learn(classes, seed):
    rng = np.random.default_rng(seed)
    truth = np.r_[np.arange(classes), rng.integers(classes, size=20)]
    weights = rng.integers(1, 5, (len(truth), classes))  # Few values, so that there are ties.
    probability = weights / weights.sum(axis=1, keepdims=True)
    ours, predicted = slide_metrics(truth, probability), probability.argmax(axis=1)
    assert ours.accuracy == pytest.approx(metrics.accuracy_score(truth, predicted))
    assert ours.f1 == pytest.approx(metrics.f1_score(truth, predicted, average="macro"))
    assert ours.loss == pytest.approx(metrics.log_loss(truth, probability))
    assert ours.auc == pytest.approx(metrics.roc_auc_score(np.eye(classes)[truth], probability))


def test_one_class_has_no_auc():
    assert slide_metrics(np.array([1, 1]), np.array([[0.2, 0.8], [0.6, 0.4]])).auc is None


def test_the_cpm_example():
    alarms = [[0.9], [0.7], [0.65, 0.2], [0.5, 0.4]]
    maps = [annotated(scores + [0] * 40, 0) for scores in alarms]
    maps += [annotated([best, 0.1] + [0] * 40, 2) for best in (0.95, 0.8, 0.6, 0.3)]
    measured = patch_metrics(maps, BINARY)
    assert measured.froc["slide"][::4] == [0.5, 0.5, 0.75, 1, 1, 1, 1]
    assert measured.cpm["slide"] == pytest.approx(0.8214, abs=1e-4)
    assert measured.froc["patch"][::4] == [0.25, 0.25, 0.375, 1, 1, 1, 1]


def annotated(scores, tumour_patches):
    truth = np.where(np.arange(len(scores)) < tumour_patches, 1, -1)
    return AnnotatedMap(
        np.c_[1 - np.array(scores), scores], truth, np.minimum(truth, 0), int(tumour_patches > 0)
    )


@given(st.integers(0, 10_000))
def test_patch_metrics_agree_with_scikit_learn(seed):
    scores = np.random.default_rng(seed).integers(11, size=60) / 10
    ours, truth = patch_metrics([annotated(scores, 20)], BINARY), np.arange(60) < 20
    assert ours.auc == pytest.approx(metrics.roc_auc_score(truth, scores))
    assert ours.accuracy == pytest.approx(metrics.accuracy_score(truth, scores > 0.5))
    assert ours.f1 == pytest.approx(metrics.f1_score(truth, scores > 0.5))
    false_rate, sensitivity, _ = metrics.roc_curve(truth, scores, drop_intermediate=False)
    assert ours.froc["patch"] == pytest.approx(
        [sensitivity[false_rate * 40 <= rate + 1e-9].max() for rate in FROC_RATES]
    )


def test_lesions_are_grown_merged_and_filled_and_isolated_cells_ignored():
    ring = shapely.box(0, 0, 900, 900).difference(shapely.box(100, 100, 800, 800))
    area = shapely.union_all([ring, shapely.box(960, 0, 1100, 100), shapely.box(2000, 0, 2100, 100)])
    grid = Grid(np.array([[400, 400], [1000, 0], [2000, 0], [1500, 0]]), 100, 100, 1.0)
    numbers, count = number_lesions(grid, {1: area})
    assert (numbers.tolist(), count) == ([0, 0, -2, -1], 1)


def test_intervals_resample_patients_and_pair_rounds():
    rng = np.random.default_rng(0)
    truth = np.arange(60) % 2
    chance = (0.3 * truth + 0.7 * rng.random(60))[:, None]
    probability, patients = np.c_[1 - chance, chance], list(map(str, range(60)))
    alone = intervals(truth, probability, patients)
    assert alone["auc"][0] < slide_metrics(truth, probability).auc < alone["auc"][1]
    # Five copies of each patient's slide are no more evidence than one.
    copied = intervals(np.tile(truth, 5), np.tile(probability, (5, 1)), patients * 5)
    assert copied["auc"] == pytest.approx(alone["auc"])
    assert intervals(truth, probability, patients, baseline=probability)["auc"] == (0, 0)
    assert intervals(truth, probability, patients, baseline=probability[:, ::-1])["auc"][0] > 0
