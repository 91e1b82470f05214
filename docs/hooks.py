"""Fills the reference pages from the code when the manual is built."""

from collections.abc import Iterator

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


def _table(title: str, default: Section, paper: Section | None = None) -> Iterator[str]:
    """With the paper's values beside the default ones, if it has the same settings."""
    columns = ["Default recipe", "Paper's"] if paper else ["Default"]
    yield f"\n### {title}\n\n| Setting | {' | '.join(columns)} | Meaning |\n{'|---' * (len(columns) + 2)}|"
    for name, field in type(default).model_fields.items():
        if isinstance(getattr(default, name), Section) or name == "background":
            continue
        values = [_shown(getattr(section, name)) for section in (default, paper) if section]
        if field.is_required():
            values = [""] * len(values)
        yield f"| `{name}` | {' | '.join(values)} | {field.description} |"


def _settings() -> Iterator[str]:
    default = Settings(task={"classes": ["normal", "tumor"]}, **RECIPES["default"])
    paper = default.changed({"recipe": "paper"})
    yield from _table("Top level", default, paper)
    for name, section in default:
        if name == "selection":
            yield from _table("`[selection]` in the default recipe", section)
            yield from _table("`[selection]` in the paper's recipe", paper.selection)
            for method in ("bcl", "wsi-ft"):
                rival = default.changed({"selection": {"method": method}})
                yield from _table(f"`[selection]` for `{method}`", rival.selection)
        elif isinstance(section, Section):
            yield from _table(f"`[{name}]`", section, getattr(paper, name))


def on_page_markdown(markdown: str, **_: object) -> str:
    if "<!-- commands -->" in markdown:
        return markdown.replace("<!-- commands -->", "\n".join(_commands()))
    return markdown.replace("<!-- settings -->", "\n".join(_settings()))
