"""One round's folder. `plan.json` says what it starts from and how far it is; `round.json` comes last."""

import json
import secrets
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Any, TypeVar
from zipfile import is_zipfile

import numpy as np
from pydantic import BaseModel, Field

from napari_hcft.cohort.entries import Split
from napari_hcft.errors import HcftError
from napari_hcft.files import writing
from napari_hcft.mining.projection import Projection
from napari_hcft.progress import Epoch
from napari_hcft.store import format_1
from napari_hcft.store.bags import is_whole_hdf5
from napari_hcft.store.fingerprints import SlideVersion
from napari_hcft.store.json_files import read_json
from napari_hcft.store.model_file import is_whole_model
from napari_hcft.store.version import FORMAT
from napari_hcft.study_settings import Settings

Stored = TypeVar("Stored", bound=BaseModel)


class RoundKind(StrEnum):
    FROZEN = "frozen"
    """Round 0: a head on the encoder as it came."""
    QUICK = "quick"
    """A new patch classifier on its parent's encoder and head."""
    FULL = "full"
    """A fine-tuned encoder, with a new patch classifier and a new head."""


class Step(StrEnum):
    """The steps that are worth keeping if a round is interrupted, in their order."""

    SELECT = "select"
    TUNE = "tune"
    HEAD = "head"


class SlideSeen(SlideVersion):
    """A training or validation slide, as it was when a round used it."""

    patient: str
    split: Split


class Plan(BaseModel):
    """What a round starts from. If this changes before the round is finished, it starts again."""

    format: int = FORMAT
    id: str = Field(default_factory=lambda: secrets.token_hex(8))
    """Tells this round from any other that has had its number."""
    kind: RoundKind
    parent: int | None
    """The last round before it that was not quick, whose encoder it starts from."""
    parent_id: str | None
    settings: Settings
    weights: str | None = None
    """For round 0, the fingerprint of the encoder's weights file, if one was given."""
    slides: dict[str, SlideSeen]
    """By the ids that its selection knows them by."""
    grids: dict[str, str]
    """For each slide, a digest of its pixels and its patches."""
    selected_in: int | None = None
    """The round that chose its patches: itself, or an earlier one whose patches it learns from again."""
    learning: bool = False
    """Whether it has begun to learn from them. Until then it waits for review, and its kind may change."""
    done: list[Step] = []


class Training(BaseModel):
    """How a head, an encoder or a quick round's patch classifier was trained."""

    encoder_key: str
    epochs: list[Epoch]
    patches: dict[str, int] = {}
    """The number of training patches with each label."""
    verdicts: list[str] = []
    """The ids of the verdicts that it learnt from."""

    @property
    def summary(self) -> str:
        return ", ".join(f"{count} {label}" for label, count in self.patches.items())


class Record(BaseModel):
    """A finished round."""

    plan: Plan
    tuning: Training | None
    head: Training
    trained_on: dict[str, str]
    """The slides that this round or an ancestor learnt from, by their content, with their patients."""
    validated_on: dict[str, str]
    left_out: dict[str, str]
    """The slides that failed, with the cause."""
    finished: datetime
    device: str
    versions: dict[str, str]
    has_readout: bool = False
    """Whether it calls slides from its map too. If so, even a quick round has calls of its own."""

    @property
    def quick(self) -> bool:
        return self.plan.kind == RoundKind.QUICK


class RoundFolder:
    """The files of one round."""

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
        self.tuned = self.scratch / "tuned.safetensors"

    def scores(self, slide: str) -> Path:
        return self.path / "scores" / f"{slide}.h5"

    def find_record(self) -> Record | None:
        """None unless the round is finished."""
        return self._read(self.record, Record, format_1.upgraded_record)

    def read_record(self) -> Record:
        if not (record := self.find_record()):
            raise HcftError(f"{self.record}: is missing or damaged. Running the study makes it again.")
        return record

    def find_plan(self) -> Plan | None:
        """None unless the round has been begun."""
        if record := self.find_record():
            return record.plan
        return self._read(self.plan, Plan, format_1.upgraded_plan)

    def read_tuning(self) -> Training | None:
        return read_json(self.tuning, Training)

    def read_head(self) -> Training | None:
        return read_json(self.head, Training)

    def damaged_file(self) -> Path | None:
        """One that the round cannot be used without, and that is missing or cut short."""
        if not is_whole_model(self.model):
            return self.model
        return None if is_zipfile(self.projection) else self.projection

    def has_result_of(self, step: Step) -> bool:
        """Whether what a step left can still be read."""
        if step == Step.SELECT:
            return is_whole_hdf5(self.selection)
        has_head = self.read_head() is not None and not self.damaged_file()
        if step == Step.TUNE:
            return self.read_tuning() is not None and (has_head or is_whole_model(self.tuned))
        return has_head

    def read_projection(self) -> Projection:
        with np.load(self.projection) as arrays:
            return Projection(arrays["mean"], arrays["axes"])

    def write_projection(self, projection: Projection) -> None:
        write_arrays(self.projection, mean=projection.mean, axes=projection.axes)

    def _read(self, path: Path, model: type[Stored], upgraded: Callable[[Any, Path], Any]) -> Stored | None:
        with suppress(FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
            stored = json.loads(path.read_bytes())
            if "format" not in stored.get("plan", stored):
                stored = upgraded(stored, self.path)
            return model.model_validate(stored)
        return None


def write_arrays(path: Path, **arrays: Any) -> None:
    with writing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **arrays)
