"""Scoring rounds against slide labels and, where there are annotations, against patch truth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from napari_hcft.cohort.entries import Split
from napari_hcft.execution.machines import Machines
from napari_hcft.metrics.classification import confusion, slide_metrics
from napari_hcft.metrics.intervals import Interval, intervals
from napari_hcft.metrics.patches import AnnotatedMap, PatchMetrics, patch_metrics
from napari_hcft.metrics.scores import Heatmap
from napari_hcft.mining.doubt import purity_from_doubt
from napari_hcft.progress import Reporter
from napari_hcft.settings import Task
from napari_hcft.slides.annotations import patch_truth
from napari_hcft.slides.lesions import number_lesions
from napari_hcft.store.rounds import Step
from napari_hcft.store.scores import RoundScores
from napari_hcft.workflow.best_round import truth_for
from napari_hcft.workflow.results.truth import Truth
from napari_hcft.workflow.rounds.rescoring import complete_scores, score_tests, scoring_lock
from napari_hcft.workflow.state import State
from napari_hcft.workflow.status import RoundStatus, Status, finished_round, read_status

if TYPE_CHECKING:
    import pandas as pd

_FEW_SLIDES = 10


@dataclass(frozen=True)
class SplitResult:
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
class PseudoLabels:
    """How right a round's own selection was, on the training slides."""

    positives: int
    """On the annotated slides or, if there is none, on all."""
    expected_purity: float
    """What the round itself believes, without annotations. The rest are None without them."""
    purity: float | None
    recall: float | None
    """The share of all lesion patches that it labelled as such."""
    unclustered_purity: float | None
    """Had every confident patch taken its slide's label."""


@dataclass(frozen=True)
class RoundResult:
    round: int
    quick: bool
    val: SplitResult | None
    test: SplitResult | None
    pseudo_labels: PseudoLabels | None
    outdated: list[str]


@dataclass(frozen=True)
class Evaluation:
    """Every round's results."""

    best_round: int
    rounds: list[RoundResult]
    failures: dict[str, str]
    """The validation and test slides that could not be scored, with the cause."""


def evaluate(state: State, all_rounds: bool, machines: Machines, report: Reporter) -> Evaluation:
    """Slides that are new, have changed or have lost their scores are scored first."""

    def tested(status: Status) -> set[int]:
        best = finished_round(state, status, None).round
        return {made.round for made in status.rounds} if all_rounds else {0, best}

    status = read_status(state)
    finished_round(state, status, None)
    with scoring_lock(state) as may_score:
        if may_score:
            complete_scores(state, status, machines, report)
            status = read_status(state)  # New validation scores may change which round is the best.
            score_tests(state, [status.rounds[n] for n in sorted(tested(status))], machines, report)
    truth, numbers = Truth(state), tested(status)
    results = [
        RoundResult(
            made.round,
            made.record.quick,
            split_result(state, made, Split.VAL, truth),
            split_result(state, made, Split.TEST, truth) if made.round in numbers else None,
            pseudo_labels(state, made, truth),
            made.outdated,
        )
        for made in status.rounds
    ]
    held_out = {n: cause for n, cause in state.failures().items() if state.entries[n].split != Split.TRAIN}
    return Evaluation(finished_round(state, status, None).round, results, held_out)


def split_result(state: State, made: RoundStatus, split: Split, truth: Truth) -> SplitResult | None:
    task, scores, first = made.record.plan.settings.task, state.scores(made.round), state.scores(0)
    labels = truth_for(state, task, state.in_learning_order(state.unseen(made.record, split)))
    if not (names := [name for name in labels if scores.probability(name)]):
        return None
    classes = np.array([labels[name] for name in names])
    # Numbered as they come, so that the bootstrap does not depend on what patients are called.
    numbers: dict[str, int] = {}
    patients = np.array(
        [numbers.setdefault(state.entries[n].patient.casefold(), len(numbers)) for n in names]
    )
    probability, gain = np.array([scores.probability(name) for name in names]), None
    if made.round and (paired := np.array([first.probability(name) is not None for name in names])).any():
        baseline = np.array([first.probability(name) for name in names if first.probability(name)])
        gain = intervals(classes[paired], probability[paired], patients[paired].tolist(), baseline)
    annotated = [name for name in names if task == state.settings.task and truth.outlines(name) is not None]
    maps = _annotated_maps(scores, annotated, truth)
    patches = {kind: patch_metrics(each, task) for kind, each in maps.items()}
    return SplitResult(
        **vars(slide_metrics(classes, probability)),
        left_out=len(state.in_splits(split)) - len(names),
        confusion=confusion(classes, probability.argmax(axis=1), len(task.classes)).tolist(),
        intervals=intervals(classes, probability, patients.tolist()),
        gain_over_round_0=gain,
        patch_auc=next(iter(patches.values())).auc if patches else None,
        patches=patches or None,
    )


def _annotated_maps(
    stored: RoundScores, slides: Sequence[str], truth: Truth
) -> dict[str, list[AnnotatedMap]]:
    maps: dict[str, list[AnnotatedMap]] = {}
    for slide in slides:
        if not (scored := stored.read(slide)):
            continue
        outlines = truth.outlines(slide) or {}
        known = patch_truth(scored.grid, outlines), *number_lesions(scored.grid, outlines)
        classes = range(len(scored.scores.slide_probability))
        for kind in scored.scores.heatmaps:
            if kind != Heatmap.ATTENTION:  # It is relative to its slide, so it cannot be pooled.
                scores = np.stack([scored.scores.heatmap(shown, kind) for shown in classes], axis=1)
                maps.setdefault(kind.value, []).append(AnnotatedMap(scores, *known))
    return maps


def pseudo_labels(state: State, made: RoundStatus, truth: Truth) -> PseudoLabels | None:
    task, folder = state.settings.task, state.folder.round(made.round)
    if not made.round or made.record.plan.settings.task != task:
        return None
    if not folder.has_result_of(Step.SELECT):
        return None
    from napari_hcft.workflow.review.selection import current_selection  # Loads pandas.

    selected, scores = current_selection(state, folder, made.record.plan).patches, state.scores(made.round)
    selected = selected[selected["split"] == Split.TRAIN]
    lesion_patches, positives, confident = 0, [], []
    for name, patches in selected.groupby("slide") if state.config.annotations else ():
        if (outlines := truth.outlines(name)) is not None and (scored := scores.read(name)):
            grid = scored.grid
            lesion_patches += int((patch_truth(grid, outlines) >= 0).sum())
            right = (
                patch_truth(replace(grid, coords=patches[["x", "y"]].to_numpy()), outlines)
                == patches["slide_class"]
            )
            positives += right[patches["label"].isin(task.lesions)].tolist()
            confident += right[patches["confident"] & patches["slide_class"].isin(task.lesions)].tolist()

    def share(part: int, whole: int) -> float | None:
        return part / whole if whole else None

    found = sum(positives)
    return PseudoLabels(
        len(positives) if lesion_patches else int(selected["label"].isin(task.lesions).sum()),
        _expected_purity(selected, task),
        share(found, len(positives)),
        share(found, lesion_patches),
        share(sum(confident), len(confident)),
    )


def _expected_purity(selected: "pd.DataFrame", task: Task) -> float:
    positive = selected["label"].isin(task.lesions).to_numpy()
    if not positive.any():
        return 0
    if "expected_purity" in selected:
        return float(selected["expected_purity"][positive].mean())
    return purity_from_doubt(selected["doubt"].to_numpy(), selected["slide_class"].to_numpy(), positive, task)
