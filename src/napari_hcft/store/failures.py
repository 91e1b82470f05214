"""`failures.json`: what went wrong with which slide, the last time that it was tried."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, RootModel, model_validator

from napari_hcft.store.json_files import read_json, write_json


class Failure(BaseModel):
    cause: str
    pixels: str | None = None
    """The slide as it then was. Format 1 did not say."""

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, stored: Any) -> Any:
        return {"cause": stored} if isinstance(stored, str) else stored


class _Failures(RootModel[dict[str, dict[str, Failure]]]):
    pass


def read_failures(path: Path) -> dict[str, dict[str, Failure]]:
    """By stage, then by slide."""
    stored = read_json(path, _Failures)
    return stored.root if stored else {}


def write_failures(path: Path, failures: Mapping[str, dict[str, Failure]]) -> None:
    write_json(path, _Failures(dict(failures)))
