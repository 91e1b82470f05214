"""The commands that write results out."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from napari_hcft.cli import display
from napari_hcft.cli.bars import progress_bars
from napari_hcft.cli.options import (
    ENCODER,
    PATCHES,
    Device,
    Devices,
    Encoder,
    Mpp,
    Out,
    PatchSize,
    Pseudonyms,
    SlideMpp,
    Slides,
    StudyPath,
    Weights,
)
from napari_hcft.cohort.entries import Split
from napari_hcft.settings import (
    Precision,
)
from napari_hcft.workflow.review.filters import ExportFormat, PatchFilter, PatchSet


def predict(
    model: Annotated[
        Path, Argument(metavar="MODEL_OR_STUDY", help="A model file, or a study for its best round.")
    ],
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
        ExportFormat, Option(help="Images, their QuPath outlines, heatmaps, lesions, or a tool's features.")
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
    """Export labelled patches, heatmaps, lesions or features. Filters can be repeated."""
    from napari_hcft.workflow.study import Study

    only = PatchFilter(sets or (), classes or (), clusters or (), splits or (), reviewed_only)
    with progress_bars() as progress:
        count = Study(study).export(
            out, format, round=round, only=only, pseudonyms=pseudonyms, device=device, progress=progress
        )
    what = {"patches": "patches", "geojson": "patches", "heatmaps": "heatmaps", "lesions": "lesions"}.get(
        format, "slides' features"
    )
    display.say(f"Wrote {count} {what} to {out}")
