"""The readout: from a patch classifier's scores to a slide's maps and its call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from napari_hcft.mining.clusters import Features, Indices
from napari_hcft.mining.context import Context, sigmoid
from napari_hcft.mining.linear import NEVER, Linear
from napari_hcft.mining.softmax import fit_softmax, log_odds
from napari_hcft.settings import Task

if TYPE_CHECKING:
    from scipy.sparse import csr_array

SUMMARY_WIDTH = 2
_PEAK_PATCHES = 3
# A call that leans on extent misses lesions smaller than the training slides', so it must earn its weight.
_EXTENT_DISCOUNT = 5
_HEAD_SHARES = np.linspace(0, 1, 21)
# The head was stopped on the validation slides, so they flatter it by about this much log-likelihood.
_HEAD_HANDICAP = 4


def as_patch_classifier(lesion_logits: Linear, task: Task) -> Linear:
    """A probe's logits, as those of every patch label. A hard negative is no outcome of its own."""
    weight = np.zeros((len(task.patch_labels), lesion_logits.weight.shape[1]), np.float32)
    bias = np.zeros(len(weight), np.float32)
    # Without a normal class, the hard negatives' labels share the probability of no lesion.
    bias[len(task.classes) :] = NEVER if task.has_normal else -np.log(len(task.lesions))
    weight[task.lesions], bias[task.lesions] = lesion_logits.weight, lesion_logits.bias
    return Linear(weight, bias)


def lesion_scores(patch_logits: Features, task: Task) -> Features:
    """From the logits of every patch label to the log-odds of each lesion class."""
    no_lesion = np.logaddexp.reduce(np.delete(patch_logits, task.lesions, axis=1), axis=1, keepdims=True)
    return log_odds(patch_logits[:, task.lesions] - no_lesion)


def class_probabilities(maps: Features, task: Task) -> np.ndarray:
    """From each lesion's log-odds to every class's probability. In float32, sure patches would tie at 1."""
    lesions = sigmoid(maps.astype(float))
    lesions /= np.maximum(lesions.sum(axis=1, keepdims=True), 1)
    if not task.has_normal:
        return lesions
    return np.column_stack([np.maximum(1 - lesions.sum(axis=1), 0), lesions])


def lesion_maps(
    scores: Features, neighbours: "csr_array", contexts: Sequence[Context]
) -> tuple[Features, Features]:
    """One slide's log-odds in context (patches by lesion classes), and its summary.

    The summary has two numbers for each lesion class: the map's peak, and the logarithm of its extent.
    """
    maps, summary = [], []
    for own, context in zip(scores.T, contexts, strict=True):
        in_context = context.log_odds(own, neighbours, context.baseline(own))
        extent = np.log(sigmoid(in_context.astype(float)).mean() + 1e-12)
        maps.append(in_context)
        summary += [np.sort(in_context)[-_PEAK_PATCHES:].mean(), extent]
    return np.column_stack(maps), np.array(summary, np.float32)


def fit_call(summaries: Features, labels: Indices, task: Task) -> Linear:
    """From a slide's summary to the logit of each class. The summaries must be out of fold."""
    mean, scale = summaries.mean(axis=0), summaries.std(axis=0) + 1e-6
    scale[1::SUMMARY_WIDTH] *= _EXTENT_DISCOUNT
    # With few slides, this is what remains: the higher a class's peak, the likelier the class.
    prior = np.zeros((len(task.classes), summaries.shape[1]), np.float32)
    prior[task.lesions, SUMMARY_WIDTH * np.arange(len(task.lesions))] = 1
    linear = fit_softmax(
        (summaries - mean) / scale,
        labels[:, None] == np.arange(len(task.classes)),
        np.ones(len(labels)),
        penalty=0.5 / len(labels),
        prior=prior[1:] - prior[0],
    )
    with_first = Linear(np.pad(linear.weight, [(1, 0), (0, 0)]), np.pad(linear.bias, (1, 0)))
    return with_first.after(Linear(np.diag(1 / scale), -mean / scale))


def mixed_call(map_logits: Features, head_probability: Features, head_share: float) -> Features:
    """Each class's probability, along the last axis: a weighted geometric mean of the two calls."""
    logits = (1 - head_share) * map_logits + head_share * np.log(np.maximum(head_probability, 1e-4))
    return np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)).astype(np.float32)


def fit_head_share(map_logits: Features, head_probability: Features, labels: Indices) -> float:
    """The head's share of the call, from the validation slides: the posterior mean, as they are few."""
    log_posterior = -_HEAD_HANDICAP * _HEAD_SHARES
    for index, share in enumerate(_HEAD_SHARES):
        right = mixed_call(map_logits, head_probability, share)[np.arange(len(labels)), labels]
        log_posterior[index] += np.log(np.maximum(right, 1e-30)).sum()
    return float(np.average(_HEAD_SHARES, weights=np.exp(log_posterior - log_posterior.max())))


@dataclass(frozen=True)
class Readout:
    """All that stands between a patch classifier's scores and a slide's maps and call."""

    contexts: list[Context]
    """One for each lesion class."""
    call: Linear
    head_share: float = 0

    @classmethod
    def of(cls, stored: Mapping[str, np.ndarray]) -> Self:
        """From its numbers in a model file."""
        contexts = [Context(*values) for values in stored["contexts"].tolist()]
        return cls(contexts, Linear(stored["call_weight"], stored["call_bias"]), stored["head_share"].item())

    def maps_and_logits(self, scores: Features, neighbours: "csr_array") -> tuple[Features, Features]:
        """Each patch's log-odds of each lesion class, and the slide's logit of each class by them alone."""
        maps, summary = lesion_maps(scores, neighbours, self.contexts)
        return maps, self.call(summary)

    def map_and_call(
        self, patch_logits: Features, neighbours: "csr_array", head_probability: Features, task: Task
    ) -> tuple[np.ndarray, Features]:
        """Each class's probability, for each patch in its context and for the slide."""
        maps, logits = self.maps_and_logits(lesion_scores(patch_logits, task), neighbours)
        return class_probabilities(maps, task), mixed_call(logits, head_probability, self.head_share)
