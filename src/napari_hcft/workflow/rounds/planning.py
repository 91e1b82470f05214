"""What a run is to do next: one pure function, for the command and the docks alike."""

from dataclasses import dataclass

from napari_hcft.errors import HcftError
from napari_hcft.store.rounds import RoundKind
from napari_hcft.study_settings import Settings
from napari_hcft.workflow.status import RoundStatus, Status


@dataclass(frozen=True)
class Goal:
    """What the user asks of a run. The fields are `Study.run`'s arguments."""

    rounds: int | None = None
    """The last round that must exist. If None, it follows from the study."""
    redo_from: int | None = None
    review: bool = False
    quick: bool = False


@dataclass(frozen=True)
class PlannedRound:
    number: int
    kind: RoundKind


def plan_run(status: Status, settings: Settings, goal: Goal) -> list[PlannedRound]:
    """Return the rounds to make, in order: any that are damaged, then those that are missing."""
    if goal.rounds is not None and goal.rounds < 0:
        raise HcftError(f"There is no round {goal.rounds}; the first is round 0.")
    kept = status.rounds[: goal.redo_from]
    resumes = status.unfinished_round == len(kept) and (goal.redo_from is None or goal.redo_from > len(kept))
    begun_as = status.unfinished_kind if resumes else None
    last = goal.rounds
    if last is None and goal.quick:
        repeats = not resumes and goal.redo_from is None and _is_current_quick_round(status)
        last = len(kept) - 1 if repeats else max(1, len(kept))
    elif last is None:
        last = max(_last_by_settings(settings, kept, begun_as), len(kept) if resumes else len(kept) - 1)
    if goal.redo_from is not None and not 0 <= goal.redo_from <= last:
        raise HcftError(f"Cannot redo from round {goal.redo_from}: the rounds asked for are 0 to {last}.")

    planned = [PlannedRound(made.round, made.record.plan.kind) for made in kept[: last + 1] if made.damaged]
    for number in range(len(kept), last + 1):
        planned.append(PlannedRound(number, _kind(number, settings, goal, begun_as)))
        begun_as = None
    return planned


def goal_to_update(status: Status) -> Goal | None:
    """Return the goal that replaces the outdated rounds, or None if all are current."""
    first = next((made.round for made in status.rounds if made.outdated), None)
    if first is None:
        return None
    full_rounds = sum(not made.record.quick for made in status.rounds[first:])
    return Goal(first + full_rounds - 1, first) if full_rounds else Goal(redo_from=first, quick=True)


def _is_current_quick_round(status: Status) -> bool:
    """Another quick round would only repeat the latest, unless verdicts or settings have changed."""
    latest = status.rounds[-1] if status.rounds else None
    return bool(latest and latest.record.quick and not latest.outdated and not status.new_verdicts)


def _last_by_settings(settings: Settings, kept: list[RoundStatus], begun_as: RoundKind | None) -> int:
    """Quick rounds do not count towards the study's `rounds`, unless it can have no others."""
    if settings.encoder.imported_width:
        return settings.rounds
    kinds = [*(made.record.plan.kind for made in kept), begun_as]
    return settings.rounds + kinds.count(RoundKind.QUICK)


def _kind(number: int, settings: Settings, goal: Goal, begun_as: RoundKind | None) -> RoundKind:
    if number == 0:
        return RoundKind.FROZEN
    if not (goal.quick or settings.encoder.imported_width):  # Imported features have no encoder to tune.
        return begun_as or RoundKind.FULL
    if settings.selection.method == "wsi-ft":
        raise HcftError("wsi-ft gives patches no labels for a quick round to learn.")
    if begun_as == RoundKind.FULL:
        raise HcftError(
            f"A quick round cannot be made, since round {number} has begun to fine-tune its encoder. "
            f"Finish it as a full round, or give that up with --quick --redo-from {number}."
        )
    return RoundKind.QUICK
