"""A button and a key for each verdict."""

from functools import partial

from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QApplication, QGridLayout, QPushButton, QWidget

from napari_hcft import Verdict
from napari_hcft.exchange.colours import label_colour
from napari_hcft.gui.keys import Keys
from napari_hcft.gui.parts import button, swatch
from napari_hcft.gui.review.words import short_label
from napari_hcft.settings import Task

_COLUMNS = 6
_WIDEST_NAME_FOR_THREE = 105
_FOR_ALL = "With Shift, it applies to every patch in the gallery."


class VerdictBar(QWidget):
    judged = Signal(object, object, bool)
    """The verdict, the new label if it gives one, and whether it is for everything shown."""

    def __init__(self, window: QWidget) -> None:
        super().__init__()
        self.buttons: dict[str, QPushButton] = {}
        self.keys = Keys(self, window, enabled=False)
        self.setLayout(QGridLayout())
        self.layout().setContentsMargins(0, 0, 0, 0)
        self.layout().setSpacing(4)

    def offer(self, task: Task) -> None:
        for old in self.buttons.values():
            old.setParent(None)
        self.buttons = {}
        self.keys.clear()
        self._add("K", "Accept", "The label shown is right.", Verdict.ACCEPT)
        self._add("U", "Unsure", "Leave it out of fine-tuning.", Verdict.UNSURE)
        self._add(
            "J",
            "Artefact",
            "A fold, pen, blur or debris: leave it out of fine-tuning and exports.",
            Verdict.ARTEFACT,
        )
        for label, name in enumerate(task.patch_labels):
            hint = f"It is {name}."
            if label == 0 and task.has_normal:
                hint += " If the model took it for a lesion, it becomes a hard negative."
            key = str(label + 1) if label < 9 else ""
            self._add(key, short_label(task, label), hint, Verdict.RELABEL, name)
            self.buttons[name].setIcon(swatch(label_colour(task, label)))
        titles = [short_label(task, label) for label in range(len(task.patch_labels))]
        widest = max(map(self.fontMetrics().horizontalAdvance, titles))
        place = 0
        for made in self.buttons.values():
            span = _COLUMNS // (2 if place >= _COLUMNS and widest > _WIDEST_NAME_FOR_THREE else 3)
            self.layout().addWidget(made, *divmod(place, _COLUMNS), 1, span)
            place += span

    def _add(self, key: str, title: str, hint: str, verdict: Verdict, label: str | None = None) -> None:
        def on_click() -> None:
            self.judged.emit(
                verdict, label, bool(QApplication.keyboardModifiers() & Qt.KeyboardModifier.ShiftModifier)
            )

        made = button(f"{title}  [{key}]" if key else title, f"{hint} {_FOR_ALL}", on_click)
        made.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        made.setMinimumWidth(40)
        self.buttons[label or f"[{key}]"] = made
        if key:
            self.keys.bind(key, partial(self.judged.emit, verdict, label, False))
            self.keys.bind(f"Shift+{key}", partial(self.judged.emit, verdict, label, True))
