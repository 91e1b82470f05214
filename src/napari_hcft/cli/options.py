"""The arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from napari_hcft.settings import (
    EncoderSettings,
    HeadSettings,
    PatchSettings,
)

PATCHES, ENCODER, HEAD = PatchSettings(), EncoderSettings(), HeadSettings()
MPP_HELP = PatchSettings.model_fields["mpp"].description

StudyPath = Annotated[Path, Argument(metavar="STUDY", help="The study's folder.")]
Slides = Annotated[list[Path], Argument(metavar="SLIDE...", help="Slide files, or folders of them.")]
Out = Annotated[Path, Option(metavar="DIR", help="The folder to write into.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:1 or mps.")]
Devices = Annotated[str, Option(help="auto, cpu, cuda or mps; or several GPUs, as in cuda:0,cuda:1, or all.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="A dask scheduler whose workers share the study's folders.")
]
Json = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]
Mpp = Annotated[float, Option(help=MPP_HELP)]
PatchSize = Annotated[int, Option(help=PatchSettings.model_fields["size"].description)]
Encoder = Annotated[str, Option(help=EncoderSettings.model_fields["name"].description)]
Weights = Annotated[Path | None, Option(help=EncoderSettings.model_fields["weights"].description)]
SlideMpp = Annotated[
    float | None,
    Option(
        help="The pixel size, in microns, of slides whose files give none. If all give one, it corrects them."
    ),
]
SlideFolder = Annotated[Path | None, Option(metavar="DIR", help="The folder of slides.")]
Labels = Annotated[
    Path | None, Option(metavar="TABLE", help="A CSV, TSV or xlsx file with one label per slide.")
]
Features = Annotated[Path | None, Option(metavar="DIR", help="Features that CLAM, TRIDENT or STAMP made.")]
Annotations = Annotated[Path | None, Option(metavar="DIR", help="Lesion outlines, to score heatmaps.")]
TeachFrom = Annotated[
    Path | None, Option(metavar="DIR", help="Outlines of some training slides, to learn from as verdicts.")
]
CompleteOutlines = Annotated[
    bool | None,
    Option(
        "--complete-outlines/--partial-outlines",
        help="Whether those hold every lesion, so that the rest is normal. [default: partial]",
    ),
]
Masks = Annotated[Path | None, Option(metavar="DIR", help="Your own tissue masks or regions.")]
SkipUnusable = Annotated[bool, Option("--skip-unusable", help="Go on without faulty rows and slides.")]
Pseudonyms = Annotated[bool, Option("--pseudonyms", help="Replace the ids of slides and patients.")]
Column = Annotated[str | None, Option(metavar="NAME", help="This column's name, if it is an unusual one.")]
ModelOrStudy = Annotated[
    Path, Argument(metavar="MODEL_OR_STUDY", help="A model file, or a study for its best round.")
]


def named_columns(**headings: str | None) -> dict[str, str]:
    return {role: heading for role, heading in headings.items() if heading}
