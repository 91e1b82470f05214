"""Using the window as a person does: with the mouse and the keyboard."""

import subprocess

import napari
import numpy as np
from qtpy.QtCore import QPoint, Qt, QTimer
from qtpy.QtGui import QKeySequence
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QMessageBox, QOpenGLWidget

from napari_hcft.gui.background import Background
from napari_hcft.gui.docks import open_dock
from napari_hcft.gui.layers import to_world
from napari_hcft.gui.workbench import Workbench

LEFT = Qt.MouseButton.LeftButton


def shown_cells(session):
    return session.bench.canvas.overlay.cells[0]


def stored_cells(study, slide, number, kind=None):
    scored = study.scores(slide, number)
    return scored.grid.raster(scored.scores.heatmap(1, kind))


class Desktop:
    """The X server's own pointer and keyboard, whose events go wherever the focus really is."""

    LEFT, WHEEL_DOWN = 1, 5

    def click(self, widget, point=None, button=LEFT):
        self._move(widget, point or widget.rect().center())
        self._send("click", button)

    def drag(self, widget, points, between):
        """`between` lets the window take each move, which Qt would otherwise merge with the next."""
        self._move(widget, points[0])
        self._send("mousedown", self.LEFT)
        for point in points[1:]:
            between()
            self._move(widget, point)
        self._send("mouseup", self.LEFT)

    def press(self, keys):
        self._send("key", keys)

    def _move(self, widget, point):
        place = widget.mapToGlobal(point)
        self._send("mousemove", place.x(), place.y())

    def _send(self, *words):
        subprocess.run(["xdotool", *map(str, words)], check=True)


class Session:
    def __init__(self, qtbot):
        self.qtbot = qtbot
        self.viewer = napari.Viewer()
        self.viewer.window.resize(1440, 900)
        self.bench = Workbench.of(self.viewer)
        self.activate()
        self._open = True

    def activate(self):
        self.bench.window.activateWindow()
        self.qtbot.waitUntil(self.bench.window.isActiveWindow)

    def close(self):
        if self._open:
            self._open = False
            self.viewer.close()
            self.qtbot.wait(20)

    def wait(self, condition, seconds=240):
        self.qtbot.waitUntil(lambda: bool(condition()), timeout=seconds * 1000)
        self.settle()

    def settle(self):
        for _ in range(2):
            self.qtbot.wait(30)
            self.qtbot.waitUntil(
                lambda: all(b.idle for b in self.bench.window.findChildren(Background)), timeout=30_000
            )

    def dock(self, name):
        open_dock(self.bench, name).raise_()
        self.settle()
        return self.viewer.window.dock_widgets[f"{name} (HC-FT)"]

    def open(self, study):
        self.viewer.open(study.path, plugin="napari-hcft")
        self.wait(lambda: self.bench.slide_id)

    def click(self, widget, point=None):
        assert widget.isVisible()
        assert widget.isEnabled()
        QTest.mouseClick(widget, LEFT, pos=point or QPoint(min(8, widget.width() // 2), widget.height() // 2))
        self.settle()

    def click_item(self, view, index):
        self.click(view.viewport(), view.visualRect(index).center())

    def type(self, line, content):
        line.setFocus()
        line.selectAll()
        QTest.keyClicks(line, str(content))
        self.press("Return")

    def press(self, keys, answer=None):
        """`answer` names the button to click in the question that the key brings up."""
        if answer:
            button = getattr(QMessageBox.StandardButton, answer)
            QTimer.singleShot(0, lambda: QApplication.activeModalWidget().button(button).click())
        QTest.keySequence(QApplication.focusWidget(), QKeySequence(keys))
        if answer:  # With no window manager, nothing else gives the window its focus back.
            self.activate()
        self.settle()

    def choose(self, choice, value):
        choice.select(value)
        assert choice.value == value
        choice.activated.emit(choice.currentIndex())
        self.settle()

    @property
    def canvas_widget(self):
        return max(self.bench.window.findChildren(QOpenGLWidget), key=lambda widget: widget.width())

    def on_screen(self, x, y):
        """Where a point of the slide is in the canvas."""
        camera = self.viewer.scene.camera
        world = np.array(to_world(self.bench.canvas.slide, x, y))
        down, across = (world - camera.center[-2:]) * camera.zoom + np.divide(self.viewer.canvas.size, 2)
        return QPoint(round(across), round(down))

    def picture(self):
        return self.viewer.screenshot(canvas_only=True, flash=False)[..., :3].astype(int)
