"""Fills the reference pages from the code when the manual is built."""

from collections.abc import Iterator
from typing import Any

import typer

from napari_hcft.cli import app
from napari_hcft.settings import Section
from napari_hcft.study_settings import RECIPES, Settings


def _commands() -> Iterator[str]:
    for name, command in typer.main.get_command(app).commands.items():
        context = command.context_class(command, info_name=f"hcft {name}", terminal_width=76)
        yield f"### {name}\n\n```text\n{command.get_help(context)}\n```\n"


def _shown(value: object) -> str:
    return "not set" if value is None else f"`{str(value).lower()}`"


def _settings(title: str, section: type[Section], recipe: dict[str, Any]) -> Iterator[str]:
    yield f"### {title}\n\n| Setting | Default recipe | Paper's | Meaning |\n|---|---|---|---|"
    inner = {}
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            inner[name] = field.annotation
        elif field.is_required():
            yield f"| `{name}` | | | {field.description} |"
        elif name != "background":
            ours, papers = _shown(recipe.get(name, field.default)), _shown(field.default)
            yield f"| `{name}` | {ours} | {papers} | {field.description} |"
    for name, kind in inner.items():
        yield ""
        yield from _settings(f"`[{name}]`", kind, recipe.get(name, {}))


def on_page_markdown(markdown: str, **_: object) -> str:
    if "<!-- commands -->" in markdown:
        return markdown.replace("<!-- commands -->", "\n".join(_commands()))
    return markdown.replace(
        "<!-- settings -->", "\n".join(_settings("Top level", Settings, RECIPES["default"]))
    )
