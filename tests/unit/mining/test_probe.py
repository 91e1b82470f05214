"""Self-training, and the maps and calls that come of it, on slides that it has not seen."""

from dataclasses import replace

import numpy as np
import pytest
from feature_bags import BINARY, cohort

from napari_hcft.metrics.classification import auc
from napari_hcft.mining.calls import fit_call, fit_head_share, lesion_maps
from napari_hcft.mining.context import Context, neighbour_matrix, sigmoid
from napari_hcft.mining.linear import fit_linear
from napari_hcft.mining.probe import fit_probe, patient_folds


def held_out(training, **options):
    """The probe, then new slides' truth, each patch's log-odds alone and in context, and their summaries."""
    bags, lesions = cohort(seed=1, **options)
    probe = fit_probe(training, bags, BINARY)
    pairs = zip(probe.validation_scores, bags, strict=True)
    maps, summaries = zip(
        *(lesion_maps(s, neighbour_matrix(bag.positions), probe.map_contexts) for s, bag in pairs),
        strict=True,
    )
    return (
        probe,
        np.array(lesions),
        np.array(probe.validation_scores)[..., 0],
        np.array(maps)[..., 0],
        summaries,
    )


def test_neighbours_halve_the_maps_error_and_its_threshold_is_a_half():
    _, truth, alone, in_context, _ = held_out(cohort(signal=2)[0], signal=2)
    assert auc(truth.ravel(), alone.ravel()) > 0.9
    assert 1 - auc(truth.ravel(), in_context.ravel()) < (1 - auc(truth.ravel(), alone.ravel())) / 2
    assert np.sum(in_context > 0) == pytest.approx(truth.sum(), rel=0.25)


def test_a_plain_lesions_border_is_not_painted_and_a_single_patch_is():
    _, truth, _, in_context, _ = held_out(cohort(signal=7)[0], signal=7, sizes=[1, 45])
    assert np.sum((in_context > 0) != truth) <= 3


def test_made_up_coordinates_get_next_to_no_weight():
    real, made_up = (fit_probe(cohort(signal=2, shuffled=each)[0], [], BINARY) for each in (False, True))
    assert real.map_contexts[0].neighbour_weight > 1.5
    assert made_up.map_contexts[0].neighbour_weight < 0.4


def test_tiny_lesions_survive_their_neighbours():
    _, truth, alone, in_context, _ = held_out(cohort(signal=2)[0], signal=2, sizes=[2, 4, 6], slides=120)

    def found(scores):
        bar = np.sort(scores[~truth])[-len(scores) // 2]  # One false alarm in two slides.
        return np.mean(np.where(truth, scores, -np.inf).max(axis=1)[1::2] > bar)

    assert found(in_context) >= found(alone) > 0.3


def test_calls_that_are_fitted_out_of_fold_are_calibrated_on_new_slides():
    training, _ = cohort(signal=1.5, slides=60)
    probe, truth, _, _, summaries = held_out(training, signal=1.5, slides=200)
    pairs = zip(probe.training_scores, training, strict=True)
    known = [
        lesion_maps(scores, neighbour_matrix(bag.positions), probe.map_contexts)[1] for scores, bag in pairs
    ]
    call = fit_call(np.array(known), np.arange(60) % 2, BINARY)
    probability, sick = sigmoid(call(np.array(summaries))[:, 1]), truth.any(axis=1)
    assert auc(sick, probability) > 0.8
    assert np.maximum(probability, 1 - probability).mean() == pytest.approx(
        np.mean((probability > 0.5) == sick), abs=0.07
    )


def test_verdicts_teach_what_slide_labels_cannot():
    bags, lesions = cohort(signal=2, sizes=[2], slides=8)
    asked = [lesion | (np.arange(len(lesion)) % 20 == 0) for lesion in lesions]
    judged = [
        replace(bag, verdicts=np.where(some, lesion, bag.verdicts))
        for bag, lesion, some in zip(bags, lesions, asked, strict=True)
    ]
    before, after = (held_out(each, signal=2)[1:3] for each in (bags, judged))
    assert auc(*map(np.ravel, after)) > max(0.85, auc(*map(np.ravel, before)) + 0.05)


def test_a_patients_slides_share_a_fold_that_does_not_teach_their_probe():
    bags = [replace(bag, patient=index // 3) for index, bag in enumerate(cohort()[0])]
    folds, taught = patient_folds(bags)
    assert len({(bag.patient, fold) for bag, fold in zip(bags, folds, strict=True)}) == 8
    assert np.bincount(folds).tolist() == [6] * 4
    assert np.array_equal(taught, folds != np.arange(4)[:, None])


def test_a_context_is_carried_over_to_scores_on_another_scale():
    before = np.random.default_rng(0).standard_normal(400).astype(np.float32)
    context, neighbours = Context(0.1, 1, 0.5, 3, 2, 4, -5), neighbour_matrix(np.argwhere(np.ones((20, 20))))
    after = 3 * before - 7
    carried = context.carried_over(before, after)
    expected = context.log_odds(before, neighbours, context.baseline(before))
    assert carried.log_odds(after, neighbours, carried.baseline(after)) == pytest.approx(expected, abs=1e-3)


def test_the_better_of_the_map_and_the_head_has_more_say():
    labels = np.arange(100) % 2
    right, guess = np.eye(2)[labels] * 0.8 + 0.1, np.full((100, 2), 0.5)
    assert fit_head_share(np.log(guess), right, labels) > 0.9
    assert fit_head_share(np.log(right), guess, labels) < 0.1


@pytest.mark.parametrize("taught", [[1, 3], [0, 1, 3]])
def test_a_linear_classifier_never_gives_a_label_that_it_was_not_taught(taught):
    labels = np.repeat(taught, 20)
    features = np.eye(5, dtype=np.float32)[labels] * 1000 + 7
    logits = fit_linear(features, labels, 5)(features)
    assert logits.argmax(axis=1).tolist() == labels.tolist()
    assert logits[:, [2, 4]].max() < logits[:, taught].min() - 10
