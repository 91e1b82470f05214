"""A magicgui form made from sections of the settings."""

import re
from collections.abc import Collection
from typing import Any, Literal, get_args, get_origin

from magicgui.widgets import CheckBox, ComboBox, LineEdit
from pydantic.fields import FieldInfo
from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QGridLayout, QWidget

from napari_hcft.gui.parts import column, heading, panel, text, tip
from napari_hcft.settings import Section

_FIELD_WIDTH = 120


class SettingsForm(QWidget):
    """Each setting is labelled with the first sentence of its description. Its tooltip has the rest."""

    changed = Signal()

    def __init__(self, titles: dict[str, str], hidden: Collection[str] = ()) -> None:
        """`titles` has one for each section. `hidden` and `fields` name settings as in "encoder.weights"."""
        super().__init__()
        self.fields: dict[str, Any] = {}
        self._hidden = hidden
        self._shown: dict[str, Any] = {}
        self._panels = {name: QWidget() for name in titles}
        self.setLayout(column())
        for name, title in titles.items():
            if title:
                self.layout().addWidget(heading(title))
            self.layout().addWidget(self._panels[name])

    def show_section(self, name: str, section: Section) -> None:
        """Replace a section's fields with those of this one, whose class may be another."""
        self.fields = {key: field for key, field in self.fields.items() if not key.startswith(f"{name}.")}
        grid = QGridLayout()
        grid.setContentsMargins(0, 0, 0, 8)
        grid.setColumnStretch(0, 1)
        for line, (setting, info) in enumerate(type(section).model_fields.items()):
            key = f"{name}.{setting}"
            if key in self._hidden:
                continue
            field = self.fields[key] = _field(info, getattr(section, setting))
            self._shown[key] = field.value
            field.changed.connect(lambda: self.changed.emit())
            label = text(re.split(r"\.(?: |$)", info.description or setting)[0])
            for widget in (label, field.native):
                widget.setToolTip(tip(f"{info.description or ''}\nIn study.toml: {key}"))
            field.native.setFixedWidth(_FIELD_WIDTH)
            grid.addWidget(label, line, 0)
            grid.addWidget(field.native, line, 1, Qt.AlignmentFlag.AlignVCenter)
        earlier, self._panels[name] = self._panels[name], panel(grid)
        self.layout().replaceWidget(earlier, self._panels[name])
        earlier.hide()
        earlier.deleteLater()

    def changes(self) -> dict[str, dict[str, Any]]:
        """What differs from the sections that were shown, nested as in `study.toml`."""
        changes: dict[str, dict[str, Any]] = {}
        for key, field in self.fields.items():
            if field.value != self._shown[key]:
                section, setting = key.split(".")
                changes.setdefault(section, {})[setting] = _meant(field.value)
        return changes


def _meant(typed: Any) -> Any:
    """Nothing stands for automatic. The comma in 0,5 is surely a point, unlike that in 1,000."""
    if not isinstance(typed, str):
        return typed
    return re.sub(r"^0,", "0.", typed.strip()) or None


def _field(info: FieldInfo, value: Any) -> Any:
    if info.annotation is bool:
        return CheckBox(value=value, text="")
    if get_origin(info.annotation) is Literal:
        return ComboBox(value=value, choices=get_args(info.annotation))
    # magicgui's spin boxes round 5e-5, and clamp after each key, so that a typed 64 becomes 164.
    line = LineEdit(value="" if value is None else value)
    line.native.setPlaceholderText("automatic" if info.default is None else "")
    return line
