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


def best_round(state: State, records: Mapping[int, Record]) -> int | None:
    """The highest AUC, then the lowest loss, on the validation slides that all rounds can be scored on.

    With `prefer_later`, it is the latest round that is not clearly worse than that one.
    A quick round calls slides as its parent does and has the newer heatmap, so it takes its parent's place.
    """
    scores = {number: state.scores(number) for number, record in records.items() if not record.quick}
    if not scores:
        return None
    common = [
        entry
        for entry in state.unseen(records[max(scores)], Split.VAL)
        if all(each.probability(entry.id) for each in scores.values())
    ]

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
    quick = [number for number, record in records.items() if record.quick and record.plan.parent == best]
    return max([best, *quick])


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
