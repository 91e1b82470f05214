"""Running a comparison. Each run is a study of its own, and so resumes like one."""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from pathlib import Path

import pandas as pd

from napari_hcft.cohort.entries import Split
from napari_hcft.errors import BatchError, SlideError
from napari_hcft.exchange.comparison import as_text, summarise, write_comparison
from napari_hcft.execution.machines import Machines
from napari_hcft.files import rename, temporary_name
from napari_hcft.progress import Progress, Reporter, Stage, silent
from napari_hcft.store.config import write_config
from napari_hcft.store.entries import write_entries
from napari_hcft.store.folder import StudyFolder
from napari_hcft.workflow.features.encoding import FeatureBatch, encode_slides
from napari_hcft.workflow.features.roster import Roster
from napari_hcft.workflow.freshness import changes
from napari_hcft.workflow.results.evaluation import pseudo_labels, split_result
from napari_hcft.workflow.results.trials import Question, Trial, plan_trials
from napari_hcft.workflow.results.truth import Truth
from napari_hcft.workflow.rounds.planning import Goal
from napari_hcft.workflow.rounds.rescoring import complete_scores, score_tests
from napari_hcft.workflow.rounds.running import make_rounds
from napari_hcft.workflow.state import State
from napari_hcft.workflow.status import best_of, read_status


@dataclass(frozen=True)
class Comparison:
    """The results of `Study.compare`."""

    runs: pd.DataFrame
    """One row per run, with its test figures."""
    summary: pd.DataFrame
    """One row per variant, with each metric's mean and standard deviation."""
    folder: Path
    text: tuple[list[str], list[list[str]]]
    """The summary's header and rows, with each metric as mean ± sd."""


Result = tuple[dict[str, object], dict[str, SlideError]]
"""A run's figures, and the slides that failed in it."""


def compare(
    state: State, question: Question, out: Path | None, machines: Machines, report: Reporter
) -> Comparison:
    trials = plan_trials(state, question)
    carry_out = _on_workers if machines.has_workers else _in_turn
    results = carry_out(state, trials, question.pick, machines, report)
    rows = [
        trial.variant | trial.replicate | figures for trial, (figures, _) in zip(trials, results, strict=True)
    ]
    failures = {name: error for _, some in results for name, error in some.items()}
    runs = pd.DataFrame(rows)
    out = out or state.folder.path / "comparisons" / _digest([row["run"] for row in rows], question)
    summary = summarise(runs, list(trials[0].variant))
    write_comparison(out, runs, summary, list(trials[0].variant))
    if failures:
        raise BatchError(list(failures.values()), len(state.entries))
    return Comparison(runs, summary, out, as_text(summary))


def _in_turn(
    state: State, trials: Sequence[Trial], pick: str, machines: Machines, report: Reporter
) -> list[Result]:
    results, truth = [], Truth(state)
    for number, trial in enumerate(trials, 1):

        def tagged(progress: Progress, title: str = f"Run {number} of {len(trials)}") -> None:
            report(replace(progress, run=title))

        lenders = [state.folder.path, *sorted(state.folder.runs.glob("[!.]*"))]
        results.append(_run(state, trial, pick, lenders, truth, machines, tagged))
    return results


def _on_workers(
    state: State, trials: Sequence[Trial], pick: str, machines: Machines, report: Reporter
) -> list[Result]:
    """Each worker takes whole runs. The frozen features that they share are made first, slide by slide."""
    from napari_hcft.models.weights import pretrained_encoder
    from napari_hcft.workflow.rounds.scoring import features_key

    for encoder, patches in dict.fromkeys((t.settings.encoder, t.settings.patches) for t in trials):
        slides = Roster(state, list(state.entries.values()), patches, report, machines).slides()
        key = features_key(network := pretrained_encoder(encoder), patches)
        encode_slides(
            slides, network, FeatureBatch(state.folder.features(key, frozen=True), key), machines, report
        )
    # Trials that differ only in their number of rounds share a study, and so a worker.
    names, groups = [_run_name(trial) for trial in trials], defaultdict(list)
    for name, trial in zip(names, trials, strict=True):
        groups[name].append(trial)
    tasks = {name: partial(_run_each, state, some, pick) for name, some in groups.items()}
    outcome = machines.hand_out(tasks, Stage.COMPARE, report)
    outcome.raise_failures()
    return [outcome.results[name].pop(0) for name in names]


def _run_each(state: State, trials: Sequence[Trial], pick: str, device: str) -> list[Result]:
    return [
        _run(state, trial, pick, [state.folder.path], Truth(state), Machines(device), silent)
        for trial in trials
    ]


def _run(
    state: State,
    trial: Trial,
    pick: str,
    lenders: Sequence[Path],
    truth: Truth,
    machines: Machines,
    report: Reporter,
) -> Result:
    run, last = _prepared(state, trial), trial.settings.rounds
    with run.folder.locked():
        if stale := [made.round for made in read_status(run).rounds if made.outdated]:
            run.folder.discard_rounds(stale[0])
        _borrow_rounds(run, last, lenders)
        failures = make_rounds(run, Goal(last), machines, report)
        status = read_status(run)
        failures |= complete_scores(run, status, machines, report, given_up=failures)
        rounds = read_status(run).rounds[: last + 1]
        chosen = rounds[(best_of(run, rounds) or 0) if pick == "best" else -1]
        failures |= score_tests(run, [chosen], machines, report)
    test, labels = split_result(run, chosen, Split.TEST, truth), pseudo_labels(run, chosen, truth)
    figures: dict[str, object] = {"round": chosen.round, "val_auc": chosen.val and chosen.val.auc}
    figures |= {name: getattr(test, name, None) for name in ("accuracy", "auc", "f1", "patch_auc")}
    figures |= {name: getattr(labels, name, None) for name in ("purity", "recall")}
    return figures | {"run": run.folder.path.name}, failures


def _run_name(trial: Trial) -> str:
    """It follows from what the run is, so another comparison that needs the same run finds it."""
    return _digest(trial.settings.model_dump(exclude={"rounds"}), trial.entries)


def _digest(*parts: object) -> str:
    return sha256(repr(parts).encode()).hexdigest()[:12]


def _prepared(state: State, trial: Trial) -> State:
    folder = StudyFolder(state.folder.runs / _run_name(trial))
    write_entries(folder.entries, trial.entries, trial.settings.task)
    write_config(
        folder.config,
        replace(state.config, settings=trial.settings, teach_from=None, shares_with=state.folder.path),
    )
    return State.read(folder.path)


def _borrow_rounds(run: State, last: int, lenders: Sequence[Path]) -> None:
    """Copy the first rounds from a study that has made exactly the same ones."""

    def usable(lender: Path) -> list[Path]:
        same = []
        parent_id = None
        for folder in map(StudyFolder(lender).round, range(last + 1)):
            record = folder.find_record()
            if not record or folder.damaged_file() or record.plan.parent_id != parent_id:
                break
            reviewed = record.quick or (record.tuning and record.tuning.verdicts)
            if reviewed or record.left_out or changes(run, record.plan, ()):
                break
            same.append(folder.path)
            parent_id = record.plan.id
        return same

    made = len(read_status(run).rounds)
    if made <= last and len(longest := max(map(usable, lenders), key=len)) > made:
        run.folder.discard_rounds(0)
        for number, source in enumerate(longest):
            target = run.folder.round(number).path
            rename(shutil.copytree(source, target.with_name(temporary_name())), target)
