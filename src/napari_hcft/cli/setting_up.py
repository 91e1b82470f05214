"""The commands that make and change a study."""

import logging
import subprocess
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from napari_hcft.cli import display
from napari_hcft.cli.bars import progress_bars
from napari_hcft.cli.options import (
    ENCODER,
    HEAD,
    MPP_HELP,
    PATCHES,
    Annotations,
    Column,
    CompleteOutlines,
    Device,
    Encoder,
    Features,
    Labels,
    Masks,
    PatchSize,
    SkipUnusable,
    SlideFolder,
    SlideMpp,
    StudyPath,
    TeachFrom,
    Weights,
    named_columns,
)
from napari_hcft.errors import HcftError, bulleted
from napari_hcft.progress import Reporter
from napari_hcft.settings import (
    DatasetName,
    EncoderSettings,
    HeadName,
    HeadSettings,
    Method,
    Recipe,
    StudyPrecision,
    TaskKind,
    listed,
    parse_choices,
)

if TYPE_CHECKING:
    from napari_hcft.workflow.study import Study


def demo(
    study: StudyPath = Path("hcft-demo"),
    viewer: Annotated[bool, Option(help="Open napari on the result.")] = True,
    weights: Weights = None,
    device: Device = "auto",
) -> None:
    """Draw a synthetic cohort, run one HC-FT round on it, and show the result."""
    from napari_hcft.demo import run_demo
    from napari_hcft.gui.launch import obstacle_to_viewing

    with progress_bars() as progress:
        made = run_demo(study, weights=weights, device=device, progress=progress)
    display.show_demo(made)
    obstacle = obstacle_to_viewing() if viewer else ""
    display.say(
        f"{obstacle} The study is in {made.path}. Open it with: {display.command('view', study)}".lstrip()
    )
    if viewer and not obstacle:
        # A new process, since this one has loaded torch and the viewer's must not.
        subprocess.run([sys.executable, "-m", "napari_hcft.cli", "view", str(made.path)], check=False)


def init(
    study: StudyPath,
    slides: SlideFolder = None,
    labels: Labels = None,
    features: Features = None,
    splits: Annotated[Path | None, Option(metavar="FILE", help="One of CLAM's split files.")] = None,
    masks: Masks = None,
    dataset: Annotated[
        DatasetName | None, Option(help="In place of --labels, if DIR is this download.")
    ] = None,
    classes: Annotated[str, Option(help="The classes, mildest first, as in normal,tumor.")] = "",
    groups: Annotated[
        list[str] | None, Option("--group", help="Merge labels, as in benign=N,PB,UDH. Mildest first.")
    ] = None,
    task: Annotated[TaskKind, Option(help="Whether the classes are grades or alternatives.")] = "ordered",
    normal: Annotated[
        str | None, Option(help="For subtypes, the class that every slide may contain.")
    ] = None,
    annotations: Annotations = None,
    teach_from: TeachFrom = None,
    complete_outlines: CompleteOutlines = None,
    mpp: Annotated[
        float | None, Option(help=f"{MPP_HELP} [default: {PATCHES.mpp}, or the data set's]")
    ] = None,
    patch_size: PatchSize = PATCHES.size,
    encoder: Encoder = ENCODER.name,
    weights: Weights = None,
    precision: Annotated[
        StudyPrecision, Option(help=EncoderSettings.model_fields["precision"].description)
    ] = "auto",
    head: Annotated[HeadName, Option(help=HeadSettings.model_fields["name"].description)] = HEAD.name,
    cdne: Annotated[bool, Option("--cdne", help="Train the head with the CDNE loss too.")] = False,
    method: Annotated[Method, Option(help="How rounds tune the encoder.")] = "hcft",
    recipe: Annotated[Recipe, Option(help="Our settings, or the HC-FT paper's.")] = "default",
    seed: Annotated[int, Option(help="Decides the splits, and all that is random in training.")] = 0,
    slide_mpp: SlideMpp = None,
    slide_column: Column = None,
    label_column: Column = None,
    patient_column: Column = None,
    split_column: Column = None,
    site_column: Column = None,
    skip_unusable: SkipUnusable = False,
) -> None:
    """Make a study from a folder of slides and a table of labels."""
    from napari_hcft.workflow.study import Study

    with _taking_in() as progress:
        made = Study.create(
            study,
            slides=slides,
            labels=labels,
            dataset=dataset,
            features=features,
            splits=splits,
            masks=masks,
            groups=parse_choices(groups or ()),
            classes=listed(classes),
            task=task,
            normal=normal,
            annotations=annotations,
            teach_from=teach_from,
            complete_outlines=bool(complete_outlines),
            recipe=recipe,
            settings={
                "seed": seed,
                "patches": {"size": patch_size} | ({} if mpp is None else {"mpp": mpp}),
                "encoder": {"name": encoder, "weights": weights, "precision": precision},
                "head": {"name": head, "auxiliary": "cdne" if cdne else "none"},
                "selection": {"method": method},
            },
            slide_mpp=slide_mpp,
            columns=named_columns(
                slide=slide_column,
                label=label_column,
                patient=patient_column,
                split=split_column,
                site=site_column,
            ),
            skip_unusable=skip_unusable,
            progress=progress,
        )
    _conclude(made)


def update(
    study: StudyPath,
    labels: Labels = None,
    slides: SlideFolder = None,
    features: Features = None,
    annotations: Annotations = None,
    teach_from: TeachFrom = None,
    complete_outlines: CompleteOutlines = None,
    masks: Masks = None,
    slide_mpp: SlideMpp = None,
    slide_column: Column = None,
    label_column: Column = None,
    patient_column: Column = None,
    split_column: Column = None,
    site_column: Column = None,
    skip_unusable: SkipUnusable = False,
) -> None:
    """Add slides, correct labels, or point a study at moved folders."""
    from napari_hcft.workflow.study import Study

    made = Study(study)
    with _taking_in() as progress:
        made.update(
            labels=labels,
            slides=slides,
            features=features,
            annotations=annotations,
            teach_from=teach_from,
            complete_outlines=complete_outlines,
            masks=masks,
            slide_mpp=slide_mpp,
            columns=named_columns(
                slide=slide_column,
                label=label_column,
                patient=patient_column,
                split=split_column,
                site=site_column,
            ),
            skip_unusable=skip_unusable,
            progress=progress,
        )
    _conclude(made)


def _taking_in() -> AbstractContextManager[Reporter]:
    from napari_hcft.workflow.study import INTAKE_LOG

    logging.getLogger(INTAKE_LOG).disabled = True  # Its notes are printed with the rest.
    return progress_bars()


def _conclude(study: "Study") -> None:
    status = study.status()
    display.show_intake(study, status)
    if failures := status.failures:
        raise HcftError(
            bulleted("The study is written, but these slides will be left out.", failures.values())
        )
