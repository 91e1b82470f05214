"""Scoring rounds against slide labels and, where there are annotations, against patch truth."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from napari_hcft.cohort.entries import Split
from napari_hcft.metrics.classification import confusion, slide_metrics
from napari_hcft.metrics.intervals import Interval, intervals
from napari_hcft.metrics.patches import AnnotatedMap, PatchMetrics, patch_metrics
from napari_hcft.metrics.scores import Heatmap
from napari_hcft.slides.annotations import patch_truth
from napari_hcft.slides.lesions import number_lesions
from napari_hcft.store.bags import read_scores
from napari_hcft.store.rounds import RoundFolder
from napari_hcft.workflow.results.truth import Truth
from napari_hcft.workflow.state import State
from napari_hcft.workflow.status import RoundStatus, Status, truth_for

_FEW_SLIDES = 20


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
    def few(self) -> bool:
        """Whether there are too few slides for a bootstrap, whose intervals are then too narrow."""
        return self.slides < _FEW_SLIDES


@dataclass(frozen=True)
class PseudoLabels:
    """How right a round's own selection was, on the annotated training slides."""

    positives: int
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
    best_round: int
    rounds: list[RoundResult]


def evaluate(state: State, status: Status, tested: Collection[int]) -> Evaluation:
    assert status.best_round is not None
    truth = Truth(state)
    results = [
        RoundResult(
            made.round,
            made.record.quick,
            split_result(state, made, Split.VAL, truth),
            split_result(state, made, Split.TEST, truth) if made.round in tested else None,
            pseudo_labels(state, made, truth),
            made.outdated,
        )
        for made in status.rounds
    ]
    return Evaluation(status.best_round, results)


def split_result(state: State, made: RoundStatus, split: Split, truth: Truth) -> SplitResult | None:
    folder, task = state.folder.round(made.round), made.record.plan.settings.task
    predictions, first = folder.read_predictions(), state.folder.round(0).read_predictions()
    labels = truth_for(state, task, state.unseen(made.record, split))
    if not (names := [name for name in labels if name in predictions]):
        return None
    classes, patients = (
        np.array([labels[n] for n in names]),
        np.array([state.entries[n].patient.casefold() for n in names]),
    )
    probability, gain = np.array([predictions[name].probability for name in names]), None
    if made.round and (paired := np.array([name in first for name in names])).any():
        baseline = np.array([first[name].probability for name in names if name in first])
        gain = intervals(classes[paired], probability[paired], patients[paired].tolist(), baseline)
    annotated = [name for name in names if task == state.settings.task and truth.outlines(name) is not None]
    maps = _annotated_maps(folder, annotated, truth)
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
    folder: RoundFolder, slides: Sequence[str], truth: Truth
) -> dict[str, list[AnnotatedMap]]:
    maps: dict[str, list[AnnotatedMap]] = {}
    for slide in slides:
        scored, outlines = read_scores(folder.scores(slide)), truth.outlines(slide) or {}
        known = patch_truth(scored.grid, outlines), *number_lesions(scored.grid, outlines)
        classes = range(len(scored.scores.slide_probability))
        for kind in scored.scores.heatmaps:
            if kind != Heatmap.ATTENTION:  # It is relative to its slide, so it cannot be pooled.
                scores = np.stack([scored.scores.heatmap(shown, kind) for shown in classes], axis=1)
                maps.setdefault(kind.value, []).append(AnnotatedMap(scores, *known))
    return maps


def pseudo_labels(state: State, made: RoundStatus, truth: Truth) -> PseudoLabels | None:
    task, folder = state.settings.task, state.folder.round(made.round)
    if not (made.round and state.config.annotations) or made.record.plan.settings.task != task:
        return None
    from napari_hcft.store.selection import read_selection  # Loads pandas.

    lesion_patches, positives, confident = 0, [], []
    for name, patches in read_selection(folder.selection).patches.query("split == 'train'").groupby("slide"):
        if (
            name in state.entries
            and folder.scores(name).exists()
            and (outlines := truth.outlines(name)) is not None
        ):
            grid = read_scores(folder.scores(name)).grid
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
        len(positives),
        share(found, len(positives)),
        share(found, lesion_patches),
        share(sum(confident), len(confident)),
    )
