"""What every dock has: the shared workbench, a place for problems, and something to say when empty."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import napari
from qtpy.QtCore import QEvent, Qt
from qtpy.QtGui import QDragEnterEvent, QDropEvent, QShowEvent
from qtpy.QtWidgets import QDockWidget, QLayout, QScrollArea, QSizePolicy, QStackedWidget, QWidget

from napari_hcft.finding import study_at
from napari_hcft.gui.background import Background
from napari_hcft.gui.docks import frame_of, open_dock
from napari_hcft.gui.parts import button, column, panel, row, scrolling, text
from napari_hcft.gui.wording import naming_controls
from napari_hcft.gui.workbench import Workbench
from napari_hcft.workflow.snapshot import Snapshot
from napari_hcft.workflow.study import Study

_NO_STUDY = "No study is open.\n\nMake or open one in the Study dock, or drop a study's folder here."


class Dock(QWidget):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(acceptDrops=True, minimumWidth=380)
        self.bench = Workbench.of(napari_viewer)
        self.background = Background(self)
        self.in_front = False
        """Whether the dock can be seen. A tab behind another still counts as visible to Qt."""
        self._frame: QDockWidget | None = None
        self.problem = text()
        self.problem.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self._problem_area: QScrollArea = scrolling(column(self.problem, None))
        self._banner = panel(
            row(self._problem_area, button("OK", "Dismiss this message", self.dismiss_problem))
        )
        self._banner.setObjectName("banner")
        self._banner.setStyleSheet("#banner { border: 2px solid #D55E00; border-radius: 4px; }")
        self._banner.layout().setContentsMargins(8, 6, 8, 6)
        self._banner.hide()
        self.hint = text()
        self.hint.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._empty_page = panel(column(None, self.hint, None))
        self._pages = QStackedWidget()
        self._pages.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        self._pages.addWidget(self._empty_page)
        self.setLayout(column(self._banner, self._pages))
        self.layout().setStretchFactor(self._pages, 1)
        self.layout().setContentsMargins(8, 6, 8, 6)
        self.background.failed.connect(self.show_problem)
        self.bench.problem.connect(self._on_shared_problem)
        self.bench.study_opened.connect(self.dismiss_problem)

    @property
    def snapshot(self) -> Snapshot:
        assert self.bench.snapshot
        return self.bench.snapshot

    @property
    def study(self) -> Study:
        assert self.bench.study
        return self.bench.study

    def follow_study(self, signal: Any, show: Callable[[], None]) -> None:
        """Show the study that is open, and again at each of the workbench's `signal`."""
        signal.connect(show)
        self.show_hint(_NO_STUDY)
        if self.bench.snapshot:
            show()

    def add_page(self, content: QLayout | QWidget) -> QWidget:
        page = content if isinstance(content, QWidget) else panel(content)
        self._pages.addWidget(page)
        return page

    def show_page(self, page: QWidget) -> None:
        self._pages.setCurrentWidget(page)

    def show_hint(self, hint: str) -> None:
        self.hint.setText(hint)
        self.show_page(self._empty_page)

    def show_problem(self, message: str) -> None:
        self.problem.setText(naming_controls(message))
        self._problem_area.setFixedHeight(min(150, self.problem.heightForWidth(self.width() - 100) + 6))
        self._banner.show()

    def dismiss_problem(self) -> None:
        self.problem.clear()
        self._banner.hide()

    def bring_forward(self, name: str) -> None:
        """Show another of our docks."""
        open_dock(self.bench, name).raise_()

    def on_visibility(self) -> None:
        """Called when `in_front` has changed."""

    def on_close(self) -> None:
        """Called just before a closed dock is deleted."""

    def changeEvent(self, event: QEvent) -> None:
        # napari only lets go of a closed dock. Left to the garbage collector, it could die in any thread.
        if event.type() == QEvent.Type.ParentChange and self._frame and self.parent() is None:
            self.on_close()
            self.deleteLater()
        super().changeEvent(event)

    def showEvent(self, event: QShowEvent) -> None:
        frame = frame_of(self)
        if frame and frame is not self._frame:
            self._frame = frame
            frame.setWindowTitle(frame.windowTitle().partition(" (")[0])  # Six tabs must fit side by side.
            frame.visibilityChanged.connect(self._set_in_front)
        self._set_in_front(not frame or not self.visibleRegion().isEmpty())

    def hideEvent(self, event: object) -> None:
        self._set_in_front(False)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        self.on_drop(Path(event.mimeData().urls()[0].toLocalFile()))

    def on_drop(self, path: Path) -> None:
        self.bench.open_study(study_at(path) or path)

    def _set_in_front(self, in_front: bool) -> None:
        if in_front != self.in_front:
            self.in_front = in_front
            self.on_visibility()

    def _on_shared_problem(self, message: str) -> None:
        if self.in_front:
            self.show_problem(message)
