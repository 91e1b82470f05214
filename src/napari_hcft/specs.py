"""How a model file describes its networks."""

import re
from hashlib import sha256
from typing import Self

from pydantic import Field, model_validator

from napari_hcft.settings import HeadName, PatchSettings, Section, Task

SPEC_KEY = "napari-hcft"
"""Under which our files describe themselves."""
_MAX_CNN_SIDE = 224


def slide_digest(content: str) -> str:
    """Enough to know a slide's file again, and nothing that names it."""
    return sha256(content.encode()).hexdigest()[:12]


class EncoderSpec(Section):
    """How to build an encoder and feed it."""

    architecture: str = Field(pattern=r"^\w+$")
    """timm's name for it."""
    arguments: dict[str, bool | int | float | str | tuple[int, ...] | None] = Field(default={})
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    deviation: tuple[float, float, float] = (0.229, 0.224, 0.225)
    side: int | None = Field(None, ge=16, le=2048)
    """The only size that it takes, if it takes only one."""
    margin: int = Field(0, ge=0, le=256)
    """Pixels cropped from each edge, after resizing."""
    bicubic: bool = False
    """How its makers resize patches, if not bilinearly."""
    drops_last_stage: bool = False
    swiglu: bool = False
    appends_mean_token: bool = False
    int8: bool = False
    """Whether it encodes in 8-bit integers, and so on a CPU."""
    imported_from: str = ""
    """The encoder that another tool used. There is then no network, only features of `imported_width`."""
    imported_width: int = Field(0, ge=0, le=16_384)
    imported_microns: float | None = Field(None, gt=0)
    """The side of that tool's patches, if it is known."""

    @property
    def is_plain_resnet(self) -> bool:
        return bool(re.fullmatch(r"resnet\d+", self.architecture)) and not self.arguments

    def input_side(self, patch_size: int) -> int:
        return self.side or min(patch_size, _MAX_CNN_SIDE)

    @model_validator(mode="after")
    def _refuse_other_files(self) -> Self:
        for name in self.arguments:
            if re.search("pretrained|checkpoint|cache|path$|file|url", name):
                raise ValueError(f"the argument '{name}' could make timm load other files")
        return self


class ModelSpec(Section):
    """What a model file says of itself: all that prediction needs, besides the weights."""

    task: Task
    patches: PatchSettings
    encoder: EncoderSpec
    head: HeadName
    round: int = Field(ge=0)
    centred: bool
    has_patch_classifier: bool
    has_readout: bool = False
    """Whether it puts the patch classifier's scores in context, and calls slides from that map too."""
    quick_rounds: int = Field(0, ge=0)
    """How many of the rounds up to this one left the encoder alone."""
    learnt_from: tuple[str, ...] = ()
    """The `slide_digest` of each training and validation slide."""

    @property
    def tunings(self) -> int:
        return self.round - self.quick_rounds
