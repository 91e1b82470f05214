"""`study.toml`: a study's folders and settings. People edit it."""

import os
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import tomli_w
from pydantic import Field

from napari_hcft.errors import HcftError
from napari_hcft.files import write_text
from napari_hcft.settings import Section, validated
from napari_hcft.store.version import FORMAT, check_format
from napari_hcft.study_settings import Settings


@dataclass(frozen=True)
class Config:
    settings: Settings
    slides: Path | None = None
    features: Path | None = None
    """Made by another tool. The study then needs no slides."""
    annotations: Path | None = None
    shares_with: Path | None = None
    """The study that this one is a run of."""
    unannotated: tuple[str, ...] = ()
    """Slides whose annotation files are incomplete, and so cannot score a heatmap."""
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Other names for each class, in label tables and annotations."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The label table's columns that the user has named, by their role."""


_FOLDERS = ("slides", "features", "annotations", "shares_with")


class _Sources(Section):
    slides: str = ""
    features: str = ""
    annotations: str = ""
    shares_with: str = ""
    unannotated: tuple[str, ...] = ()
    groups: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    columns: dict[str, str] = Field(default_factory=dict)


def read_config(path: Path) -> Config:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise HcftError(f"{path}: is not valid TOML in UTF-8 ({error}).") from error
    check_format(values.pop("format", None), path)
    sources = {name: values.pop(name) for name in _Sources.model_fields if name in values}
    settings, named = validated(Settings, values, path), validated(_Sources, sources, path)
    if not (named.slides or named.features):
        raise HcftError(f"{path}: does not say where the slides are ('slides').")
    folders = {
        name: (path.parent / folder).resolve() for name in _FOLDERS if (folder := getattr(named, name))
    }
    return Config(
        settings, **folders, unannotated=named.unannotated, groups=named.groups, columns=named.columns
    )


def write_config(path: Path, config: Config) -> None:
    def named(folder: Path | None) -> str:
        """Folders inside the study are named relative to it, so that they move with it."""
        if folder and folder.is_relative_to(config.shares_with or path.parent):
            return Path(os.path.relpath(folder, path.parent)).as_posix()
        return folder.as_posix() if folder else ""

    top = {name: named(getattr(config, name)) for name in _FOLDERS} | {"unannotated": config.unannotated}
    text = tomli_w.dumps({"format": FORMAT} | {name: value for name, value in top.items() if value})
    groups = "\n" + tomli_w.dumps(
        {n: getattr(config, n) for n in ("groups", "columns") if getattr(config, n)}
    )
    write_text(path, text + "".join(_explained(config.settings)) + groups)


def _explained(section: Section) -> Iterator[str]:
    for name, value in section:
        if isinstance(value, Section):
            yield f"\n[{name}]\n"
            yield from _explained(value)
        elif name != "background":  # It follows from the other settings.
            line = f"# {name} =\n" if value is None else tomli_w.dumps({name: value})
            yield f"# {type(section).model_fields[name].description}\n{line}"
