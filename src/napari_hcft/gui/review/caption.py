"""What is selected in the gallery, in words."""

from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QWidget

from napari_hcft.gui.parts import column, heading, text
from napari_hcft.gui.review import words
from napari_hcft.settings import Task


class Caption(QWidget):
    """Its height never changes, so the gallery above it stays still."""

    def __init__(self) -> None:
        super().__init__()
        self.headline, self.explanation = heading(), text()
        self.headline.setWordWrap(False)
        self.explanation.setFixedHeight(2 * self.fontMetrics().lineSpacing() + 6)
        self.explanation.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.setLayout(column(self.headline, self.explanation))

    def say(self, headline: str, explanation: str = "") -> None:
        self.headline.setText(headline)
        self.explanation.setText(explanation)

    def describe(self, patch: Any, task: Task, selected: int) -> None:
        if selected > 1:
            self.say(f"{selected:,} patches selected", "A verdict applies to them all.")
        else:
            self.say(words.headline(patch, task), words.explanation(patch, task))
