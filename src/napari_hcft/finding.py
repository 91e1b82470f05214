"""Telling a study from any other path, without loading what reads one."""

from pathlib import Path

CONFIG_NAME = "study.toml"


def study_at(path: Path) -> Path | None:
    """The study that a dropped or opened path stands for, if any."""
    folder = path.parent if path.name == CONFIG_NAME else path
    return folder if (folder / CONFIG_NAME).is_file() else None
