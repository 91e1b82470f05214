"""The name that this user's verdicts are recorded under. It is given once, and holds for every study."""

from qtpy.QtCore import QSettings

_KEY = "reviewer"


def reviewer_name() -> str | None:
    """None stands for the user who is logged in."""
    return str(_settings().value(_KEY, "")) or None


def keep_reviewer_name(name: str) -> None:
    _settings().setValue(_KEY, name.strip())


def _settings() -> QSettings:
    return QSettings(QSettings.Format.IniFormat, QSettings.Scope.UserScope, "napari-hcft", "napari-hcft")
