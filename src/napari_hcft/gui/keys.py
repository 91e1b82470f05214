"""Keys that work anywhere in the window, except in a text field."""

from collections.abc import Callable

from qtpy.QtCore import QObject
from qtpy.QtGui import QKeySequence, QShortcut
from qtpy.QtWidgets import QWidget


class Keys(QObject):
    """A set of keys that lasts as long as its owner. While it is disabled, they are napari's."""

    def __init__(self, owner: QObject, window: QWidget, *, enabled: bool = True) -> None:
        super().__init__(owner)
        self._window = window
        self._enabled = enabled
        self._shortcuts: list[QShortcut] = []

    def bind(self, keys: str, action: Callable[[], object], *, repeats: bool = False) -> None:
        shortcut = QShortcut(QKeySequence(keys), self._window, action)
        shortcut.setAutoRepeat(repeats)
        shortcut.setEnabled(self._enabled)
        self.destroyed.connect(shortcut.deleteLater)
        self._shortcuts.append(shortcut)

    def enable(self, enabled: bool) -> None:
        self._enabled = enabled
        for shortcut in self._shortcuts:
            shortcut.setEnabled(enabled)

    def clear(self) -> None:
        for shortcut in self._shortcuts:
            shortcut.setEnabled(False)
            shortcut.deleteLater()
        self._shortcuts = []
