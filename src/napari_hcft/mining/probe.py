"""Learning which patches are lesion from slide labels, on stored features, by self-training.

The probe is a linear patch classifier. At first every patch takes its slide's label. Then each slide is
scored by a probe that never saw its patient, the scores are put in context, and the resulting probabilities
teach the next probe.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from napari_hcft.mining.clusters import Features
from napari_hcft.mining.context import Context
from napari_hcft.mining.linear import Linear
from napari_hcft.mining.sample import Sample, sample_bags
from napari_hcft.mining.selection import ALL, ScoredBag
from napari_hcft.mining.softmax import fit_softmax, log_odds
from napari_hcft.mining.teacher import Teacher
from napari_hcft.settings import Task

_FOLDS = 4
_PASSES = 8
_PENALTY_PER_SLIDE = 10
_LEAST_PENALTY = 0.02
# Slides differ so much that a slide is one example, once this share of the variance lies between them.
_DISTINCT_SLIDES = 0.08
# While labels are chosen, all of a slide's baseline is taken off, or the probe would learn slides' stains.
# The map takes off half, since a lesion that covers most of a slide raises its baseline too.
_BASELINE_SHARE_FOR_LABELS, _BASELINE_SHARE_FOR_MAP = 1.0, 0.5


@dataclass(frozen=True)
class Probe:
    linear: Linear
    """The logit of each lesion class, against that of no lesion."""
    training_scores: list[Features]
    """For each slide, patches by lesion classes: the log-odds from a probe that never saw its patient."""
    validation_scores: list[Features]
    label_contexts: list[Context]
    """For each lesion class, the context in which to choose positives."""
    map_contexts: list[Context]
    """The same for the map, which does not know a slide's class."""
    projection: Linear
    """From features to the principal components that it learnt from."""


def fit_probe(training: Sequence[ScoredBag], validation: Sequence[ScoredBag], task: Task) -> Probe:
    """It learns from the training slides, and only scores the validation slides."""
    sample = sample_bags(training, [_suspicion(bag, _last_opinion(bag, task), task) for bag in training])
    if len(sample.patch) < sum(map(len, training)):
        # Of large slides, the sample holds what the last round suspected. The probe will suspect more.
        scores = _self_trained(sample, training, [], task).training_scores
        sample = sample_bags(
            training, [_suspicion(*pair, task) for pair in zip(training, scores, strict=True)]
        )
    return _self_trained(sample, training, validation, task)


def _last_opinion(bag: ScoredBag, task: Task) -> Features:
    """Patches by lesion classes."""
    if bag.patch_probability is not None:
        return bag.patch_probability[:, task.lesions]
    if bag.label in task.lesions:
        return (bag.log_attention + bag.log_probability)[:, task.lesions]
    return bag.log_probability[:, task.lesions]


def _suspicion(bag: ScoredBag, scores: Features, task: Task) -> Features:
    """The scores of the slide's own lesion or, on a normal slide, the highest."""
    if bag.label in task.lesions:
        return scores[:, task.lesions.index(bag.label)]
    return scores.max(axis=1)


def _self_trained(
    sample: Sample, training: Sequence[ScoredBag], validation: Sequence[ScoredBag], task: Task
) -> Probe:
    teacher = Teacher(sample, training, task)
    folds, taught = patient_folds(training)
    slide, penalty = sample.layout.slide, _penalty(sample)
    linears: dict[int, Linear] = {}
    scores = np.empty((len(slide), len(task.lesions)), np.float32)
    labels = teacher.first_labels()
    # NumPy and SciPy each have BLAS threads, which would take turns spinning on the other's cores.
    with threadpool_limits(1, "blas"):
        for number in range(_PASSES):
            # Comparing each patch with the rest of its own slide keeps the probe from following stains.
            # The first pass has nothing to compare yet, and the last must judge a patch alone.
            relative = 0 < number < _PASSES - 1
            features = teacher.without_background(labels) if relative else sample.features
            for fold in range(_FOLDS):
                weights = labels.weights * taught[fold, slide]
                linears[fold] = fit_softmax(
                    features, labels.allowed, weights, penalty, start=linears.get(fold)
                )
                left_out = folds[slide] == fold
                scores[left_out] = log_odds(linears[fold](sample.features)[left_out])
            contexts = teacher.contexts(scores, labels, _BASELINE_SHARE_FOR_LABELS)
            labels = teacher.labels(scores, contexts)
        map_contexts = teacher.contexts(scores, labels, _BASELINE_SHARE_FOR_MAP)
    on_features = [linear.after(sample.projection) for linear in linears.values()]
    # The folds' mean scores new slides on the scale that the contexts were fitted to.
    mean = Linear.mean(on_features)
    return Probe(
        mean,
        [
            log_odds(on_features[fold](bag.read_features(ALL)))
            for bag, fold in zip(training, folds, strict=True)
        ],
        [log_odds(mean(bag.read_features(ALL))) for bag in validation],
        contexts,
        # About half of the slides that a map is drawn for are without the lesion.
        [replace(context, intercept=context.intercept - math.log(2)) for context in map_contexts],
        sample.projection,
    )


def _penalty(sample: Sample) -> float:
    """It weakens with the number of slides and, as far as slides are alike, their patches count too."""
    slides = sample.layout.per_slide(sample.features)
    between = np.var([patches.mean(axis=0) for patches in slides], axis=0).sum()
    within = np.mean([patches.var(axis=0).sum() for patches in slides])
    distinctness = min(1, float(between / (between + within + 1e-12)) / _DISTINCT_SLIDES)
    full = _PENALTY_PER_SLIDE / len(slides)
    return max(full * distinctness**2, min(full, _LEAST_PENALTY))


def patient_folds(bags: Sequence[ScoredBag]) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Each slide's fold, and for each fold the slides that teach its probe.

    A patient is in one fold, and the classes are spread evenly. A class that is all in one is never left out.
    """
    gravest: dict[int, int] = {}
    for bag in bags:
        gravest[bag.patient] = max(bag.label, gravest.get(bag.patient, 0))
    ranked = sorted(gravest, key=gravest.__getitem__)
    fold_of = {patient: rank % _FOLDS for rank, patient in enumerate(ranked)}
    folds, labels = np.array([(fold_of[bag.patient], bag.label) for bag in bags]).T
    taught = [(folds != fold) | ~np.isin(labels, labels[folds != fold]) for fold in range(_FOLDS)]
    return folds, np.array(taught)
