"""Scoring rounds against slide labels and, where there are annotations, against patch truth."""

import json
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_hcft.cohort.entries import Split
from napari_hcft.cohort.sites import Confounding, column_named, confounding, site_column
from napari_hcft.execution.machines import Machines
from napari_hcft.metrics.intervals import intervals
from napari_hcft.mining.doubt import purity_from_doubt
from napari_hcft.progress import Reporter
from napari_hcft.settings import Task
from napari_hcft.slides.annotations import patch_truth
from napari_hcft.store.rounds import Step
from napari_hcft.workflow.best_round import truth_for
from napari_hcft.workflow.results.calls import Calls, GroupResult, SplitResult, map_results
from napari_hcft.workflow.results.truth import Truth
from napari_hcft.workflow.rounds.rescoring import complete_scores, score_tests, scoring_lock
from napari_hcft.workflow.state import State
from napari_hcft.workflow.status import RoundStatus, Status, finished_round, read_status

if TYPE_CHECKING:
    import pandas as pd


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
class Sites(Confounding):
    """Whether the sites give the labels away, and the figures of each site's held-out slides."""

    results: dict[str, GroupResult]


@dataclass(frozen=True)
class Evaluation:
    """Every round's results."""

    best_round: int
    rounds: list[RoundResult]
    failures: dict[str, str]
    """The validation and test slides that could not be scored, with the cause."""
    sites: Sites | None = None
    """If the table has a site column. The figures are the best round's, on the test slides."""
    groups: dict[str, GroupResult] | None = None
    """The same figures, by the column that was asked for."""


def evaluate(
    state: State, all_rounds: bool, by: str | None, machines: Machines, report: Reporter
) -> Evaluation:
    """Slides that are new, have changed or have lost their scores are scored first."""

    def tested(status: Status) -> set[int]:
        best = finished_round(state, status, None).round
        return {made.round for made in status.rounds} if all_rounds else {0, best}

    status, column = read_status(state), by and column_named(by, state.entries.values())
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
    best = finished_round(state, status, None)
    calls = held_out_calls(state, best, Split.TEST if results[best.round].test else Split.VAL)
    groups = calls.by(column) if column else None
    return Evaluation(best.round, results, held_out, site_results(state, calls), groups)


def held_out_calls(state: State, made: RoundStatus, split: Split) -> Calls:
    entries = state.in_learning_order(state.unseen(made.record, split))
    labels = truth_for(state, made.record.plan.settings.task, entries)
    return Calls.of(entries, labels, state.scores(made.round).probability)


def split_result(state: State, made: RoundStatus, split: Split, truth: Truth) -> SplitResult | None:
    calls, task = held_out_calls(state, made, split), made.record.plan.settings.task
    if not calls.entries:
        return None
    first, gain = state.scores(0), None
    baseline = [first.probability(entry.id) for entry in calls.entries]
    if made.round and (paired := np.array([call is not None for call in baseline])).any():
        before = np.array([call for call in baseline if call])
        gain = intervals(
            calls.labels[paired], calls.probability[paired], calls.patients[paired].tolist(), before
        )
    slides = [entry.id for entry in calls.entries if task == state.settings.task]
    patches = map_results(slides, state.scores(made.round).read, truth, task)
    return calls.result(len(state.in_splits(split)), patches, gain)


def site_results(state: State, calls: Calls) -> Sites | None:
    entries = list(state.entries.values())
    if not (column := site_column(entries, state.config.columns.get("site"))):
        return None
    return Sites(**vars(confounding(column, entries)), results=calls.by(column))


def as_json(results: Any) -> str:
    """Without what is not known, though an AUC is always there. A validation's `result` is at the top."""

    def present(fields: list[tuple[str, Any]]) -> dict[str, Any]:
        return {name: value for name, value in fields if value is not None or name == "auc"}

    values = asdict(results, dict_factory=present)
    return json.dumps(values.pop("result", {}) | values, indent=2)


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
        expected_purity(selected, task),
        share(found, len(positives)),
        share(found, lesion_patches),
        share(sum(confident), len(confident)),
    )


def expected_purity(selected: "pd.DataFrame", task: Task) -> float:
    positive = selected["label"].isin(task.lesions).to_numpy()
    if not positive.any():
        return 0
    if "expected_purity" in selected:
        return float(selected["expected_purity"][positive].mean())
    return purity_from_doubt(selected["doubt"].to_numpy(), selected["slide_class"].to_numpy(), positive, task)
