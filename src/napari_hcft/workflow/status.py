"""Where a study stands, from its small files alone: no slide is opened, and torch is not loaded."""

import logging
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from napari_hcft.cohort.entries import Entry, Split
from napari_hcft.metrics.classification import SlideMetrics, slide_metrics
from napari_hcft.settings import Task
from napari_hcft.store.rounds import Plan, Record, RoundFolder, SlidePrediction
from napari_hcft.workflow.state import State

# A later round can build on an earlier one only if these are the same.
FOUNDATIONS = ("task", "patches", "encoder")


@dataclass(frozen=True)
class RoundStatus:
    round: int
    record: Record
    val: SlideMetrics | None
    outdated: list[str]
    """What has changed since the round was made."""


@dataclass(frozen=True)
class Status:
    rounds: list[RoundStatus]
    best_round: int | None
    unfinished_round: int | None
    awaiting_review: bool
    """Whether the unfinished round has chosen its patches and not yet learnt from them."""
    running: bool
    failures: dict[str, str]
    damage: dict[str, str]

    @property
    def quick_rounds(self) -> int:
        return sum(made.record.quick for made in self.rounds)


def warn_if_outdated(status: Status, number: int) -> None:
    if number < len(status.rounds) and (reasons := status.rounds[number].outdated):
        logging.getLogger(__name__).warning(
            "Using round %d, which is outdated: %s.", number, "; ".join(reasons)
        )


def read_status(state: State) -> Status:
    rounds: list[RoundStatus] = []
    for folder in state.folder.finished_rounds():
        record = folder.read_record()
        outdated = changes_since(state, record)
        if rounds and rounds[-1].outdated and not outdated:
            outdated = [f"it builds on round {folder.number - 1}, which is outdated"]
        val = split_metrics(
            state, record.plan.settings.task, folder.read_predictions(), state.unseen(record, Split.VAL)
        )
        rounds.append(RoundStatus(folder.number, record, val, outdated))
    following = state.folder.round(len(rounds))
    running = state.folder.busy
    return Status(
        rounds=rounds,
        best_round=best_round(state, rounds) if rounds else None,
        unfinished_round=following.number if following.plan.exists() else None,
        awaiting_review=following.selection.exists() and not following.tuning.exists() and not running,
        running=running,
        failures=state.failures,
        damage=state.damage,
    )


def best_round(state: State, rounds: Sequence[RoundStatus]) -> int:
    """The highest AUC, then the lowest loss, on the validation slides that all rounds can be scored on.

    With `prefer_later`, it is the latest round that is not clearly worse than that one.
    A quick round calls slides as its parent does and has the newer heatmap, so it takes its parent's place.
    """
    predictions = [state.folder.round(made.round).read_predictions() for made in rounds]
    common = [
        e for e in state.unseen(rounds[-1].record, Split.VAL) if all(e.id in each for each in predictions)
    ]

    def merit(made: RoundStatus) -> tuple[float, float]:
        metrics = (
            split_metrics(state, made.record.plan.settings.task, predictions[made.round], common) or made.val
        )
        return (metrics.auc or 0, -metrics.loss) if metrics else (-1, 0)

    merits = {made.round: merit(made) for made in rounds if not made.record.quick}
    best = max(merits, key=merits.__getitem__)
    if state.settings.prefer_later and common and (highest := merits[best][0]) > 0:
        standard_error = math.sqrt(highest * (1 - highest) / len(common))
        best = max(number for number, (auc, _) in merits.items() if auc >= highest - standard_error)
    return best + len(list(takewhile(lambda made: made.record.quick, rounds[best + 1 :])))


def changed_settings(state: State, plan: Plan) -> list[str]:
    """The sections of the settings that a round depends on, and that are no longer as it saw them."""
    sections = ["seed", *FOUNDATIONS, "head", *(() if plan.parent is None else ("selection", "tuning"))]
    return [
        section for section in sections if getattr(plan.settings, section) != getattr(state.settings, section)
    ]


def changes_since(state: State, record: Record) -> list[str]:
    failing = record.left_out.keys() & state.failures.keys()
    return changes(state, record.plan, record.plan.slides.keys() - record.left_out.keys(), failing)


def last_full_round(state: State, number: int) -> int:
    """The round, up to this one, that made its encoder and its head."""
    while state.folder.round(number).read_record().quick:
        number -= 1
    return number


def changes(state: State, plan: Plan, used: Collection[str], excused: Collection[str]) -> list[str]:
    """How the study differs from what a round saw. It `used` some slides, and could not use the `excused`."""
    now = {entry.id: state.seen(entry) for entry in state.in_splits(Split.TRAIN, Split.VAL)}
    groups = {
        "changed": [name for name in now if name in used and now[name] != plan.slides[name]],
        "added": [name for name in now if name not in used and name not in excused],
        "removed": [name for name in used if name not in now],
    }
    reasons = [f"the {section} settings changed" for section in changed_settings(state, plan)]
    for what, names in groups.items():
        if names:
            reasons.append(
                f"the slide {names[0]} was {what}" if len(names) == 1 else f"{len(names)} slides were {what}"
            )
    return reasons


def truth_for(state: State, task: Task, entries: Sequence[Entry]) -> dict[str, int]:
    """Each slide's class as a round numbered them, leaving out classes that it never knew."""
    numbers = {name: index for index, name in enumerate(task.classes)}
    return {entry.id: numbers[state.label_of(entry)] for entry in entries if state.label_of(entry) in numbers}


def split_metrics(
    state: State, task: Task, predictions: Mapping[str, SlidePrediction], entries: Sequence[Entry]
) -> SlideMetrics | None:
    truth = {name: label for name, label in truth_for(state, task, entries).items() if name in predictions}
    if not truth:
        return None
    return slide_metrics(
        np.array(list(truth.values())), np.array([predictions[name].probability for name in truth])
    )


def unscored(state: State, folder: RoundFolder) -> list[Entry]:
    """The test slides that a round has not scored, or not as they are now."""
    predictions = folder.read_predictions()
    return [
        entry
        for entry in state.unseen(folder.read_record(), Split.TEST)
        if entry.id not in predictions or predictions[entry.id].pixels != state.pixels(entry.id)
    ]
