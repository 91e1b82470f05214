"""The commands that run and judge a study."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from napari_hcft.cli import display
from napari_hcft.cli.bars import progress_bars
from napari_hcft.cli.options import (
    Devices,
    Json,
    Pseudonyms,
    Scheduler,
    StudyPath,
)
from napari_hcft.errors import HcftError, bulleted
from napari_hcft.settings import (
    listed,
    parse_choices,
)


def run(
    study: StudyPath,
    rounds: Annotated[
        int | None, Option(help="Work until this round exists. [default: from study.toml]")
    ] = None,
    quick: Annotated[
        bool, Option("--quick", help="Learn from the selection and verdicts on stored features, in seconds.")
    ] = False,
    redo_from: Annotated[int | None, Option(help="Replace this round and all after it.")] = None,
    review: Annotated[bool, Option("--review", help="Stop when a round has selected its patches.")] = False,
    device: Devices = "auto",
    scheduler: Scheduler = None,
) -> None:
    """Run rounds, resuming whatever was begun. Round 0 uses the frozen encoder."""
    from napari_hcft.workflow.study import Study

    opened = Study(study)
    before = opened.status().rounds
    with progress_bars() as progress:
        after = opened.run(
            rounds,
            quick=quick,
            redo_from=redo_from,
            review=review,
            device=device,
            scheduler=scheduler,
            progress=progress,
        )
    display.show_status(opened, after)
    if after.rounds == before and after.unfinished_round is None:
        why = "there is no new verdict" if quick and rounds is None else "those asked for exist"
        display.say(f"No round was made: {why}.")
        if not any(made.outdated for made in after.rounds):
            display.say(f"For another, add --rounds {len(after.rounds)}.")


def status(study: StudyPath, json: Json = False) -> None:
    """Show a study's slides and rounds."""
    from napari_hcft.workflow.study import Study

    opened = Study(study)
    (display.print_status_json if json else display.show_status)(opened, opened.status())


def evaluate(
    study: StudyPath,
    json: Json = False,
    all_rounds: Annotated[
        bool, Option("--all-rounds", help="Test every round, not just 0 and the best.")
    ] = False,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Give results for each value in this column of the table.")
    ] = None,
    device: Devices = "auto",
    scheduler: Scheduler = None,
) -> None:
    """Show each round's results on the validation and test slides."""
    from napari_hcft.workflow.study import Study

    with progress_bars() as progress:
        evaluation = Study(study).evaluate(
            all_rounds=all_rounds, by=by, device=device, scheduler=scheduler, progress=progress
        )
    (display.print_evaluation_json if json else display.show_evaluation)(evaluation)
    if evaluation.failures:
        raise HcftError(bulleted("These slides could not be scored.", evaluation.failures.values()))


def report(
    study: StudyPath,
    out: Annotated[Path | None, Option(metavar="FILE", help="[default: STUDY/report.html]")] = None,
    pseudonyms: Pseudonyms = False,
    device: Devices = "auto",
) -> None:
    """Write one self-contained HTML page about a study."""
    from napari_hcft.workflow.study import Study

    with progress_bars() as progress:
        written = Study(study).report(out, pseudonyms=pseudonyms, device=device, progress=progress)
    display.say(f"Wrote {written}")


def compare(
    study: StudyPath,
    heads: Annotated[str, Option(help="As in abmil,dsmil.")] = "",
    encoders: Annotated[
        str, Option(help="As in resnet50,round-1. round-N is one that the study tuned.")
    ] = "",
    methods: Annotated[str, Option(help="Any of frozen,hcft,bcl,wsi-ft.")] = "",
    settings: Annotated[list[str] | None, Option("--set", help="As in selection.clusters=5,10.")] = None,
    seeds: Annotated[int, Option(help="How many seeds to run each with.")] = 1,
    folds: Annotated[int, Option(help="Cross-validate by patient, in place of the test split.")] = 0,
    by: Annotated[
        str, Option(help="What folds hold out whole: patient, site, or both, as in patient,site.")
    ] = "",
    repeats: Annotated[int, Option(help="Draw the validation slides, or the folds, this many times.")] = 0,
    rounds: Annotated[int | None, Option(help="[default: from study.toml]")] = None,
    pick: Annotated[Literal["best", "last"], Option(help="Which of a run's rounds is tested.")] = "best",
    out: Annotated[Path | None, Option(metavar="DIR", help="[default: in STUDY/comparisons]")] = None,
    device: Devices = "auto",
    scheduler: Scheduler = None,
) -> None:
    """Compare heads, encoders, methods and settings."""
    from napari_hcft.workflow.study import Study

    with progress_bars() as progress:
        comparison = Study(study).compare(
            out,
            heads=listed(heads),
            encoders=listed(encoders),
            methods=listed(methods),
            settings=parse_choices(settings or ()),
            seeds=seeds,
            folds=folds,
            by=listed(by),
            repeats=repeats,
            rounds=rounds,
            pick=pick,
            device=device,
            scheduler=scheduler,
            progress=progress,
        )
    display.show_comparison(comparison)


def view(study: StudyPath) -> None:
    """Open a study in napari."""
    from napari_hcft.gui import launch
    from napari_hcft.workflow.study import Study

    opened = Study(study)
    if obstacle := launch.obstacle_to_viewing():
        raise HcftError(obstacle)
    launch.view(opened.path)
