"""Choosing a study's best round, on the validation slides alone."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from napari_hcft.cohort.entries import Entry, Split
from napari_hcft.metrics.classification import SlideMetrics, slide_metrics
from napari_hcft.settings import Task
from napari_hcft.store.rounds import Record
from napari_hcft.store.scores import RoundScores
from napari_hcft.workflow.state import State

# Where both rounds call every slide right, the less confident one is not worse.
_NEGLIGIBLE_ERROR = 0.02
_STANDARD_ERRORS = 1.5


def best_round(state: State, records: Mapping[int, Record]) -> int | None:
    """The highest AUC, then the lowest loss, on the validation slides that all rounds can be scored on.

    With `prefer_later`, it is the latest round that is not clearly worse than that one.
    A quick round without a readout calls slides as its parent does and has the newer heatmap, so it takes
    its parent's place.
    """
    scores = {
        number: state.scores(number)
        for number, record in records.items()
        if record.has_readout or not record.quick
    }
    if not scores:
        return None
    common = [
        entry
        for entry in state.unseen(records[max(scores)], Split.VAL)
        if all(each.probability(entry.id) for each in scores.values())
    ]

    if state.settings.prefer_later and records[max(scores)].has_readout:
        return _latest_not_worse(state, records, scores, common)

    def merit(number: int) -> tuple[float, float]:
        record = records[number]
        entries = common or state.unseen(record, Split.VAL)
        metrics = split_metrics(state, record.plan.settings.task, scores[number], entries)
        return (metrics.auc or 0, -metrics.loss) if metrics else (-1, 0)

    merits = {number: merit(number) for number in scores}
    best = max(merits, key=merits.__getitem__)
    if state.settings.prefer_later and common and (highest := merits[best][0]) > 0:
        standard_error = math.sqrt(highest * (1 - highest) / len(common))
        best = max(number for number, (auc, _) in merits.items() if auc >= highest - standard_error)
    quick = [number for number in records.keys() - scores.keys() if records[number].plan.parent == best]
    return max([best, *quick])


def _latest_not_worse(
    state: State, records: Mapping[int, Record], scores: Mapping[int, RoundScores], entries: Sequence[Entry]
) -> int:
    """The latest round whose Brier score is not clearly worse than the best, slide by slide.

    A round with a readout was calibrated on the training patients and has the better map, so it takes strong
    evidence to set it aside. On few slides, paired probabilities are far steadier evidence than AUCs.
    """
    task = records[max(scores)].plan.settings.task
    truth = truth_for(state, task, entries)
    if len(truth) < 2:
        return max(scores)
    right = np.eye(len(task.classes))[list(truth.values())]
    errors = {
        number: np.square(np.array([each.probability(name) for name in truth]) - right).sum(axis=1)
        for number, each in scores.items()
        if records[number].plan.settings.task == task
    }
    lowest = min(errors.values(), key=np.mean)

    def is_clearly_worse(number: int) -> bool:
        excess = errors[number] - lowest
        return excess.mean() > _NEGLIGIBLE_ERROR + _STANDARD_ERRORS * excess.std(ddof=1) / math.sqrt(
            len(excess)
        )

    return max(number for number in errors if not is_clearly_worse(number))


def truth_for(state: State, task: Task, entries: Sequence[Entry]) -> dict[str, int]:
    """Each slide's class as a round numbered them, leaving out classes that it never knew."""
    numbers = {name: index for index, name in enumerate(task.classes)}
    return {entry.id: numbers[state.label_of(entry)] for entry in entries if state.label_of(entry) in numbers}


def split_metrics(
    state: State, task: Task, scores: RoundScores, entries: Sequence[Entry]
) -> SlideMetrics | None:
    """On those of the slides that have been scored as they now are."""
    truth = {
        name: label for name, label in truth_for(state, task, entries).items() if scores.probability(name)
    }
    if not truth:
        return None
    return slide_metrics(np.array(list(truth.values())), np.array(list(map(scores.probability, truth))))
