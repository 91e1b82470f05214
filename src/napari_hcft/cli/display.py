"""Results on stdout. Users' text is never read as markup."""

import json
import shlex
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

from napari_hcft.cohort.entries import Entry, Split
from napari_hcft.errors import bulleted, some_of
from napari_hcft.settings import Task

if TYPE_CHECKING:
    from napari_hcft.workflow.inference.prediction import Prediction
    from napari_hcft.workflow.results.calls import GroupResult, SplitResult
    from napari_hcft.workflow.results.comparison import Comparison
    from napari_hcft.workflow.results.evaluation import Evaluation, Sites
    from napari_hcft.workflow.status import Status
    from napari_hcft.workflow.study import Study
    from napari_hcft.workflow.validation import Validation

_MOST_GROUPS = 15
# In a file or a pipe, a table need not be squeezed into 80 columns.
_console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)


def say(text: str) -> None:
    _console.print(text, soft_wrap=True)


def command(verb: str, study: Path) -> str:
    return (subprocess.list2cmdline if sys.platform == "win32" else shlex.join)(["hcft", verb, str(study)])


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*header, box=box.SIMPLE_HEAD)
    for column in table.columns:
        column.overflow = "fold"
    for row in rows:
        table.add_row(*("-" if c is None else f"{c:.3f}" if isinstance(c, float) else str(c) for c in row))
    _console.print(table)


def _show_cohort(task: Task, entries: Iterable[Entry]) -> None:
    counts = Counter((entry.label, entry.split) for entry in entries)
    say(task.summary)
    _table(
        ["Slides", *Split],
        ([name, *(counts[i, split] for split in Split)] for i, name in enumerate(task.classes)),
    )


def show_intake(study: "Study", status: "Status") -> None:
    intake = study.intake
    assert intake
    _show_cohort(intake.task, intake.entries)
    patches, encoder = study.settings.patches, study.settings.encoder.name
    if not study.settings.encoder.imported_width:  # Not every tool's files say how they were made.
        say(f"Patches are {patches.size} pixels at {patches.mpp:g} µm per pixel, encoded by {encoder}.")
    for note in intake.notes:
        say(note)
    if intake.unusable:
        say(bulleted("Skipped:", intake.unusable))
    if sheets := study.snapshot().contact_sheets():
        say(f"Check the tissue masks, doubtful ones first: {sheets[0]}")
    reasons = {made.round: made.outdated for made in status.rounds}
    _show_outdated(reasons)
    for note in status.notes:
        say(note)
    if not any(reasons.values()):
        say(f"Next: {command('run', study.path)}")


def _round_name(number: int, quick: bool, best: int | None) -> str:
    notes = ", ".join(note for note, holds in (("quick", quick), ("best", number == best)) if holds)
    return f"{number} ({notes})" if notes else str(number)


def _show_outdated(reasons: dict[int, list[str]]) -> None:
    outdated = {number: why for number, why in reasons.items() if why}
    for number, why in outdated.items():
        say(f"Round {number} is outdated: {'; '.join(why)}.")
    if outdated:
        say(f"To bring the study up to date, run it with --redo-from {min(outdated)}.")


def show_status(study: "Study", status: "Status") -> None:
    _show_cohort(study.settings.task, study.slides.values())
    rows = []
    for made in status.rounds:
        patches = made.record.tuning.summary if made.record.tuning else "(frozen encoder)"
        scores = (made.val.auc, made.val.accuracy) if made.val else (None, None)
        rows.append([_round_name(made.round, made.record.quick, status.best_round), *scores, patches])
    if rows:
        _table(["Round", "Val AUC", "Val accuracy", "Tuned on"], rows)
    _show_outdated({made.round: made.outdated for made in status.rounds})
    if status.failures:
        say(bulleted("Left out:", status.failures.values()))
    if status.damage:
        say(bulleted("Used in spite of damage:", status.damage.values()))
    for note in status.notes:
        say(note)
    if status.new_verdicts and not status.running:
        say(f"{status.new_verdicts} verdict(s) are newer than the last round.")
    view, run = command("view", study.path), command("run", study.path)
    if status.running:
        say(f"Round {len(status.rounds)} is running, or slides are being scored.")
    elif status.awaiting_review:
        say(f"Round {status.unfinished_round} has selected its patches.\nReview: {view}\nGo on: {run}")
        say(f"Or see the effect of your verdicts in seconds: {run} --quick")
    elif status.unfinished_round is not None:
        say(f"Round {status.unfinished_round} was interrupted. Resume it with: {run}")
    elif not rows:
        say(f"No round yet. Start with: {run}")


def print_status_json(study: "Study", status: "Status") -> None:
    rounds = [
        {
            "round": made.round,
            "quick": made.record.quick,
            "selected_in": made.record.plan.selected_in,
            "val": made.val and asdict(made.val),
            "tuned_on": made.record.tuning and made.record.tuning.patches,
            "outdated": made.outdated,
            "model": str(study.round(made.round).model),
        }
        for made in status.rounds
    ]
    slides = {split: sum(entry.split == split for entry in study.slides.values()) for split in Split}
    cohort = {"classes": study.settings.task.classes, "slides": slides}
    say(json.dumps(cohort | vars(status) | {"rounds": rounds}, indent=2))


