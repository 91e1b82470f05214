"""A magicgui form made from the settings model."""

import re
from collections.abc import Collection
from typing import Any, Literal, get_args, get_origin

from magicgui.widgets import CheckBox, ComboBox, Container, LineEdit
from pydantic.fields import FieldInfo
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QLabel, QWidget

from napari_hcft.gui.parts import column, heading, tip
from napari_hcft.settings import Section
from napari_hcft.study_settings import Settings

_LABEL_WIDTH = 145


class SettingsForm(QWidget):
    changed = Signal()

    def __init__(self, titles: dict[str, str], hidden: Collection[str] = ()) -> None:
        """`titles` has one for each section to show; `hidden` names fields as in "encoder.weights"."""
        super().__init__()
        self.sections: dict[str, Container] = {}
        self.setLayout(column())
        for section, title in titles.items():
            defaults: Section = Settings.model_fields[section].default
            fields = {n: f for n, f in type(defaults).model_fields.items() if f"{section}.{n}" not in hidden}
            container = Container(widgets=[_widget(name, field) for name, field in fields.items()])
            container.margins = (0, 0, 0, 6)
            for label in container.native.findChildren(QLabel):
                label.setMinimumWidth(_LABEL_WIDTH)
            container.changed.connect(lambda: self.changed.emit())
            self.sections[section] = container
            self.layout().addWidget(heading(title))
            self.layout().addWidget(container.native)

    def values(self) -> dict[str, dict[str, Any]]:
        return {
            section: {name: _meant(value) for name, value in container.asdict().items()}
            for section, container in self.sections.items()
        }

    def show_settings(self, settings: Settings) -> None:
        for section, container in self.sections.items():
            with container.changed.blocked():
                for widget in container:
                    value = getattr(getattr(settings, section), widget.name)
                    widget.value = "" if value is None else value


def _meant(typed: Any) -> Any:
    """Nothing stands for automatic. The comma in 0,5 is surely a point, unlike that in 1,000."""
    return re.sub(r"^0,", "0.", typed.strip()) or None if isinstance(typed, str) else typed


def _widget(name: str, field: FieldInfo) -> Any:
    common = {
        "name": name,
        "label": name.replace("_", " ").capitalize().replace("Cdne", "CDNE").replace("Wsi ft", "WSI-FT"),
        "tooltip": tip(field.description or ""),
    }
    if field.annotation is bool:
        return CheckBox(value=field.default, **common)
    if get_origin(field.annotation) is Literal:
        return ComboBox(value=field.default, choices=get_args(field.annotation), **common)
    # magicgui's spin boxes round 5e-5, and clamp after each key, so that a typed 64 becomes 164.
    line = LineEdit(value="" if field.default is None else field.default, **common)
    line.native.setPlaceholderText("automatic" if field.default is None else "")
    return line
