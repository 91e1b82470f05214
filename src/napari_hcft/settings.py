"""Every setting, once: the source of `study.toml`, the command's defaults and the docks' forms."""

import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from napari_hcft.errors import HcftError, bulleted, did_you_mean

MAX_CLASSES = 64
HARD_NEGATIVE_SUFFIX, BACKGROUND = " hard negative", "background"

TaskKind = Literal["ordered", "subtypes"]
HeadName = Literal[
    "mean",
    "max",
    "abmil",
    "abmil-plain",
    "abmil-bcl",
    "clam-sb",
    "clam-mb",
    "dsmil",
    "dsmil-projected",
    "transmil",
    "dtfd",
    "dtfd-maxs",
    "dtfd-maxmins",
    "acmil",
]
Auxiliary = Literal["none", "cdne", "divdis", "pseudo-label"]
Method = Literal["hcft", "bcl", "wsi-ft"]
DatasetName = Literal["camelyon16", "bracs", "tcga-lung"]
Recipe = Literal["default", "paper"]
Precision = Literal["auto", "float32", "int8"]
StudyPrecision = Literal["auto", "int8"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"there is no setting '{key}'.{did_you_mean(key, cls.model_fields)}")
        return values


class Task(Section):
    """The slide classes, and the patch labels that follow from them.

    Patch labels 0 to n-1 are the slide classes. After them comes one hard-negative label for
    each lesion class: patches that look like that class, on slides where it cannot occur.
    """

    classes: tuple[str, ...] = Field(min_length=2, max_length=MAX_CLASSES)
    """The slide labels, mildest first."""
    kind: TaskKind = "ordered"
    """Ordered: a slide may hold any class up to its own. Subtypes: its own, and normal."""
    normal: str | None = None
    """For subtypes, the class that every slide may contain, if there is one."""
    background: bool = False
    """Whether one patch label, background, replaces hard negatives. BCL needs it if no class is normal."""

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        if len({name.casefold() for name in self.classes}) < len(self.classes) or "" in self.classes:
            raise ValueError("each class needs a name of its own")
        if self.normal is not None and self.normal.casefold() != self.classes[0].casefold():
            raise ValueError(f"the normal class '{self.normal}' must be the first of the classes")
        return self

    @property
    def has_normal(self) -> bool:
        """Whether class 0 may occur in every slide."""
        return self.kind == "ordered" or self.normal is not None

    @property
    def summary(self) -> str:
        if self.kind == "ordered":
            return f"Classes, mildest first: {' < '.join(self.classes)}"
        normal = f" (any slide may contain {self.classes[0]})" if self.has_normal else ""
        return f"Subtypes: {', '.join(self.classes)}{normal}"

    @property
    def lesions(self) -> range:
        return range(int(self.has_normal), len(self.classes))

    @property
    def patch_labels(self) -> tuple[str, ...]:
        hard_negatives = [self.classes[lesion] + HARD_NEGATIVE_SUFFIX for lesion in self.lesions]
        return (*self.classes, *([BACKGROUND] if self.background else hard_negatives))

    def label_name(self, patch_label: int) -> str:
        return self.patch_labels[patch_label] if patch_label >= 0 else "dropped"

    def impossible(self, slide_class: int, patch_class: int) -> bool:
        """Whether `patch_class` cannot occur in a slide labelled `slide_class`."""
        if self.kind == "ordered":
            return patch_class > slide_class
        return patch_class != slide_class and patch_class in self.lesions

    @property
    def impossibilities(self) -> list[list[bool]]:
        """`impossible`, by slide class and then by patch class."""
        classes = range(len(self.classes))
        return [[self.impossible(slide, patch) for patch in classes] for slide in classes]

    def hard_negative(self, lesion: int) -> int:
        """The patch label for hard negatives of a lesion class."""
        return len(self.classes) + (0 if self.background else self.lesions.index(lesion))

    def class_of(self, patch_label: int) -> int:
        """The class that a patch is, or, for a hard negative, that it looks like."""
        extra = patch_label - len(self.classes)
        return patch_label if extra < 0 else self.lesions[extra]


class PatchSettings(Section):
    mpp: float = Field(0.5, ge=0.05, le=16)
    """Microns per patch pixel: 0.5 is 20x, and 2 is 5x."""
    size: int = Field(256, ge=16, le=2048)
    """The side of a patch, in pixels."""
    min_tissue: float = Field(0.25, gt=0, le=1)
    """The share of a patch that must be tissue."""


class EncoderSettings(Section):
    name: str = Field("resnet50", min_length=1)
    """The network that turns a patch into features: a preset, a timm model or its folder, or a model file."""
    weights: str | None = None
    """A local weights file, to use instead of downloading."""
    precision: StudyPrecision = "auto"
    """int8 encodes twice as fast on an x86 CPU. Its features cannot be mixed with others."""
    imported_width: int | None = Field(None, ge=2, le=16_384)
    """Set if another tool made the features: how many it made per patch."""
    imported_microns: float | None = Field(None, gt=0)
    """The side of that tool's patches in microns, if it is known. Features of another size are refused."""

    @property
    def weights_file(self) -> str | None:
        """The one file that holds its weights, if the user gave one."""
        return self.weights or (self.name if self.name.endswith(".safetensors") else None)


