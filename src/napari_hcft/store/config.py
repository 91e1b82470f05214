"""`study.toml`: a study's folders and settings. People edit it, so their comments are kept."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import Field

from napari_hcft.errors import HcftError
from napari_hcft.files import write_text
from napari_hcft.settings import Section, validated
from napari_hcft.store.format_1 import upgraded_settings
from napari_hcft.store.version import FORMAT, checked_format
from napari_hcft.study_settings import Settings


@dataclass(frozen=True)
class Config:
    settings: Settings
    slides: Path | None = None
    features: Path | None = None
    """Made by another tool. The study then needs no slides."""
    annotations: Path | None = None
    teach_from: Path | None = None
    """Outlines of training slides, which count as verdicts."""
    complete_outlines: bool = False
    """Whether those hold every lesion of their slides, so that the rest is normal."""
    shares_with: Path | None = None
    """The study that this one is a run of."""
    unannotated: tuple[str, ...] = ()
    """Slides whose annotation files are incomplete, and so cannot score a heatmap."""
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Other names for each class, in label tables and annotations."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The label table's columns that the user has named, by their role."""
    format: int = FORMAT
    """That of the file which it was read from."""


_FOLDERS = ("slides", "features", "annotations", "teach_from", "shares_with")


class _Sources(Section):
    slides: str = ""
    features: str = ""
    annotations: str = ""
    teach_from: str = ""
    complete_outlines: bool = False
    shares_with: str = ""
    unannotated: tuple[str, ...] = ()
    groups: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    columns: dict[str, str] = Field(default_factory=dict)


def read_config(path: Path) -> Config:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise HcftError(f"{path}: is not valid TOML in UTF-8 ({error}).") from error
    format = checked_format(values.pop("format", None), path)
    sources = {name: values.pop(name) for name in _Sources.model_fields if name in values}
    settings = validated(Settings, upgraded_settings(values) if format == 1 else values, path)
    named = dict(validated(_Sources, sources, path))
    if not (named["slides"] or named["features"]):
        raise HcftError(f"{path}: does not say where the slides are ('slides').")
    for name in _FOLDERS:
        named[name] = (path.parent / named[name]).resolve() if named[name] else None
    return Config(settings, **named, format=format)


def write_config(path: Path, config: Config) -> None:
    """Change only the lines of the values that differ."""
    import tomlkit  # Slow to import, and most commands only read.

    def named(folder: Path | None) -> str:
        """Folders inside the study are named relative to it, so that they move with it."""
        if folder and folder.is_relative_to(config.shares_with or path.parent):
            return Path(os.path.relpath(folder, path.parent)).as_posix()
        return folder.as_posix() if folder else ""

    sources = _Sources(
        **{name: named(getattr(config, name)) for name in _FOLDERS},
        **{name: getattr(config, name) for name in _Sources.model_fields if name not in _FOLDERS},
    )
    top = {"format": FORMAT} | sources.model_dump(mode="json", exclude_defaults=True)
    settings = config.settings.model_dump(mode="json", exclude_none=True, exclude={"task": {"background"}})
    if path.exists():
        text = path.read_text(encoding="utf-8-sig")
    else:
        text = tomlkit.dumps({name: value for name, value in top.items() if not isinstance(value, dict)})
    document = tomlkit.parse("".join(_with_a_line_for_each(text, config.settings)))
    _assign(document, top | settings)
    write_text(path, tomlkit.dumps(document))


def _with_a_line_for_each(text: str, settings: Settings) -> Iterator[str]:
    """The file's tables, with a line for each setting that there is, and for no other."""
    sections = {name: value for name, value in settings if isinstance(value, Section)}
    top, *tables = re.split(r"(?m)^(?=\[)", text)
    yield _laid_out(top, settings, others=["format", *_Sources.model_fields, *sections])
    for table in tables:
        name = table[1:].partition("]")[0].strip()
        yield _laid_out(table, sections.pop(name)) if name in sections else table
    present = tomllib.loads(text)  # A table may also be written inline.
    for name, section in sections.items():
        if name not in present:
            yield _laid_out(f"[{name}]", section)


def _laid_out(table: str, section: Section, others: Sequence[str] = ()) -> str:
    """A setting stands under its meaning. One that is not set is commented out."""
    table = table.rstrip() + "\n"
    for name in set(re.findall(r"(?m)^(\w+) *=", table)) - {*type(section).model_fields, *others}:
        table = re.sub(rf"(?m)^(# .*\n)?{name} *=.*\n", "", table)
    for name, value in section:
        if isinstance(value, Section) or name == "background":  # That one follows from the others.
            continue
        is_set = re.compile(rf"(?m)^ *[\"']?{name}[\"']? *=.*$")
        unset = f"# {name} ="
        if value is None:
            table = is_set.sub(unset, table)
        if not is_set.search(table) and f"{unset}\n" not in table:
            table += f"# {type(section).model_fields[name].description}\n{unset}\n"
        if value is not None and not is_set.search(table):
            table = table.replace(f"{unset}\n", f"{name} = []\n")  # `_assign` fills it in.
    return table + "\n"


def _assign(table: Any, values: Mapping[str, Any]) -> None:
    for name in set(table) - set(values):
        del table[name]
    for name, value in values.items():
        if isinstance(value, dict) and name in table:
            _assign(table[name], value)
        elif name not in table or table[name] != value:
            table[name] = value
