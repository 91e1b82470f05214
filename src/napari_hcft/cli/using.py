"""The commands that write results out."""

from pathlib import Path
from typing import Annotated

from typer import Option

from napari_hcft.cli import display
from napari_hcft.cli.bars import progress_bars
from napari_hcft.cli.options import (
    ENCODER,
    PATCHES,
    Annotations,
    Column,
    Device,
    Devices,
    Encoder,
    ModelOrStudy,
    Mpp,
    Out,
    PatchSize,
    Pseudonyms,
    SkipUnusable,
    SlideMpp,
    Slides,
    StudyPath,
    Weights,
    named_columns,
)
from napari_hcft.cohort.entries import Split
from napari_hcft.errors import HcftError, bulleted
from napari_hcft.settings import (
    Precision,
    parse_choices,
)
from napari_hcft.workflow.review.filters import ExportFormat, PatchFilter, PatchSet


def predict(
    model: ModelOrStudy,
    slides: Slides,
    out: Out,
    slide_mpp: SlideMpp = None,
    device: Device = "auto",
) -> None:
    """Classify new slides."""
    from napari_hcft.workflow.inference.prediction import load_model

    with progress_bars() as progress:
        predictions = load_model(model, device=device).predict(
            slides, out, slide_mpp=slide_mpp, progress=progress
        )
    display.show_predictions(predictions)
    display.say(f"Wrote {out / 'predictions.csv'} and {out / 'lesions.csv'}")


def validate(
    model: ModelOrStudy,
    slides: Annotated[Path, Option(metavar="DIR", help="The other cohort's slides, or its feature files.")],
    labels: Annotated[Path, Option(metavar="TABLE", help="Its CSV, TSV or xlsx file of labels.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    annotations: Annotations = None,
    groups: Annotated[
        list[str] | None, Option("--group", help="The table's names for a class, as in tumor=IDC,ILC.")
    ] = None,
    slide_mpp: SlideMpp = None,
    slide_column: Column = None,
    label_column: Column = None,
    patient_column: Column = None,
    site_column: Column = None,
    skip_unusable: SkipUnusable = False,
    device: Device = "auto",
) -> None:
    """Score a finished model on another cohort."""
    from napari_hcft.workflow import validation

    columns = named_columns(slide=slide_column, label=label_column, patient=patient_column, site=site_column)
    with progress_bars() as progress:
        made = validation.validate(
            model,
            slides=slides,
            labels=labels,
            out=out,
            annotations=annotations,
            groups=parse_choices(groups or ()),
            columns=columns,
            slide_mpp=slide_mpp,
            skip_unusable=skip_unusable,
            device=device,
            progress=progress,
        )
    display.show_validation(made)
    display.say(f"Wrote {out / 'report.html'}, with results.json and predictions.csv")
    if made.failures:
        raise HcftError(bulleted("These slides could not be scored.", made.failures.values()))


def extract(
    slides: Slides,
    out: Out,
    mpp: Mpp = PATCHES.mpp,
    patch_size: PatchSize = PATCHES.size,
    encoder: Encoder = ENCODER.name,
    weights: Weights = None,
    precision: Annotated[
        Precision, Option(help="auto is the device's fastest float. int8 is twice as fast on a CPU.")
    ] = "auto",
    slide_mpp: SlideMpp = None,
    device: Devices = "auto",
) -> None:
    """Write each slide's patch features to an HDF5 file."""
    from napari_hcft.workflow.features import encoding

    with progress_bars() as progress:
        written = encoding.extract(
            slides,
            out,
            mpp=mpp,
            patch_size=patch_size,
            encoder=encoder,
            weights=weights,
            precision=precision,
            slide_mpp=slide_mpp,
            device=device,
            progress=progress,
        )
    display.say(f"The features of {len(written)} slide(s) are in {out}")


def export(
    study: StudyPath,
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    format: Annotated[
        ExportFormat, Option(help="Images, their QuPath outlines, maps, lesions, the encoder, or features.")
    ] = "patches",
    round: Annotated[int | None, Option(help="[default: the latest for patches, else the best]")] = None,
    sets: Annotated[
        list[PatchSet] | None,
        Option("--set", help="[default: all but dropped] Artefacts are never exported."),
    ] = None,
    classes: Annotated[list[str] | None, Option("--class", help="A class, with its hard negatives.")] = None,
    clusters: Annotated[
        list[int] | None, Option("--cluster", help="Of the second clustering, from 1.")
    ] = None,
    splits: Annotated[
        list[Split] | None, Option("--split", help="For patches, train and val unless you name others.")
    ] = None,
    reviewed_only: Annotated[bool, Option("--reviewed-only", help="Only patches with a verdict.")] = False,
    pseudonyms: Pseudonyms = False,
    device: Devices = "auto",
) -> None:
    """Export labelled patches, heatmaps, lesions, features or the encoder. Filters can be repeated."""
    from napari_hcft.workflow.study import Study

    only = PatchFilter(sets or (), classes or (), clusters or (), splits or (), reviewed_only)
    with progress_bars() as progress:
        count = Study(study).export(
            out, format, round=round, only=only, pseudonyms=pseudonyms, device=device, progress=progress
        )
    nouns = {"geojson": "patches"} | dict.fromkeys(("clam", "trident", "stamp"), "slides' features")
    display.say(f"Wrote {count} {nouns.get(format, format)} to {out}")
