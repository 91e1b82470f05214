"""Finding the rounds that can be reviewed, without loading pandas."""

from typing import TYPE_CHECKING

from napari_hcft.errors import HcftError
from napari_hcft.store.rounds import Plan
from napari_hcft.workflow.state import State

if TYPE_CHECKING:
    from napari_hcft.workflow.review.review import Review


def rounds_with_selections(state: State) -> dict[int, Plan]:
    """The rounds, finished or not, that have selected their patches."""
    plans = {}
    for number, folder in enumerate(state.folder.rounds()):
        if folder.number != number or not (plan := folder.find_plan()):
            break
        if plan.selected_in is not None:
            plans[number] = plan
    return plans


def open_review(state: State, round: int | None, reviewer: str | None = None) -> "Review":
    from napari_hcft.workflow.review.review import Review  # Loads pandas.

    path, available = state.folder.path, list(rounds_with_selections(state))
    if not available:
        raise HcftError(f"{path}: no round has selected any patches. Round 1 will, when the study is run.")
    if round is not None and round not in available:
        others = ", ".join(map(str, available))
        raise HcftError(f"{path}: round {round} has not selected any patches. These have: {others}.")
    return Review(state, state.folder.round(available[-1] if round is None else round), reviewer)
