"""Which rounds a run is to make."""

from dataclasses import dataclass

from napari_hcft.errors import HcftError
from napari_hcft.store.rounds import Record
from napari_hcft.store.verdicts import VerdictLog
from napari_hcft.workflow.state import State
from napari_hcft.workflow.status import changes_since


@dataclass(frozen=True)
class Goal:
    last: int | None
    """The round that must exist. If None, it follows from the study."""
    redo_from: int | None = None
    review: bool = False
    quick: bool = False


def last_round(state: State, goal: Goal) -> int:
    """Quick rounds do not count towards the study's `rounds`. Asked for, one is made if it would be news."""
    if goal.last is not None:
        if goal.last < 0:
            raise HcftError(f"There is no round {goal.last}; the first is round 0.")
        return goal.last
    kept = [folder.read_record() for folder in state.folder.finished_rounds()[: goal.redo_from]]
    following = state.folder.round(len(kept))
    begun = following.plan.exists()
    if goal.quick:
        return len(kept) - 1 if kept and not begun and _would_repeat(state, kept[-1]) else max(1, len(kept))
    tunings = [record.tuning for record in kept] + [following.read_tuning()] * (goal.redo_from is None)
    quick_rounds = 0 if state.config.features else sum(bool(each and each.quick) for each in tunings)
    return max(state.settings.rounds + quick_rounds, following.number if begun else 0)


def _would_repeat(state: State, record: Record) -> bool:
    verdicts = [action.id for action in VerdictLog(state.folder.verdicts).in_force()]
    return bool(record.tuning and record.quick and record.tuning.verdicts == verdicts) and not changes_since(
        state, record
    )


def check_quick(state: State, number: int, redone: bool) -> None:
    if state.settings.selection.method == "wsi-ft":
        raise HcftError(f"{state.folder.config}: wsi-ft gives patches no labels for a quick round to learn.")
    folder = state.folder.round(number)
    tuned = not tuning.quick if (tuning := folder.read_tuning()) else any(folder.scratch.glob("*.pt"))
    if number and tuned and not redone:
        raise HcftError(
            f"{state.folder.path}: round {number} has begun to fine-tune its encoder. "
            f"Finish it as a full round, or give that up with --quick --redo-from {number}."
        )
