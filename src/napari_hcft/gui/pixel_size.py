"""A field for microns per pixel."""

from typing import Any

from qtpy.QtCore import QLocale
from qtpy.QtWidgets import QDoubleSpinBox


class PixelSizeBox(QDoubleSpinBox):
    """Takes a comma or a point. Qt drops the one that its locale does not use, and so makes 0,5 into 5."""

    def __init__(self, **properties: Any) -> None:
        super().__init__(locale=QLocale.c(), decimals=4, singleStep=0.25, **properties)

    def validate(self, typed: str, position: int) -> Any:
        return super().validate(typed.replace(",", "."), position)
