"""The default recipe's selection, on synthetic features whose truth is known."""

import numpy as np
import pytest

from napari_hcft.mining import probe
from napari_hcft.mining.calibration import NullScores, calibrated
from napari_hcft.mining.confidence import evenly
from napari_hcft.mining.linear import fit_linear
from napari_hcft.mining.outcomes import DROPPED, Reason
from napari_hcft.mining.selection import ALL, Bag, select_patches, with_ordinary
from napari_hcft.settings import ClusterSettings, Task

BINARY = Task(classes=("normal", "tumor"))
TASKS = [BINARY, Task(classes=("a", "b", "c")), Task(classes=("a", "b"), kind="subtypes")]
PURE = ClusterSettings(cleaning=False, searching=False)


def cohort(task, signal=4.0, slides=24, patches=200):
    """Lesions of 4 or 50 patches lead each bag. The head's confidence is little better than chance."""
    rng, bags, lesions = np.random.default_rng(0), [], []
    for index in range(slides):
        label, features = index % len(task.classes), rng.standard_normal((patches, 12), np.float32)
        size = (label in task.lesions) * (4, 50)[index // len(task.classes) % 2]
        features[:size, label] += signal
        confidence = rng.standard_normal(patches) + 0.2 * signal * (np.arange(patches) < size)
        bags.append(Bag(label, confidence, 60, features.__getitem__))
        lesions.append(size)
    return bags, np.array(lesions)


def probed(bags, task):
    fitted = probe.fit_probe(bags, range(len(bags)), task)
    evidence = [(bag.label, fitted.scores(bag.read_features(ALL), i)) for i, bag in enumerate(bags)]
    ranked = [
        Bag(own, s[:, own], bag.quota, bag.read_features)
        for bag, (own, s) in zip(bags, evidence, strict=True)
    ]
    return calibrated(select_patches(ranked, task, PURE, 0), evidence, NullScores.of([evidence], task), 0.9)[
        0
    ]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("sampled_numbers", [10**9, 24 * 12 * 160])
def test_positives_are_pure_and_follow_each_lesions_size(task, sampled_numbers, monkeypatch):
    monkeypatch.setattr(probe, "_MAX_SAMPLED_NUMBERS", sampled_numbers)
    bags, lesions = cohort(task)
    selection = probed(bags, task)
    positive = np.isin(selection.label, task.lesions)
    right = (selection.pool.patch < lesions[selection.pool.bag])[positive]
    assert right.mean() > 0.85
    assert right.sum() > 0.8 * lesions.sum()


def test_without_a_signal_next_to_nothing_is_called_positive():
    assert (probed(cohort(BINARY, signal=0)[0], BINARY).label == 1).sum() <= 12


def test_one_slide_per_class_is_enough_for_the_probe():
    bags, _ = cohort(BINARY, slides=4)
    assert probe.fit_probe(bags[2:], [0, 1], BINARY).scores(bags[3].read_features(ALL))[:, 1].argmax() < 50


def test_a_patients_slides_share_a_fold():
    patients = [slide // 3 for slide in range(24)]
    folds = probe.patient_folds([0, 1, 1] * 8, patients)
    assert len(set(zip(patients, folds, strict=True))) == 8
    assert np.bincount(folds).tolist() == [6] * 4


def two_slides(tumour):
    features = np.arange(9, dtype=np.float32)[:, None]
    bags = [Bag(label, -features[:, 0], 3, (features + 100 * label).__getitem__) for label in (0, 1)]
    scores = [np.linspace(0, 0.8, 9), np.r_[tumour, [0] * 6]]
    return bags, [(label, np.c_[-each, each]) for label, each in enumerate(scores)]


@pytest.mark.parametrize(
    ("purity", "tumour", "labels", "reason"),
    [
        (0.6, [0.9, 0.9, 0.75], [1, 1, 1], Reason.CLEAN),
        (0.7, [0.9, 0.9, 0.75], [1, 1, DROPPED], Reason.CLEAN),
        (0.9, [0.5, 0.4, 0.3], [1, DROPPED, DROPPED], Reason.BEST_OF_SLIDE),
    ],
)
def test_a_positive_must_stand_out_from_the_normal_slides_patches(purity, tumour, labels, reason):
    (bags, evidence), settings = two_slides(tumour), ClusterSettings(clusters=2)
    selection, _ = calibrated(
        select_patches(bags, BINARY, settings, 0), evidence, NullScores.of([evidence], BINARY), purity
    )
    assert selection.label[3:].tolist() == labels
    assert selection.reason[3] == reason


def test_the_stricter_group_of_slides_sets_the_bar():
    _, evidence = two_slides([0.9, 0.9, 0.9])
    stricter = [(0, evidence[0][1] + 0.25)]
    assert NullScores.of([evidence], BINARY).pvalues(evidence[1])[0] == 0
    assert NullScores.of([evidence, stricter], BINARY).pvalues(evidence[1])[0] == pytest.approx(2 / 9)


def test_ordinary_negatives_come_from_normal_slides_alone():
    bags, _ = two_slides([1, 1, 1])
    selection = with_ordinary(select_patches(bags, BINARY, ClusterSettings(clusters=2), 0), bags)
    added = selection.reason == Reason.ORDINARY
    assert (selection.pool.bag[added].tolist(), selection.label[added].tolist()) == ([0] * 3, [0] * 3)
    assert selection.pool.patch[added].min() >= 3


def test_an_even_sample_covers_a_grid_both_ways():
    rows, columns = np.divmod(evenly(np.arange(10_000), 100), 100)
    assert min(np.bincount(rows // 25).min(), np.bincount(columns // 25, minlength=4).min()) >= 15


@pytest.mark.parametrize("taught", [[1, 3], [0, 1, 3]])
def test_a_linear_classifier_never_gives_a_label_that_it_was_not_taught(taught):
    labels = np.repeat(taught, 20)
    features = np.eye(5, dtype=np.float32)[labels] * 1000 + 7
    logits = fit_linear(features, labels, 5)(features)
    assert logits.argmax(axis=1).tolist() == labels.tolist()
    assert logits[:, [2, 4]].max() < logits[:, taught].min() - 10