class TrainingSettings(Section):
    learning_rate: float | None = Field(None, gt=0, le=1)
    """The optimiser's first step size. If not set, its authors' own."""
    weight_decay: float | None = Field(None, ge=0, le=1)
    """The penalty on large weights. If not set, its authors' own."""
    max_epochs: int | None = Field(None, ge=1, le=10_000)
    """The most passes over the training data. If not set, its authors' own."""
    patience: int | None = Field(None, ge=1, le=10_000)
    """Stop after this many epochs without a better validation loss. If not set, its authors' own."""


class HeadSettings(TrainingSettings):
    name: HeadName = "abmil"
    """The network that turns a slide's features into its class."""
    centred: bool = False
    """Subtract the mean training patch from the features. The head then learns faster and steadier."""
    averaged: bool = False
    """Keep the mean of the weights over an epoch, not its last step's. The seed then matters less."""
    max_patches: int = Field(50_000, ge=2, le=2_000_000)
    """A training step on a larger slide sees this many of its patches, drawn anew each time."""
    auxiliary: Auxiliary = "none"
    """A second loss that draws on normal slides: CDNE, or a rival. The head then never stops early."""
    cdne_negative_weight: float = Field(10, ge=0)
    """How hard CDNE pulls a normal slide's patches together."""
    cdne_positive_weight: float = Field(3, ge=0)
    """How hard CDNE spreads a positive slide's patches."""
    cdne_fixed_threshold: bool = False
    """Spread positive slides to 1, as the paper writes, instead of 1.5 times the normal slides' spread."""

    @property
    def network(self) -> HeadName:
        """DSMIL has no layer for an auxiliary loss to shape, so it gains one."""
        return "dsmil-projected" if self.name == "dsmil" and self.auxiliary != "none" else self.name

    @model_validator(mode="after")
    def _check_auxiliary(self) -> Self:
        if self.name == "abmil-bcl" and self.auxiliary != "none":
            raise ValueError("abmil-bcl has no layer for an auxiliary loss to shape; use abmil-plain")
        return self


class ClusterSettings(Section):
    """HC-FT's two clusterings. The rest of a selection's settings stand with its method."""

    clusters: int = Field(0, ge=0, le=1000)
    """The number of clusters (C). 0 means 5 for two classes, and at least 10 for more."""
    owner_share: float = Field(0.5, ge=0.5, lt=1)
    """A class owns a cluster when it has more than this share of the votes (theta)."""
    mining: bool = True
    """Look for hard negatives among the patches that the head passed over."""
    searching: bool = True
    """Use the second clustering to confirm hard negatives and find more."""
    cleaning: bool = True
    """Drop confident patches whose cluster belongs to another class."""


class TuningSettings(TrainingSettings):
    """Changes to the schedule that comes with the selection's method."""

    batch_size: int | None = Field(None, ge=2, le=4096)
    """Patches per step. If not set, its authors' own."""
    last_stages: int | None = Field(None, ge=0, le=100)
    """A convolutional network is tuned in this many of its stages; 0 is all. If not set, its authors' own."""
    last_blocks: int = Field(2, ge=1, le=100)
    """A transformer is tuned in only this many of its blocks."""


AnySection = TypeVar("AnySection", bound=BaseModel)


def validated(model: type[AnySection], values: Mapping[str, Any], source: object) -> AnySection:
    """Build `model`, or explain in plain words what is wrong with the values from `source`."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = [_in_words(model, problem) for problem in error.errors()]
        raise HcftError(bulleted(f"{source}: these values cannot be used.", problems)) from None


def _in_words(model: Any, problem: Mapping[str, Any]) -> str:
    message, meaning = problem["msg"].removeprefix("Value error, "), None
    for name in problem["loc"]:
        field = getattr(model, "model_fields", {}).get(name)
        model, meaning = (field.annotation, field.description) if field else (None, None)
    if message.startswith("Input should"):
        wanted = message.removeprefix("Input ").partition(", unable")[0]
        message = f"is {reprlib.repr(problem['input'])}, but {wanted}. {meaning or ''}".rstrip()
    return ": ".join(filter(None, [".".join(map(str, problem["loc"])), message]))


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Nested settings with `changes` laid over them."""
    result = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if nested else value
    return result


def listed(typed: str) -> list[str]:
    """Reads "a, b"."""
    return [item.strip() for item in typed.split(",") if item.strip()]


def parse_choices(lines: Iterable[str] | str) -> dict[str, list[str]]:
    """Reads lines such as "name=a,b", or one text with semicolons between them."""
    choices = {}
    for line in filter(str.strip, lines.split(";")) if isinstance(lines, str) else lines:
        name, _, values = line.partition("=")
        if not (name.strip() and listed(values)):
            raise HcftError(f"'{line}' is not of the form name=value,value.")
        choices[name.strip()] = listed(values)
    return choices
