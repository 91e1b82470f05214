"""Bringing a study of format 1 to format 2.

Format 1 knew slides by their ids, where format 2 knows them by their content. So the migration notes which
content each id stood for, and then rewrites `study.toml`. It changes nothing else, and a kill between the
two steps leaves a study of format 1, whose note is kept.
"""

from contextlib import suppress

from pydantic import RootModel

from napari_hcft.store.config import Config, write_config
from napari_hcft.store.fingerprints import Revision, SlideVersion
from napari_hcft.store.folder import StudyFolder
from napari_hcft.store.json_files import read_json, write_json


class _Slides(RootModel[dict[str, SlideVersion]]):
    pass


class _Contents(RootModel[dict[str, str]]):
    pass


def migrate(folder: StudyFolder, config: Config) -> None:
    with suppress(OSError):  # A read-only study is read as it is.
        if not folder.format_1_slides.exists():
            write_json(folder.format_1_slides, _Slides(_slides_by_id(folder)))
        write_config(folder.config, config)


def format_1_slides(folder: StudyFolder, config: Config) -> dict[str, SlideVersion]:
    """What each id stands for in the verdicts and masks of format 1."""
    if noted := read_json(folder.format_1_slides, _Slides):
        return noted.root
    return _slides_by_id(folder) if config.format == 1 else {}


def _slides_by_id(folder: StudyFolder) -> dict[str, SlideVersion]:
    """People judged the slides as the latest round saw them. Other slides are as they were last opened."""
    sources = read_json(folder.sources, _Contents)
    slides = {
        name: SlideVersion(label="", pixels=str(Revision(content, None, None)))
        for name, content in (sources.root if sources else {}).items()
    }
    for round in folder.rounds():
        if plan := round.find_plan():
            slides |= {name: SlideVersion(label=s.label, pixels=s.pixels) for name, s in plan.slides.items()}
    return slides
