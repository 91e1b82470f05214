"""Running a study: making the rounds that are missing, then scoring the slides that they have not."""

from napari_hcft.cohort.entries import Split
from napari_hcft.errors import BatchError, HcftError, SlideError
from napari_hcft.execution.machines import Machines
from napari_hcft.progress import Reporter
from napari_hcft.store.rounds import RoundKind, Step
from napari_hcft.workflow.features.roster import Roster
from napari_hcft.workflow.freshness import FOUNDATIONS, changed_settings
from napari_hcft.workflow.rounds.planning import Goal, PlannedRound, plan_run
from napari_hcft.workflow.rounds.rescoring import complete_scores, score_tests
from napari_hcft.workflow.state import State
from napari_hcft.workflow.status import Status, parent_among, read_status


def run_study(state: State, goal: Goal, machines: Machines, report: Reporter) -> None:
    with state.folder.locked():
        failures = make_rounds(state, goal, machines, report)
        status = read_status(state)
        _restore_selections(state, status, machines, report)
        failures |= complete_scores(state, status, machines, report, retry=status.failures, given_up=failures)
        status = read_status(state)
        # While a round is unfinished, the best may yet change.
        if status.unfinished_round is None and status.best_round is not None:
            tested = [status.rounds[number] for number in sorted({0, status.best_round})]
            failures |= score_tests(state, tested, machines, report)
    if failures:
        raise BatchError(list(failures.values()), len(state.entries))


def make_rounds(state: State, goal: Goal, machines: Machines, report: Reporter) -> dict[str, SlideError]:
    """Work until the last round exists, or a review is due, under the lock. Returns the failures."""
    status = read_status(state)
    if not (planned := plan_run(status, state.settings, goal)):
        return {}

    from napari_hcft.models.weights import pretrained_encoder
    from napari_hcft.workflow.rounds.attempt import Attempt
    from napari_hcft.workflow.rounds.sequences import make_round

    # Whatever can fail at once does so before a finished round is discarded.
    machines.check()
    roster = Roster(state, state.in_splits(Split.TRAIN, Split.VAL), state.settings.patches, report, machines)
    roster.check_trainable()
    _check_foundations(state, status, planned[0])
    if planned[0].number == 0 and status.rounds:
        pretrained_encoder(state.settings.encoder)
    if goal.redo_from is not None:
        state.folder.discard_rounds(goal.redo_from)
        status = read_status(state)
    for each in planned:
        # A round may have been hidden by a missing one before it. It is kept, and shown as outdated.
        if each.number < len(status.rounds) and not status.rounds[each.number].damaged:
            continue
        attempt = Attempt.begin(
            state, each, parent_among(status.rounds[: each.number]), roster, machines, report
        )
        if not make_round(attempt, stop_for_review=goal.review):
            break
        status = read_status(state)
        _discard_spent_features(state, status)
    return roster.outcome.failures


def _check_foundations(state: State, status: Status, first: PlannedRound) -> None:
    parent = parent_among(status.rounds[: first.number])
    if parent and (sections := changed_settings(parent.record.plan.settings, state.settings, FOUNDATIONS)):
        raise HcftError(
            f"{state.folder.config}: the {' and '.join(sections)} settings changed after round "
            f"{parent.round}, so no round can build on it. Change them back, or run with --redo-from 0."
        )


def _discard_spent_features(state: State, status: Status) -> None:
    """Of the tuned encoders, only the latest and the best still have a use for their features."""
    kept = (status.rounds[-1], status.rounds[status.best_round or 0])
    in_use = {made.record.head.encoder_key for made in kept}
    for made in status.rounds:
        if made.record.plan.kind == RoundKind.FULL and made.record.head.encoder_key not in in_use:
            state.folder.discard_features(state.folder.round(made.round))


def _restore_selections(state: State, status: Status, machines: Machines, report: Reporter) -> None:
    """A current round's inputs are as they were, so its lost selection is made again without its model."""
    for made in status.rounds[1:]:
        folder, selected_in = state.folder.round(made.round), made.record.plan.selected_in
        if made.outdated or folder.has_result_of(Step.SELECT):
            continue
        from napari_hcft.store.selection import write_selection  # These load pandas and torch.
        from napari_hcft.workflow.rounds.attempt import Attempt
        from napari_hcft.workflow.rounds.selecting import select

        origin = status.rounds[selected_in or made.round]
        entries = state.in_splits(Split.TRAIN, Split.VAL)
        roster = Roster(state, entries, state.settings.patches, report, machines)
        plan = made.record.plan.model_copy(update={"parent": origin.record.plan.parent})
        attempt = Attempt(state, state.folder.round(origin.round), plan, roster, machines, report)
        write_selection(folder.selection, select(attempt))
