"""How well a heatmap finds annotated lesions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_hcft.metrics.classification import Labels, Values, confusion, f1_scores, mean_auc
from napari_hcft.settings import Task

# False positives per slide. CPM averages the sensitivities at the whole powers of two.
FROC_RATES = 2.0 ** np.linspace(-3, 3, 25)
NO_LESION = -1


@dataclass(frozen=True)
class AnnotatedMap:
    """One slide's heatmaps beside its truth."""

    scores: Values
    """Patches by classes."""
    truth: Labels
    """Each patch's lesion class, or NO_LESION."""
    lesion: Labels
    """The number of the lesion under each patch's centre, or NO_LESION, or -2 for isolated cells."""
    lesion_count: int


@dataclass(frozen=True)
class PatchMetrics:
    accuracy: float
    auc: float | None
    f1: float
    """Of the lesion classes."""
    cpm: dict[str, float]
    """By what must be found: a "slide", a "patch" or a "lesion"."""
    froc: dict[str, list[float]]
    """The sensitivities at FROC_RATES."""


def froc(found: Values, false_alarms: Values, slide_count: int) -> Values:
    """At each rate, the best sensitivity of any threshold within it. `found` is each target's best score."""
    allowed = np.floor(FROC_RATES * slide_count + 1e-9).astype(int)
    alarms = np.r_[np.sort(false_alarms)[::-1], -np.inf]
    first_refused = alarms[np.minimum(allowed, len(false_alarms))]
    return 1 - np.searchsorted(np.sort(found), first_refused, "right") / len(found)


def patch_metrics(maps: Sequence[AnnotatedMap], task: Task) -> PatchMetrics:
    scores, truth = np.concatenate([m.scores for m in maps]), np.concatenate([m.truth for m in maps])
    # Without a normal class, a patch outside every outline has no right answer.
    judged = np.ones(len(truth), bool) if task.has_normal else truth != NO_LESION
    predicted = scores.argmax(axis=1)
    if task.has_normal:  # What a patch classifier gives to hard negatives counts as normal.
        lesions = scores[:, 1:]
        predicted = np.where(lesions.max(axis=1) > 1 - lesions.sum(axis=1), lesions.argmax(axis=1) + 1, 0)
    counts = confusion(np.maximum(truth[judged], 0), predicted[judged], len(task.classes))
    each_f1 = f1_scores(counts, task.lesions)
    curves = _curves(maps, task)
    return PatchMetrics(
        accuracy=float(counts.trace() / max(1, counts.sum())),
        auc=mean_auc(truth, scores, task.lesions),
        f1=float(np.mean(each_f1 or [0])),
        cpm={name: float(curve[::4].mean()) for name, curve in curves.items()},
        froc={name: curve.tolist() for name, curve in curves.items()},
    )


def _curves(maps: Sequence[AnnotatedMap], task: Task) -> dict[str, Values]:
    slides, patches, lesions, healthy, outside = [], [], [], [], []
    for one in maps:
        alarm, sick = one.scores[:, task.lesions].max(axis=1), one.truth != NO_LESION
        if sick.any() or one.lesion_count:
            slides.append(alarm[sick].max(initial=-np.inf, keepdims=True))
        patches.append(alarm[sick])
        healthy.append(alarm[~sick])
        best = np.full(one.lesion_count, -np.inf)
        np.maximum.at(best, one.lesion[one.lesion >= 0], alarm[one.lesion >= 0])
        lesions.append(best)
        outside.append(alarm[one.lesion == NO_LESION])
    variants = {"slide": (slides, healthy), "patch": (patches, healthy), "lesion": (lesions, outside)}
    return {
        name: froc(np.concatenate(found), np.concatenate(alarms), len(maps))
        for name, (found, alarms) in variants.items()
        if sum(map(len, found))
    }
