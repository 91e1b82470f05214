"""A second opinion on which patches are lesion, from classifiers that never saw the slide that they judge.

A head needs only one patch to call a slide, so it misses most of a lesion, and it knows its training
slides by heart. The probe starts from the head's confident patches. It learns them against the patches
that cannot be lesion, takes in whatever then stands out on the slides that it left out, and learns again.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_hcft.mining.calibration import pvalues, qvalues
from napari_hcft.mining.clusters import Features, Indices
from napari_hcft.mining.confidence import evenly, most_confident
from napari_hcft.mining.linear import Linear, fit_linear
from napari_hcft.mining.selection import Bag, Pool
from napari_hcft.settings import Task

_FOLDS = 4
_PASSES = 5
# Far looser than what is asked of positives: the probe learns more from many noisy ones than from a few.
_FALSE_DISCOVERY_RATE = 0.4
_MAX_SAMPLED_NUMBERS = 40_000_000


@dataclass(frozen=True)
class Probe:
    weight: Features
    """Folds by classes by features. Known negatives score 0, give or take 1."""
    bias: Features
    folds: Indices
    """For each training slide, the fold that never saw its patient."""

    def scores(self, features: Features, training_slide: int | None = None) -> Features:
        """Patches by classes. The normal class has no probe, and scores 0."""
        folds = slice(None) if training_slide is None else [self.folds[training_slide]]
        return Linear(self.weight[folds].mean(axis=0), self.bias[folds].mean(axis=0))(features)


def patient_folds(labels: Sequence[int], patients: Sequence[int]) -> Indices:
    """Each slide's fold. Patients are dealt in turn, class by class."""
    in_turn = dict.fromkeys(patients[slide] for slide in np.argsort(labels, kind="stable"))
    fold_of = {patient: turn % _FOLDS for turn, patient in enumerate(in_turn)}
    return np.array([fold_of[patient] for patient in patients])


def fit_probe(bags: Sequence[Bag], patients: Sequence[int], task: Task) -> Probe:
    folds = patient_folds([bag.label for bag in bags], patients)
    sample, typical = _sample(bags, task)
    weight = np.zeros((_FOLDS, len(task.classes), sample.features.shape[1]), np.float32)
    bias = np.zeros(weight.shape[:2], np.float32)
    for lesion in task.lesions:
        negative = np.array([task.impossible(bag.label, lesion) for bag in bags])[sample.bag]
        positive, scores = (
            sample.confident & (sample.slide_class == lesion),
            np.empty(len(negative), np.float32),
        )
        for _ in range(_PASSES):
            for fold in range(_FOLDS):
                left_out = folds[sample.bag] == fold
                judge = _judge(sample.features, positive, negative, left_out, typical)
                weight[fold, lesion], bias[fold, lesion] = judge.weight, judge.bias
                scores[left_out] = judge(sample.features[left_out])
            pvalue = pvalues(scores, np.sort(scores[negative & typical]))
            found = np.zeros_like(positive)
            for index, bag in enumerate(bags):
                if bag.label == lesion:
                    rows = sample.bag == index
                    found[rows] = qvalues(pvalue[rows], len(bag.confidence)) <= _FALSE_DISCOVERY_RATE
            if len(set(folds[sample.bag[found]])) < 2:  # Or one fold would be left to judge itself.
                break
            positive = found
    return Probe(weight, bias, folds)


def _judge(
    features: Features, positive: np.ndarray, negative: np.ndarray, left_out: np.ndarray, typical: np.ndarray
) -> Linear:
    """With too few slides to leave any out, it learns from all."""
    taught = (positive | negative) & ~left_out
    if not ((positive & taught).any() and (negative & taught).any()):
        taught = positive | negative
    features, usual = features[taught], (negative & typical)[taught]
    weight = fit_linear(features, positive[taught].astype(np.intp), 2).weight[1]
    known = (features @ weight)[usual]
    spread = known.std() + 1e-6
    return Linear(weight / spread, -known.mean() / spread)


def _sample(bags: Sequence[Bag], task: Task) -> tuple[Pool, np.ndarray]:
    """Each slide's likeliest lesion patches, and a fair sample of all, which the second result marks."""
    pools, typical, width = [], [], bags[0].read_features(slice(1)).shape[1]
    count = max(1, _MAX_SAMPLED_NUMBERS // (2 * len(bags) * width))
    for index, bag in enumerate(bags):
        best, spread = most_confident(bag.confidence, count), evenly(np.arange(len(bag.confidence)), count)
        patches = np.union1d(spread, best) if bag.label in task.lesions else spread
        pools.append(
            Pool.taken(
                index, bag, patches, bag.read_features(patches), confident=np.isin(patches, best[: bag.quota])
            )
        )
        typical.append(np.isin(patches, spread))
    return Pool.joined(pools), np.concatenate(typical)
