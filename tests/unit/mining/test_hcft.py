"""The default recipe's selection."""

import numpy as np
import pytest
from feature_bags import BINARY, TASKS, cohort

from napari_hcft.mining import sample
from napari_hcft.mining.confidence import evenly
from napari_hcft.mining.methods import hcft
from napari_hcft.mining.outcomes import Reason


def selected(bags, task=BINARY):
    validation = bags[: len(task.classes)]
    return hcft.select(bags, validation, task, hcft.Settings(clusters=4), iteration=0, seed=0)[0]


def purity_and_recall(selection, lesions, task=BINARY):
    positive = np.isin(selection.label, task.lesions)
    places = zip(selection.pool.bag[positive], selection.pool.patch[positive], strict=True)
    right = np.array([lesions[bag][patch] for bag, patch in places])
    return right.mean(), right.sum() / np.sum(lesions)


def expected_purity(selection):
    return selection.opinions["expected_purity"][selection.label == 1].mean()


@pytest.mark.parametrize("task", TASKS)
def test_positives_are_pure_and_hold_most_of_each_lesion(task):
    bags, lesions = cohort(task)
    selection = selected(bags, task)
    purity, recall = purity_and_recall(selection, lesions, task)
    assert purity > 0.9
    assert recall > 0.6
    for lesion in task.lesions:
        classes = selection.pool.slide_class[selection.label == task.hard_negative(lesion)]
        assert len(classes)
        assert all(task.impossible(own, lesion) for own in classes)


def test_slides_too_large_to_hold_are_learnt_from_in_blocks(monkeypatch):
    monkeypatch.setattr(sample, "_MAX_PATCHES", 24 * 300)
    bags, lesions = cohort(side=40)
    assert len(sample.sample_bags(bags, [bag.confidence for bag in bags]).patch) <= 24 * 300
    purity, recall = purity_and_recall(selected(bags), lesions)
    assert purity > 0.75
    assert recall > 0.6


def test_a_slides_stain_is_not_taken_for_its_lesion_and_the_expected_purity_is_honest():
    bags, lesions = cohort(stain=0.8, slides=48)
    selection = selected(bags)
    purity, recall = purity_and_recall(selection, lesions)
    assert purity > 0.88
    assert recall > 0.5
    assert expected_purity(selection) == pytest.approx(purity, abs=0.1)


@pytest.mark.parametrize("stain", [0, 1])
def test_without_a_signal_no_positive_is_called_pure(stain):
    training, validation = (cohort(signal=0, stain=stain, seed=seed)[0] for seed in (0, 1))
    selection, _ = hcft.select(training, validation, BINARY, hcft.Settings(clusters=4), iteration=0, seed=0)
    assert 0 < np.sum(selection.label == 1) < 0.05 * 12 * 14**2
    assert expected_purity(selection) < 0.75


def test_training_slides_give_their_best_even_if_only_validation_slides_stand_out():
    training, validation = cohort(signal=0, slides=8)[0], cohort(signal=0, stain=30, slides=16)[0]
    settings = hcft.Settings(clusters=4, purity=0.99999)
    selection, _ = hcft.select(training, validation, BINARY, settings, iteration=0, seed=0)
    assert selection.reason[selection.label == 1].tolist() == [Reason.BEST_OF_SLIDE] * 4


def test_one_slide_per_class_is_enough():
    bags, lesions = cohort(slides=2, sizes=[45], signal=5)
    selection = selected(bags)
    assert purity_and_recall(selection, lesions)[0] > 0.8
    assert expected_purity(selection) < 0.7  # So few slides cannot show more.


def test_normal_patches_come_from_every_slide_but_not_from_its_lesion():
    bags, lesions = cohort()
    selection = selected(bags)
    rows = np.flatnonzero(selection.reason == Reason.UNLIKELY)
    assert len(set(selection.pool.bag[rows])) == 12
    assert np.mean([lesions[selection.pool.bag[row]][selection.pool.patch[row]] for row in rows]) < 0.02


def test_an_even_sample_covers_a_grid_both_ways():
    rows, columns = np.divmod(evenly(np.arange(10_000), 100), 100)
    assert min(np.bincount(rows // 25).min(), np.bincount(columns // 25, minlength=4).min()) >= 15