def show_evaluation(evaluation: "Evaluation", *, intervals: bool = True) -> None:
    rows = []
    for split in (Split.VAL, Split.TEST):
        for made in evaluation.rounds:
            if result := getattr(made, split):
                name = _round_name(made.round, made.quick, evaluation.best_round)
                rows.append([name, split, *_figures(result, intervals=intervals)])
    _table(
        ["Round", "Split", "Slides", "Accuracy", "AUC (95%)" if intervals else "AUC", "F1", "Patch AUC"], rows
    )
    if evaluation.groups:
        _show_groups("", evaluation.groups)
    _show_sites(evaluation.sites)
    if evaluation.sites and evaluation.sites.confounded:
        say("To measure that, compare with --folds 5 --by patient,site.")
    if intervals:
        for remark in _remarks(evaluation):
            say(remark)
    _show_outdated({made.round: made.outdated for made in evaluation.rounds})


def _figures(result: "SplitResult", *, intervals: bool = True) -> list[object]:
    slides = f"{result.slides} ({result.left_out} left out)" if result.left_out else result.slides
    bounds = result.intervals.get("auc") if intervals else None
    auc = f"{result.auc:.3f} ({bounds[0]:.2f}-{bounds[1]:.2f})" if bounds else result.auc
    return [slides, result.accuracy, auc, result.f1, result.patch_auc]


def _show_groups(heading: str, groups: Mapping[str, "GroupResult"]) -> None:
    largest = sorted(groups.items(), key=lambda item: -sum(item[1].slides))
    rows = [[name, " / ".join(map(str, g.slides)), g.accuracy, g.auc] for name, g in largest[:_MOST_GROUPS]]
    _table([heading, "Slides by class", "Accuracy", "AUC"], rows)
    if len(groups) > _MOST_GROUPS:
        say(f"These are the largest {_MOST_GROUPS} of {len(groups)}. The JSON has them all.")


def _show_sites(sites: "Sites | None") -> None:
    if sites:
        _show_groups(sites.column, sites.results)
    if sites and sites.confounded:
        say(sites.sentence)


def _remarks(evaluation: "Evaluation") -> Iterator[str]:
    if (test := evaluation.rounds[evaluation.best_round].test) and test.few:
        yield (
            f"With only {test.rarest} test slide(s) in the rarest class, "
            "these figures and their intervals mean little."
        )
    for made in evaluation.rounds:
        if made.test and (gain := (made.test.gain_over_round_0 or {}).get("auc")):
            bounds = f"between {gain[0]:+.3f} and {gain[1]:+.3f}"
            yield f"Round {made.round} changes round 0's test AUC by {bounds} (95%)."
    for made in evaluation.rounds:
        if labels := made.pseudo_labels:
            yield f"Round {made.round} expects {labels.expected_purity:.0%} of its positives to be right."
        if labels and labels.purity is not None:
            yield (
                f"Of round {made.round}'s {labels.positives} positives, {labels.purity:.0%} are right "
                f"(purity). They are {labels.recall or 0:.0%} of those annotated (recall)."
            )


def show_comparison(comparison: "Comparison") -> None:
    _table(*comparison.text)
    say(f"Test results, as mean ± sd over runs. The tables and the plot are in {comparison.folder}")


def print_evaluation_json(evaluation: "Evaluation") -> None:
    from napari_hcft.workflow.results.evaluation import as_json

    say(as_json(evaluation))


def show_validation(validation: "Validation") -> None:
    _table(["Slides", "Accuracy", "AUC (95%)", "F1", "Patch AUC"], [_figures(validation.result)])
    _show_sites(validation.sites)
    _show_unfamiliar(validation.unfamiliar)


def show_predictions(predictions: Sequence["Prediction"]) -> None:
    _table(
        ["Slide", "Prediction", "Probability"],
        (
            [p.slide, p.label + " (unfamiliar)" * bool(p.unfamiliar), p.probability[p.label]]
            for p in predictions
        ),
    )
    _show_unfamiliar([prediction.slide for prediction in predictions if prediction.unfamiliar])


def _show_unfamiliar(slides: list[str]) -> None:
    if slides:
        say(f"Unlike the slides that the model learnt from, so their calls mean little: {some_of(slides)}.")


def show_demo(study: "Study") -> None:
    evaluation = study.evaluate(all_rounds=True)
    say(f"The {len(study.slides)} slides are synthetic: these figures show the workflow, not real accuracy.")
    show_evaluation(evaluation, intervals=False)
    tuning = study.round(1).read_record().tuning
    before, after = (made.test for made in evaluation.rounds[:2])
    if tuning and before and after:
        say(f"Round 1 tuned the encoder on {tuning.summary} patches.")
        say(
            f"On the test slides, slide AUC went from {before.auc:.2f} to {after.auc:.2f}, "
            f"and the heatmaps' patch AUC from {before.patch_auc:.2f} to {after.patch_auc:.2f}."
        )
