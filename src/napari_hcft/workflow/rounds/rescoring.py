"""Scoring the slides that finished rounds have not scored as they now are: new, changed, or lost."""

import logging
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from napari_hcft.cohort.entries import Entry, Split
from napari_hcft.errors import SlideError
from napari_hcft.execution.machines import Machines
from napari_hcft.progress import Progress, Reporter, within_round
from napari_hcft.store.folder import StudyBusy
from napari_hcft.workflow.features.roster import Roster
from napari_hcft.workflow.state import State
from napari_hcft.workflow.status import RoundStatus, Status

if TYPE_CHECKING:
    from napari_hcft.workflow.rounds.scoring import RoundModel


@contextmanager
def scoring_lock(state: State) -> Iterator[bool]:
    """Yields whether slides may be scored. While a run is on, or in a read-only study, they may not."""
    with ExitStack() as stack:
        try:
            stack.enter_context(state.folder.locked())
            locked = True
        except (StudyBusy, OSError) as error:
            why = "is running" if isinstance(error, StudyBusy) else "cannot be written to"
            logging.getLogger(__name__).warning("The study %s, so only stored scores are used.", why)
            locked = False
        yield locked


def complete_scores(
    state: State,
    status: Status,
    machines: Machines,
    report: Reporter,
    *,
    retry: Collection[str] = (),
    given_up: Collection[str] = (),
) -> dict[str, SlideError]:
    """Make good the training and validation slides' scores, under the lock. Returns the failures.

    The slides in `retry` are read again even if they have scores, and those `given_up` are not tried.
    """
    failures: dict[str, SlideError] = {}
    for made in status.rounds:
        learnt = {slide.pixels for slide in made.record.plan.slides.values()}
        entries = [entry for entry in state.in_splits(Split.TRAIN) if state.pixels(entry.id) in learnt]
        entries += state.unseen(made.record, Split.VAL)
        if made is status.rounds[-1]:  # A training slide that failed may have been mended since.
            failed = status.failures.keys() | made.record.left_out.keys()
            entries += [entry for entry in state.in_splits(Split.TRAIN) if entry.id in failed]
        wanted = [entry for entry in entries if entry.id not in given_up and entry.id not in failures]
        failures |= score_missing(state, made, wanted, machines, report, retry)
    return failures


def score_tests(
    state: State, rounds: Iterable[RoundStatus], machines: Machines, report: Reporter
) -> dict[str, SlideError]:
    """Score the test slides that these rounds have not, under the lock. Returns the failures."""

    def testing(progress: Progress) -> None:
        report(replace(progress, run="test slides"))

    failures: dict[str, SlideError] = {}
    for made in rounds:
        entries = [entry for entry in state.unseen(made.record, Split.TEST) if entry.id not in failures]
        failures |= score_missing(state, made, entries, machines, testing)
    return failures


def score_missing(
    state: State,
    made: RoundStatus,
    entries: Iterable[Entry],
    machines: Machines,
    report: Reporter,
    retry: Collection[str] = (),
) -> dict[str, SlideError]:
    """Encode and score those of the slides that need it, under the lock. Returns the failures."""
    if made.damaged:
        return {}
    scores = state.scores(made.round)
    scores.save()  # Its index may have been lost.
    entries = list({entry.id: entry for entry in entries}.values())
    missing = {entry.id for entry in entries if not scores.holds(entry.id)}
    if not (tried := [entry for entry in entries if entry.id in missing or entry.id in retry]):
        return {}
    roster = Roster(state, tried, made.record.plan.settings.patches, report, machines)
    if roster.slides():
        model, round_report = encode_roster(state, made.round, roster, machines, report)
        model.score([tiled for tiled in roster.slides() if tiled.id in missing], round_report)
    return roster.outcome.failures


def encode_roster(
    state: State, round: int, roster: Roster, machines: Machines, report: Reporter
) -> tuple["RoundModel", Reporter]:
    from napari_hcft.workflow.rounds.scoring import RoundModel  # Loads torch.

    model = RoundModel.read(state, state.folder.round(round), machines)
    report = within_round(report, round, str(machines))
    model.encode(roster, roster.slides(), report)
    return model, report
