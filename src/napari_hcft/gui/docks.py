"""Opening all the docks together."""

from importlib import import_module

import napari
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QDockWidget, QLabel, QTabWidget, QWidget

from napari_hcft.gui.workbench import Workbench

# By name, since each dock imports this module to bring the others forward.
DOCKS = {
    "Study": "study.dock",
    "Rounds": "rounds.dock",
    "Heatmaps": "heatmaps.dock",
    "Review": "review.dock",
    "Compare": "compare",
    "Export": "export",
}
_WIDTH = 440


def frame_of(widget: QWidget | None) -> QDockWidget | None:
    while widget is not None and not isinstance(widget, QDockWidget):
        widget = widget.parentWidget()
    return widget


def open_dock(bench: Workbench, name: str) -> QDockWidget:
    """The dock's frame, titled as the Plugins menu titles it, so that the menu never opens a second."""
    window, title = bench.viewer.window, f"{name} (HC-FT)"
    if not (frame := frame_of(window.dock_widgets.get(title))):
        dock = getattr(import_module(f"napari_hcft.gui.{DOCKS[name]}"), f"{name}Dock")(bench.viewer)
        frame = window.add_dock_widget(dock, name=title, area="right", tabify=True)
    frame.show()
    return frame


def open_docks(viewer: napari.Viewer) -> Workbench:
    """Open the docks as tabs, in the order of the work."""
    bench = Workbench.of(viewer)
    frames = [open_dock(bench, name) for name in DOCKS]
    bench.window.setTabPosition(Qt.DockWidgetArea.RightDockWidgetArea, QTabWidget.TabPosition.North)
    bench.window.resizeDocks(frames, [_WIDTH] * len(frames), Qt.Orientation.Horizontal)
    frames[0].raise_()
    return bench


class AllDocks(QLabel):
    """The Plugins menu lists only widgets, so this one opens the others and then leaves."""

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        self._viewer = napari_viewer
        QTimer.singleShot(0, self._hand_over)

    def _hand_over(self) -> None:
        self._viewer.window.remove_dock_widget(self)
        open_docks(self._viewer)
