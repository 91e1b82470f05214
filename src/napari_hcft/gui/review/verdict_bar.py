"""A button and a key for each verdict."""

from functools import partial

from qtpy.QtCore import Qt, Signal
from qtpy.QtGui import QKeySequence, QShortcut
from qtpy.QtWidgets import QApplication, QGridLayout, QPushButton, QWidget

from napari_hcft import Verdict
from napari_hcft.exchange.colours import label_colour
from napari_hcft.gui.parts import button, swatch
from napari_hcft.settings import Task

_COLUMNS = 6
_WIDEST_NAME_FOR_THREE = 105
_FOR_ALL = "With Shift, it applies to every patch in the gallery."


def bind(scope: QWidget, keys: str | QKeySequence.StandardKey, action: object) -> QShortcut:
    """A key that works only while the focus is inside `scope`. Everywhere else it remains napari's."""
    shortcut = QShortcut(QKeySequence(keys), scope, action)
    shortcut.setContext(Qt.ShortcutContext.WidgetWithChildrenShortcut)
    shortcut.setAutoRepeat(False)
    return shortcut


class VerdictBar(QWidget):
    judged = Signal(object, object, bool)
    """The verdict, the new label if it gives one, and whether it is for everything shown."""

    def __init__(self, scope: QWidget) -> None:
        super().__init__()
        self.buttons: dict[str, QPushButton] = {}
        self._scope = scope
        self._shortcuts: list[QShortcut] = []
        self.setLayout(QGridLayout())
        self.layout().setContentsMargins(0, 0, 0, 0)
        self.layout().setSpacing(4)

    def offer(self, task: Task) -> None:
        for old in (*self.buttons.values(), *self._shortcuts):
            old.setParent(None)
        self.buttons, self._shortcuts = {}, []
        self._add("K", "Keep", "The label shown is right.", Verdict.ACCEPT)
        self._add("U", "Unsure", "Leave it out of fine-tuning.", Verdict.UNSURE)
        self._add("J", "Junk", "An artefact: leave it out of fine-tuning and exports.", Verdict.ARTEFACT)
        for label, name in enumerate(task.patch_labels):
            normal = label == 0 and task.has_normal
            hint = (
                f"It is {name}." + " If the model took it for a lesion, it becomes a hard negative." * normal
            )
            self._add(str(label + 1) if label < 9 else "", name, hint, Verdict.RELABEL, name)
            self.buttons[name].setIcon(swatch(label_colour(task, label)))
        widest = max(map(self.fontMetrics().horizontalAdvance, task.patch_labels))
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
        for keys, for_all in ((key, False), (f"Shift+{key}", True)) if key else ():
            self._shortcuts.append(
                bind(self._scope, keys, partial(self.judged.emit, verdict, label, for_all))
            )
