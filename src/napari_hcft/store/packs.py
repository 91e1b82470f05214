"""The keys to review packs. A pack numbers its patches, and only its key says where they are."""

import secrets
from enum import StrEnum
from pathlib import Path

from pydantic import BaseModel, Field

from napari_hcft.errors import HcftError
from napari_hcft.store.fingerprints import SlideVersion
from napari_hcft.store.json_files import read_json, write_json
from napari_hcft.store.verdicts import Place, Verdict


class PackKind(StrEnum):
    SUGGESTED = "suggested"
    AUDIT = "audit"
    DISAGREEMENTS = "disagreements"


class Choice(BaseModel):
    """One of a pack's buttons."""

    verdict: Verdict
    label: str | None = None
    """To relabel with none means "none of these classes"."""


class PackKey(BaseModel):
    id: str = Field(default_factory=lambda: secrets.token_hex(8))
    kind: PackKind
    selection: str
    """The fingerprint of the selection that the patches came from."""
    choices: list[Choice]
    places: list[Place]
    """In the pack's order, each with the model's label."""
    slides: dict[str, SlideVersion]


def write_key(folder: Path, key: PackKey) -> None:
    write_json(folder / f"{key.id}.json", key)


def read_key(folder: Path, pack: str) -> PackKey | None:
    """None if the study made no such pack."""
    path = folder / f"{pack}.json"
    if (key := read_json(path, PackKey)) is None and path.exists():
        raise HcftError(f"{path}: is damaged. Restore it from a copy of the study, or delete it.")
    return key


def read_keys(folder: Path) -> list[PackKey]:
    keys = (read_key(folder, path.stem) for path in sorted(folder.glob("[!.]*.json")))
    return [key for key in keys if key]
