"""Opening napari from the command. This module can be imported where there is no Qt."""

import gc
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from napari_hcft.gui.workbench import Workbench

_LEAST_WIDTH = 1400
_BEYOND_THE_SLIDE = "#DCDEE2"  # Near the colour of glass, where black would dazzle by contrast.


def obstacle_to_viewing() -> str:
    """Why napari cannot open here, or nothing if it can."""
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return "There is no screen here to show napari on."
    try:
        import qtpy.QtWidgets  # noqa: F401
    except ImportError as error:
        return f'napari cannot load Qt ({error}). Install it with: pip install "napari[pyqt6]".'
    return ""


def open_window(title: str) -> "Workbench":
    """napari with our docks, in a process that is to do nothing else."""
    import napari

    from napari_hcft.gui.docks import open_docks

    bench = open_docks(napari.Viewer(title=title))
    bench.toggle_panels()  # Their room goes to the slide. The Layers button brings them back.
    bench.viewer.canvas.background_color_override = _BEYOND_THE_SLIDE
    if bench.window.width() < _LEAST_WIDTH:  # napari's first size leaves the slide a strip between docks.
        bench.window.setGeometry(bench.window.screen().availableGeometry())
        bench.window.showMaximized()
    gc.freeze()  # Or each full collection walks all of napari, and holds the window for over 0.1 s.
    return bench


def view(study: Path) -> None:
    import napari

    open_window(f"HC-FT: {study.name}").open_study(study)
    napari.run()
