"""The commands for reviewers who have no Python, and for what their verdicts show."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from napari_hcft.cli.bars import progress_bars
from napari_hcft.cli.display import command, say
from napari_hcft.cli.options import Json, StudyPath

if TYPE_CHECKING:
    from napari_hcft.workflow.study import Study


def pack(
    study: StudyPath,
    out: Annotated[Path, Option(metavar="FILE.html", help="A new file, or an earlier pack.")],
    audit: Annotated[
        int | None, Option(metavar="N", help="A blinded random sample of N patches, to measure purity.")
    ] = None,
    disagreements: Annotated[
        bool, Option("--disagreements", help="The patches on which reviewers differ, to settle them.")
    ] = False,
    count: Annotated[int, Option(help="The most suggested or disputed patches to take.")] = 200,
    round: Annotated[int | None, Option(help="[default: the latest]")] = None,
) -> None:
    """Write patches to review as one web page, which can be e-mailed."""
    from napari_hcft.workflow.study import Study

    with progress_bars() as progress:
        written = Study(study).pack(
            out, audit=audit, disagreements=disagreements, count=count, round=round, progress=progress
        )
    say(f"Wrote {written} patches to {out} ({out.stat().st_size / 1e6:.1f} MB). It opens in a web browser.")
    say(f"Take in the file that it saves with: {command('merge', study)} FILE")


def merge(
    study: StudyPath,
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Files of verdicts that packs saved.")],
) -> None:
    """Take in the verdicts from review packs."""
    from napari_hcft.workflow.study import Study

    opened = Study(study)
    for merged in opened.merge(files):
        say(merged.summary)
    if opened.selections():
        _show_evidence(opened, None, as_json=False)


def audit(
    study: StudyPath,
    round: Annotated[int | None, Option(help="[default: the latest that has an audit]")] = None,
    as_json: Json = False,
) -> None:
    """Show each label's audited purity, and how well reviewers agree."""
    from napari_hcft.workflow.study import Study

    _show_evidence(Study(study), round, as_json)


def _show_evidence(study: "Study", round: int | None, as_json: bool) -> None:
    review, audited = study.review(round), study.audit(round)
    pairs, disputed = review.agreement(), review.disagreements()
    if as_json:
        found = {
            "audit": asdict(audited) if audited else None,
            "agreement": [asdict(pair) for pair in pairs],
            "disagreements": disputed[["slide", "x", "y", "opinions"]].to_dict("records"),
        }
        say(json.dumps(found, indent=2))
        return
    packing = command("pack", study.path)
    if audited:
        say(f"Audit of round {audited.round}:")
        for label in audited.labels:
            say(f"  {label.summary}")
    else:
        say(f"Round {review.round} has no audit. For one: {packing} --audit 200 --out audit.html")
    for pair in pairs:
        say(pair.summary)
    if len(disputed):
        say(f"Reviewers disagree on {len(disputed):,} patch(es), which do not train until they are settled.")
        say(f"To settle them: {packing} --disagreements --out settle.html")
