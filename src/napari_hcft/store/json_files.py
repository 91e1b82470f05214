"""A study's small files, as pydantic models."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from napari_hcft.files import write_text

Stored = TypeVar("Stored", bound=BaseModel)


def read_json(path: Path, model: type[Stored]) -> Stored | None:
    """None if the file is missing or damaged. Either way, what it held has to be made again."""
    try:
        return model.model_validate_json(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def write_json(path: Path, content: BaseModel) -> None:
    write_text(path, content.model_dump_json(indent=1))
