"""Where a study stands, from its small files alone: no slide is decoded, and torch is not loaded."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import count

from napari_hcft.cohort.entries import Split
from napari_hcft.errors import HcftError, bulleted, some_of
from napari_hcft.metrics.classification import SlideMetrics
from napari_hcft.store.rounds import Record, RoundFolder, RoundKind, Step
from napari_hcft.store.verdicts import Action, VerdictLog
from napari_hcft.workflow.best_round import best_round, split_metrics
from napari_hcft.workflow.freshness import changes
from napari_hcft.workflow.state import State
from napari_hcft.workflow.teaching import judged_slides, teaching


@dataclass(frozen=True)
class RoundStatus:
    """A finished round."""

    round: int
    record: Record
    val: SlideMetrics | None
    outdated: list[str]
    """What has changed since the round was made. Empty if it is current."""
    damaged: bool = False
    """Whether its model cannot be read. The next run makes the round again."""
    orphaned: bool = False
    """Whether a round that it builds on has been replaced. It is then never the best."""


@dataclass(frozen=True)
class Status:
    """A study's rounds, and what stands in their way."""

    rounds: list[RoundStatus]
    best_round: int | None
    unfinished_round: int | None
    unfinished_kind: RoundKind | None
    """Set once the unfinished round has begun to learn, after which it ends as what it began as."""
    awaiting_review: bool
    """Whether the unfinished round has chosen its patches and not yet learnt from them."""
    running: bool
    failures: dict[str, str]
    """The slides that are left out, with the cause."""
    damage: dict[str, str]
    """The slides that are used in spite of a few unreadable tiles."""
    new_verdicts: int
    """How many verdicts on training slides the latest round has not learnt from."""
    set_aside: int
    """How many verdicts are on slides that have been replaced or removed. They are kept."""
    notes: list[str]
    """Anything else that a person should know, as sentences."""

    @property
    def quick_rounds(self) -> int:
        return sum(made.record.quick for made in self.rounds)


def finished_round(state: State, status: Status, number: int | None) -> RoundStatus:
    """The round with this number or, given None, the best. Its model can be read."""
    number = status.best_round if number is None else number
    if number is not None and 0 <= number < len(status.rounds) and not status.rounds[number].damaged:
        return status.rounds[number]
    which = "no finished round yet" if number is None else f"no finished round {number}"
    damage = [made.outdated[-1] for made in status.rounds if made.damaged] + _damage_notes(
        state, status.rounds
    )
    raise HcftError(bulleted(f"{state.folder.path}: has {which}. Running the study makes it.", damage))


def warn_if_outdated(status: Status, number: int) -> None:
    if number < len(status.rounds) and (reasons := status.rounds[number].outdated):
        logging.getLogger(__name__).warning(
            "Using round %d, which is outdated: %s.", number, "; ".join(reasons)
        )


def read_status(state: State) -> Status:
    state.look_at_slides()
    log = VerdictLog(state.folder.verdicts)
    actions, failures = log.in_force(), state.failures()
    taught = set(teaching(state, actions))
    in_force = taught | {action.id for action in actions}
    rounds: list[RoundStatus] = []
    for folder in map(state.folder.round, count()):
        if not (record := folder.find_record()):
            break
        rounds.append(_round_status(state, folder, record, rounds, failures, in_force))
    following = state.folder.round(len(rounds))
    plan, running = following.find_plan(), state.folder.busy
    has_selected = plan is not None and Step.SELECT in plan.done and following.has_result_of(Step.SELECT)
    latest = rounds[-1].record.tuning if rounds else None
    set_aside = _set_aside(state, actions)
    return Status(
        rounds=rounds,
        best_round=best_of(state, rounds),
        unfinished_round=following.number if plan else None,
        unfinished_kind=plan.kind if plan and plan.learning else None,
        awaiting_review=bool(plan and has_selected and not plan.learning and not running),
        running=running,
        failures=failures,
        damage=state.damage(),
        new_verdicts=len(taught - set(latest.verdicts if latest else ())),
        set_aside=set_aside.total(),
        notes=[*_damage_notes(state, rounds), *log.problems, *_set_aside_notes(set_aside)],
    )


def best_of(state: State, rounds: Sequence[RoundStatus]) -> int | None:
    usable = {made.round: made.record for made in rounds if not (made.damaged or made.orphaned)}
    return best_round(state, usable)


def parent_among(earlier: Sequence[RoundStatus]) -> RoundStatus | None:
    """The round that the one after these builds on. No round builds on a quick one."""
    return next((made for made in reversed(earlier) if not made.record.quick), None)


def _round_status(
    state: State,
    folder: RoundFolder,
    record: Record,
    earlier: Sequence[RoundStatus],
    failures: Collection[str],
    verdicts: set[str],
) -> RoundStatus:
    plan, parent = record.plan, parent_among(earlier)
    outdated = changes(state, plan, failures)
    if undone := len(set(record.tuning.verdicts if record.tuning else ()) - verdicts):
        outdated.append(f"{undone} of the verdicts or outlines that it learnt from were undone")
    orphaned = parent is not None and parent.record.plan.id != plan.parent_id
    if orphaned:
        outdated.append("the round that it builds on has been replaced")
    elif parent and parent.outdated and not outdated:
        outdated.append(f"it builds on round {parent.round}, which is outdated")
    if damaged := folder.damaged_file():
        outdated.append(f"{damaged} is missing or damaged")
    val = split_metrics(
        state, plan.settings.task, state.scores(folder.number), state.unseen(record, Split.VAL)
    )
    return RoundStatus(
        folder.number,
        record,
        val,
        outdated,
        damaged=damaged is not None,
        orphaned=orphaned or bool(parent and parent.orphaned),
    )


def _damage_notes(state: State, rounds: Sequence[RoundStatus]) -> list[str]:
    folders = [state.folder.round(made.round) for made in rounds[1:]]
    lost = [folder.selection for folder in folders if not folder.has_result_of(Step.SELECT)]
    following = state.folder.round(len(rounds))
    if following.record.exists():
        lost.append(following.record)
    notes = [f"{path}: is missing or damaged. Running the study makes it again." for path in lost]
    if later := [str(each.number) for each in state.folder.rounds() if each.number > following.number]:
        notes.append(f"Round {following.number} is not finished, so round {some_of(later)} is not listed.")
    return notes


def _set_aside(state: State, actions: Sequence[Action]) -> Counter[str]:
    """For each slide that has left the study, how many of its places have a verdict."""
    places = set()
    for action in actions:
        if gone := {name for name in action.slide_names if not judged_slides(state, action, name)}:
            places |= {place[:4] for place in action.places if place[0] in gone}
    return Counter(slide for slide, *_ in places)


def _set_aside_notes(counts: Counter[str]) -> list[str]:
    if not counts:
        return []
    return [
        f"{counts.total()} verdict(s) are set aside, since their slides were replaced or removed: "
        f"{some_of(sorted(counts))}. They count again if those files come back."
    ]
