"""A model's calls on some labelled slides, and all the figures that follow from them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_hcft.cohort.entries import Entry
from napari_hcft.cohort.sites import values_in
from napari_hcft.metrics.classification import Labels, Values, confusion, slide_metrics
from napari_hcft.metrics.intervals import Interval, intervals
from napari_hcft.metrics.patches import AnnotatedMap, PatchMetrics, patch_metrics
from napari_hcft.metrics.scores import Heatmap
from napari_hcft.settings import Task
from napari_hcft.slides.annotations import patch_truth
from napari_hcft.slides.lesions import number_lesions
from napari_hcft.store.bags import ScoredSlide
from napari_hcft.workflow.results.truth import Truth

_FEW_SLIDES = 10


@dataclass(frozen=True)
class SplitResult:
    """A model's figures on held-out slides."""

    slides: int
    accuracy: float
    auc: float | None
    f1: float
    loss: float
    left_out: int
    """Slides of the split that failed, or whose patient the round learnt from."""
    confusion: list[list[int]]
    intervals: dict[str, Interval]
    gain_over_round_0: dict[str, Interval] | None
    """Paired intervals, on the slides that both rounds scored."""
    patch_auc: float | None
    """Of the default heatmap, unsmoothed and pooled over slides. None without annotations."""
    patches: dict[str, PatchMetrics] | None
    """By heatmap, the default first."""

    @property
    def rarest(self) -> int:
        """How many of the slides are of the class that has the fewest."""
        return min(map(sum, self.confusion))

    @property
    def few(self) -> bool:
        """Whether a class has too few slides for a bootstrap, whose intervals are then too narrow."""
        return self.rarest < _FEW_SLIDES


@dataclass(frozen=True)
class GroupResult:
    """The figures of the slides that share a value, such as a site."""

    slides: list[int]
    """How many are of each class."""
    accuracy: float
    auc: float | None


@dataclass(frozen=True)
class Calls:
    entries: Sequence[Entry]
    labels: Labels
    """In the model's own classes."""
    probability: Values

    @classmethod
    def of(
        cls,
        entries: Iterable[Entry],
        labels: Mapping[str, int],
        probability_of: Callable[[str], Sequence[float] | None],
    ) -> Self:
        """Of those entries that have a label and a call."""
        called = [entry for entry in entries if entry.id in labels and probability_of(entry.id)]
        return cls(
            called,
            np.array([labels[entry.id] for entry in called], int),
            np.array([probability_of(entry.id) for entry in called]),
        )

    @property
    def patients(self) -> Labels:
        """Numbered as they come, so that the bootstrap does not depend on what patients are called."""
        numbers: dict[str, int] = {}
        return np.array([numbers.setdefault(e.patient.casefold(), len(numbers)) for e in self.entries])

    def result(
        self, among: int, patches: dict[str, PatchMetrics], gain: dict[str, Interval] | None = None
    ) -> SplitResult:
        """`among` is how many slides should have had a call."""
        labels, probability = self.labels, self.probability
        return SplitResult(
            **vars(slide_metrics(labels, probability)),
            left_out=among - len(labels),
            confusion=confusion(labels, probability.argmax(axis=1), probability.shape[1]).tolist(),
            intervals=intervals(labels, probability, self.patients.tolist()),
            gain_over_round_0=gain,
            patch_auc=next(iter(patches.values())).auc if patches else None,
            patches=patches or None,
        )

    def by(self, column: str) -> dict[str, GroupResult]:
        """For each value in one of the table's other columns."""
        values, results = np.array(list(values_in(column, self.entries).values())), {}
        for value in np.unique(values).tolist():
            labels = self.labels[values == value]
            figures = slide_metrics(labels, self.probability[values == value])
            counts = np.bincount(labels, minlength=self.probability.shape[1]).tolist()
            results[value] = GroupResult(counts, figures.accuracy, figures.auc)
        return results

    def of_patients(self, task: Task) -> "Calls":
        """A patient has the gravest of their labels, and the call of their most suspicious slide.

        Subtypes have no order, so there a patient has their slides' mean, and is left out if they have two.
        """
        patients, kept, calls = self.patients, [], []
        for patient in range(patients.max() + 1):
            rows = np.flatnonzero(patients == patient)
            gravest, probability = rows[self.labels[rows].argmax()], self.probability[rows]
            if task.kind == "ordered":
                calls.append(probability[(probability @ np.arange(len(task.classes))).argmax()])
            elif len(set(self.labels[rows]) & set(task.lesions)) > 1:
                continue
            else:
                calls.append(probability.mean(axis=0))
            kept.append(gravest)
        return Calls([self.entries[row] for row in kept], self.labels[kept], np.array(calls))


def map_results(
    slides: Iterable[str], scores_of: Callable[[str], ScoredSlide | None], truth: Truth, task: Task
) -> dict[str, PatchMetrics]:
    """By heatmap, on those of the slides whose lesions are known."""
    maps: dict[str, list[AnnotatedMap]] = {}
    for slide in slides:
        if (outlines := truth.outlines(slide)) is None or not (scored := scores_of(slide)):
            continue
        known = patch_truth(scored.grid, outlines), *number_lesions(scored.grid, outlines)
        classes = range(len(task.classes))
        for kind in scored.scores.heatmaps:
            if kind != Heatmap.ATTENTION:  # It is relative to its slide, so it cannot be pooled.
                scores = np.stack([scored.scores.heatmap(shown, kind) for shown in classes], axis=1)
                maps.setdefault(kind.value, []).append(AnnotatedMap(scores, *known))
    return {kind: patch_metrics(each, task) for kind, each in maps.items()}
