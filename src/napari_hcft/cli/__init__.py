"""The `hcft` command. Heavy libraries are imported inside each command, so that help is instant."""

import io
import logging
import sys

import typer

from napari_hcft.cli import checking, reviewing, setting_up, using, working
from napari_hcft.errors import HcftError

app = typer.Typer(
    help="Whole-slide classifiers, heatmaps and clean patch sets from one label per slide.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(setting_up.demo, setting_up.init, setting_up.update, working.run, working.status, working.evaluate),
    *(working.report, working.compare, using.validate, using.predict, using.extract, using.export),
    *(working.view, reviewing.pack, reviewing.merge, reviewing.audit),
    checking.doctor,
):
    app.command()(command)


def main() -> None:
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # Damaged files get one message: ours.
    if isinstance(sys.stdout, io.TextIOWrapper):  # On Windows, a redirected stdout may lack a name's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="hcft")
    except (HcftError, OSError) as error:
        sys.exit(f"Error: {error}")
