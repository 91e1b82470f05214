"""People's verdicts: the one thing in a study that cannot be recomputed.

Each sitting appends to a file of its own, so reviewers need no lock, and the verdicts of two
copies of a study are merged by copying files.
"""

import os
import secrets
from codecs import BOM_UTF8
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Literal

import shapely
from pydantic import (
    AwareDatetime,
    BaseModel,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    field_validator,
)

from napari_hcft.errors import some_of
from napari_hcft.store.fingerprints import SlideVersion

Place = tuple[str, int, int, PositiveInt, str | None]
"""A slide's id, a square on it (x, y, side), and the patch label that it is given, if any."""


class Verdict(StrEnum):
    """What a person says of a patch."""

    ACCEPT = "accept"
    RELABEL = "relabel"
    ARTEFACT = "artefact"
    UNSURE = "unsure"


class DrawnRegion(BaseModel):
    slide: str
    outline: str
    """As well-known text (WKT), in level-0 pixels."""
    label: str | None = None

    @field_validator("outline")
    @classmethod
    def _check_outline(cls, outline: str) -> str:
        if shapely.from_wkt(outline, on_invalid="ignore") is None:
            raise ValueError("is not an outline")
        return outline


class Action(BaseModel):
    """One key press or stroke: a verdict on some places or on a region, or the undoing or redoing of one."""

    id: str = Field(default_factory=lambda: secrets.token_hex(8))
    order: NonNegativeInt = 0
    """One more than any action seen before, since machines' clocks disagree."""
    time: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    reviewer: str
    kind: Verdict | Literal["undo", "redo"]
    places: list[Place] = []
    region: DrawnRegion | None = None
    slides: dict[str, SlideVersion] = {}
    """What each slide id then stood for. Format 1 did not say."""
    bulk: bool = False
    target: str | None = None
    settles: bool = False
    """Whether it was given to end a disagreement."""
    pack: str | None = None
    """The id of the review pack in which it was given."""

    @property
    def overrules(self) -> bool:
        """Whether it replaces other people's earlier verdicts, as every verdict did in format 1."""
        return self.settles or not self.slides

    @property
    def slide_names(self) -> Collection[str]:
        return self.slides.keys() or {place[0] for place in self.places}

    @property
    def position(self) -> tuple[int, datetime, str]:
        """Where it comes among all actions, which is the same on every machine."""
        return self.order, self.time, self.id


@dataclass
class _Progress:
    """How far a file has been read."""

    offset: int = 0
    lines: int = 0
    bad_lines: list[int] = field(default_factory=list)
    cut_short: bool = False


class VerdictLog:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._own_file = self._new_file()
        self._progress: dict[Path, _Progress] = {}
        self._ids: set[str] = set()
        self._actions: list[Action] = []
        self._in_force: list[Action] = []
        self._undone: dict[str, bool] = {}

    def in_force(self) -> list[Action]:
        """Everyone's verdicts that have not been undone, oldest first."""
        self._read_new_lines()
        return list(self._in_force)

    def has(self, action_id: str) -> bool:
        """Whether the action has been recorded, even if it was undone since."""
        self._read_new_lines()
        return action_id in self._ids

    @property
    def problems(self) -> list[str]:
        """A sentence for each file with lines that could not be read."""
        problems = []
        for path, progress in self._progress.items():
            lines = list(progress.bad_lines)
            if progress.cut_short:
                lines.append(progress.lines + 1)
            if lines:
                problems.append(
                    f"{path}: line {some_of(list(map(str, lines)))} cannot be read as a verdict. "
                    "The others are used. Mend it, or delete it."
                )
        return problems

    def append(self, action: Action) -> None:
        """Returns once the action is on disk."""
        self._read_new_lines()
        action.order = self._actions[-1].order + 1 if self._actions else 0
        self._folder.mkdir(exist_ok=True)
        try:
            with self._own_file.open("ab") as file:
                file.write(action.model_dump_json(exclude_none=True).encode() + b"\n")
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            self._own_file = self._new_file()  # The old one may end in half a line.
            raise
        if action.target:  # This may outdate a round, which viewers notice by the folder's time.
            os.utime(self._folder)

    def _new_file(self) -> Path:
        return self._folder / f"{datetime.now(UTC):%Y-%m-%d}-{secrets.token_hex(4)}.jsonl"

    def _read_new_lines(self) -> None:
        new = []
        for path in sorted(self._folder.glob("[!.]*.jsonl")):
            for action in _new_actions(path, self._progress.setdefault(path, _Progress())):
                if action.id not in self._ids:  # A file may have been copied in twice.
                    self._ids.add(action.id)
                    new.append(action)
        new.sort(key=lambda action: action.position)
        in_order = not (new and self._actions) or self._actions[-1].position <= new[0].position
        self._actions += new
        if not in_order:
            self._actions.sort(key=lambda action: action.position)
        if not in_order or any(action.target for action in new):  # Otherwise the earlier ones stand.
            self._undone = {action.target: action.kind == "undo" for action in self._actions if action.target}
            self._in_force, new = [], self._actions
        self._in_force += [action for action in new if not action.target and not self._undone.get(action.id)]


def _new_actions(path: Path, progress: _Progress) -> list[Action]:
    with path.open("rb") as file:
        file.seek(progress.offset)
        lines = file.readlines()
    actions, progress.cut_short = [], False
    for line in lines:
        try:
            if text := line.removeprefix(BOM_UTF8).strip():
                actions.append(Action.model_validate_json(text))
        except ValidationError:
            if not line.endswith(b"\n"):  # It may still be being written, so it is read again next time.
                progress.cut_short = True
                break
            progress.bad_lines.append(progress.lines + 1)
        progress.offset += len(line)
        progress.lines += line.endswith(b"\n")
    return actions
