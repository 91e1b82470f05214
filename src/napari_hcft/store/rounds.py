"""One round's folder. Each stage leaves one file, and `round.json` comes last."""

import json
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel

from napari_hcft.cohort.entries import Split
from napari_hcft.errors import HcftError
from napari_hcft.files import write_text, writing
from napari_hcft.mining.projection import Projection
from napari_hcft.progress import Epoch
from napari_hcft.settings import validated
from napari_hcft.study_settings import Settings

Stored = TypeVar("Stored", bound=BaseModel)


class SlideSeen(BaseModel):
    """A training or validation slide, as it was when a round used it."""

    patient: str
    label: str
    split: Split
    pixels: str
    """Its file's digest, its given pixel size, and its painted mask's digest."""


class Plan(BaseModel):
    """What a round starts from. If this changes before the round is finished, it starts again."""

    parent: int | None
    settings: Settings
    slides: dict[str, SlideSeen]
    grids: dict[str, str]
    """For each slide, a digest of its pixels and its patches."""


class Training(BaseModel):
    """How a head or an encoder was trained."""

    encoder_key: str
    epochs: list[Epoch]
    patches: dict[str, int] = {}
    """For an encoder, the number of training patches with each label."""
    verdicts: list[str] = []
    """For an encoder, the ids of the verdicts that were in force."""
    quick: bool = False
    """Whether only the patch classifier learnt. The encoder and the head are then the parent's."""

    @property
    def summary(self) -> str:
        return ", ".join(f"{count} {label}" for label, count in self.patches.items())


class Record(BaseModel):
    """A finished round."""

    plan: Plan
    tuning: Training | None
    head: Training
    trained_on: dict[str, str]
    """The slides that this round or an ancestor learnt from, with their patients."""
    validated_on: dict[str, str]
    left_out: dict[str, str]
    """The slides that failed, with the cause."""
    finished: datetime
    device: str
    versions: dict[str, str]

    @property
    def quick(self) -> bool:
        return bool(self.tuning and self.tuning.quick)


class SlidePrediction(BaseModel):
    probability: list[float]
    pixels: str


class Predictions(BaseModel):
    slides: dict[str, SlidePrediction] = {}


class RoundFolder:
    def __init__(self, path: Path, number: int) -> None:
        self.path = path
        self.number = number
        self.plan = path / "plan.json"
        self.selection = path / "selection.h5"
        self.tuning = path / "tuning.json"
        self.head = path / "head.json"
        self.model = path / "model.safetensors"
        self.projection = path / "projection.npz"
        self.cdne = path / "cdne.npz"
        self.predictions = path / "predictions.json"
        self.record = path / "round.json"
        self.scratch = path / "scratch"
        """Checkpoints and gathered patches. Removed when the round is finished."""

    @property
    def finished(self) -> bool:
        return self.record.exists()

    def scores(self, slide: str) -> Path:
        return self.path / "scores" / f"{slide}.h5"

    def read_plan(self) -> Plan:
        return read_json(self.plan, Plan)

    def read_record(self) -> Record:
        return read_json(self.record, Record)

    def read_predictions(self) -> dict[str, SlidePrediction]:
        return read_json(self.predictions, Predictions).slides if self.predictions.exists() else {}

    def read_tuning(self) -> Training | None:
        return read_json(self.tuning, Training) if self.tuning.exists() else None

    def read_projection(self) -> Projection:
        with np.load(self.projection) as arrays:
            return Projection(arrays["mean"], arrays["axes"])

    def write_projection(self, projection: Projection) -> None:
        write_arrays(self.projection, mean=projection.mean, axes=projection.axes)


def write_arrays(path: Path, **arrays: Any) -> None:
    with writing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **arrays)


def read_json(path: Path, model: type[Stored]) -> Stored:
    try:
        return validated(model, json.loads(path.read_bytes()), path)
    except ValueError as error:
        raise HcftError(f"{path}: is damaged ({error}).") from error


def write_json(path: Path, content: BaseModel) -> None:
    write_text(path, content.model_dump_json(indent=1))
