"""Running a study: making the rounds that are missing, then scoring the test slides."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from napari_hcft.cohort.entries import Split
from napari_hcft.errors import BatchError, HcftError, SlideError
from napari_hcft.execution.machines import Machines
from napari_hcft.progress import Progress, Reporter, within_round
from napari_hcft.store.rounds import RoundFolder
from napari_hcft.workflow.features.roster import Roster
from napari_hcft.workflow.rounds.planning import Goal, check_quick, last_round
from napari_hcft.workflow.state import State
from napari_hcft.workflow.status import FOUNDATIONS, changed_settings, last_full_round, read_status, unscored

if TYPE_CHECKING:
    from napari_hcft.workflow.rounds.scoring import RoundModel


def run_study(state: State, goal: Goal, machines: Machines, report: Reporter) -> None:
    with state.folder.locked():
        failures = make_rounds(state, goal, machines, report)
        if (
            state.folder.round(0).finished
            and not state.folder.round(len(state.folder.finished_rounds())).plan.exists()
        ):
            failures |= score_tests(state, {0, read_status(state).best_round or 0}, machines, report)
    if failures:
        raise BatchError(list(failures.values()), len(state.entries))


def make_rounds(state: State, goal: Goal, machines: Machines, report: Reporter) -> dict[str, SlideError]:
    """Work until the last round exists, or a review is due, under the lock. Returns the failures."""
    first, last, redo_from = len(state.folder.finished_rounds()), last_round(state, goal), goal.redo_from
    quick = goal.quick or bool(state.config.features)  # Imported features have no encoder to tune.
    if redo_from is not None:
        if not 0 <= redo_from <= last:
            raise HcftError(f"Cannot redo from round {redo_from}: the rounds asked for are 0 to {last}.")
        first = min(first, redo_from)
    if quick and last >= max(first, 1):
        check_quick(state, first, redo_from is not None)
    entries = state.in_splits(Split.TRAIN, Split.VAL)
    if first > last:  # Nothing to make, but a slide that failed may have been mended since.
        roster = Roster(state, [e for e in entries if e.id in state.failures], state.settings.patches, report)
        if roster.slides():
            encode_roster(state, state.folder.round(first - 1), roster, machines, report)
        return roster.outcome.failures

    from napari_hcft.models.weights import pretrained_encoder
    from napari_hcft.workflow.rounds.making import RoundMaker

    # Whatever can fail at once does so before a finished round is discarded.
    machines.check()
    roster = Roster(state, entries, state.settings.patches, report, machines)
    roster.check_trainable()
    if first:
        _check_foundations(state, first - 1)
    if redo_from is not None:
        if redo_from == 0:
            pretrained_encoder(state.settings.encoder)
        state.folder.discard_rounds(redo_from)
    for number in range(first, last + 1):
        if not RoundMaker(state, number, roster, machines, report).make(
            quick=quick, stop_for_review=goal.review
        ):
            break
        _discard_spent_features(state)
    return roster.outcome.failures


def _discard_spent_features(state: State) -> None:
    """Of the tuned encoders, only the latest and the best still have a use for their features."""
    status = read_status(state)
    full = [made.round for made in status.rounds if not made.record.quick]
    for number in set(full[:-1]) - {last_full_round(state, status.best_round or 0)}:
        state.folder.discard_features(state.folder.round(number))


def _check_foundations(state: State, parent: int) -> None:
    changed = changed_settings(state, state.folder.round(parent).read_record().plan)
    if sections := [section for section in changed if section in FOUNDATIONS]:
        raise HcftError(
            f"{state.folder.config}: the {' and '.join(sections)} settings changed after round {parent}, "
            "so no round can build on it. Change them back, or run with --redo-from 0."
        )


def score_tests(
    state: State, numbers: Iterable[int], machines: Machines, report: Reporter
) -> dict[str, SlideError]:
    """Encode and score the test slides that these rounds have not scored yet. Returns the failures."""
    failures: dict[str, SlideError] = {}

    def testing(progress: Progress) -> None:
        report(replace(progress, run="test slides"))

    for folder in map(state.folder.round, sorted(numbers)):
        roster = Roster(
            state, unscored(state, folder), folder.read_record().plan.settings.patches, report, machines
        )
        if roster.slides():
            model, round_report = encode_roster(state, folder, roster, machines, testing)
            model.score(roster.slides(), round_report)
        failures |= roster.outcome.failures
    return failures


def encode_roster(
    state: State, folder: RoundFolder, roster: Roster, machines: Machines, report: Reporter
) -> tuple["RoundModel", Reporter]:
    from napari_hcft.workflow.rounds.scoring import RoundModel

    model, report = (
        RoundModel.read(state, folder, machines),
        within_round(report, folder.number, str(machines)),
    )
    model.encode(roster, roster.slides(), report)
    return model, report
