"""Time the docks on a large study: a million stored patches, and a selection of 50,000.

    xvfb-run -s "-screen 0 1440x900x24" python benchmarks/viewer.py STUDY

STUDY is any study with round 1, such as the demo's. A copy of it is pointed at ten 10-gigapixel slides,
and its scores and selection are replaced by random ones of these sizes. "Held" is the longest that
the window went without answering, less the time spent in drawing the canvas.
"""

import resource
import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import shapely
from make_slide import write_slide
from qtpy.QtCore import QEvent, QObject, Qt, QTimer
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QMessageBox, QOpenGLWidget

from napari_hcft import Study
from napari_hcft.gui.background import Background
from napari_hcft.gui.canvas import HEATMAP
from napari_hcft.gui.docks import open_dock
from napari_hcft.gui.launch import open_window
from napari_hcft.gui.review.browser import Tab
from napari_hcft.gui.sketchpad import Tool
from napari_hcft.metrics.scores import Scores
from napari_hcft.slides.grid import Grid
from napari_hcft.store.bags import ScoredSlide
from napari_hcft.store.config import write_config
from napari_hcft.store.entries import write_entries
from napari_hcft.store.json_files import write_json
from napari_hcft.store.selection import read_selection, write_selection

SLIDES, PATCHES, SELECTED = 10, 100_000, 50_000


def up_to_round_1(source: Path, path: Path) -> Path:
    Study(shutil.copytree(source, path)).state.folder.discard_rounds(2)
    return path


def inflate(source: Path, path: Path) -> list[str]:
    state, rng = Study(up_to_round_1(source, path)).state, np.random.default_rng(0)
    entries = [replace(entry, file=f"{entry.id}.svs") for entry in state.in_splits("train")[:SLIDES]]
    for number, entry in enumerate(entries):  # A slide is known by its content, so each has its own size.
        write_slide(path / entry.file, 102_400 + 240 * number, 102_400, cover=0.62)
    write_entries(state.folder.entries, entries, state.settings.task)
    write_config(state.folder.config, replace(state.config, slides=path, annotations=None))
    state = Study(path).state
    grid = Grid((np.argwhere(np.ones((317, 317)))[:PATCHES, ::-1] + 42) * 256, 256, 256, 0.5)
    for folder in state.folder.rounds():
        record, scores = folder.read_record(), state.scores(folder.number)
        record.plan.slides = {entry.id: state.seen(entry) for entry in entries}
        write_json(folder.record, record)
        for entry in entries:
            logs = np.log(rng.random((PATCHES, 2), np.float32) + 1e-6)
            alone = rng.dirichlet((4, 1, 1), PATCHES).astype(np.float32) if folder.number else None
            scored = ScoredSlide(grid, Scores(np.float32([0.3, 0.7]), logs, logs, alone))
            scores.write(entry.id, scored, rng.standard_normal((PATCHES, 48), np.float32))
        scores.save()
    stored = read_selection(state.folder.round(1).selection)
    slides, cells = np.divmod(rng.choice(SLIDES * PATCHES, SELECTED, replace=False), PATCHES)
    patches = stored.patches.sample(SELECTED, replace=True, random_state=0)
    x, y = grid.coords[cells].T
    patches = patches.assign(x=x, y=y, span=256, doubt=rng.random(SELECTED))
    patches["slide"] = [entries[i].id for i in slides]
    patches["slide_class"] = [entries[i].label for i in slides]
    write_selection(state.folder.round(1).selection, replace(stored, patches=patches))
    return [entry.id for entry in entries]


class Stopwatch(QObject):
    """Notes each gap in a 1 ms heartbeat, and what part of it the canvas spent drawing."""

    def __init__(self, window: QObject) -> None:
        super().__init__(window)
        self._last, self._drawing, self.drawn, self.held = time.perf_counter(), 0.0, 0.0, 0.0
        QTimer(self, interval=1, timeout=self._beat).start()
        for canvas in window.findChildren(QOpenGLWidget):
            canvas.installEventFilter(self)

    def eventFilter(self, canvas: QObject, event: QEvent) -> bool:
        if event.type() != QEvent.Type.Paint:
            return False
        started = time.perf_counter()
        canvas.event(event)
        self._drawing += time.perf_counter() - started
        self.drawn += time.perf_counter() - started
        return True

    def _beat(self) -> None:
        now = time.perf_counter()
        self.held = max(self.held, now - self._last - self._drawing)
        self._last, self._drawing = now, 0.0

    def idle(self) -> bool:
        return all(background.idle for background in self.parent().findChildren(Background))

    def wait_until_idle(self) -> None:
        QTest.qWait(400)
        while not self.idle():
            QTest.qWait(50)

    def time(
        self, title: str, action: Callable[[], object], done: Callable[[], object] | None = None
    ) -> None:
        self.wait_until_idle()
        self.held, self.drawn, started = 0.0, 0.0, time.perf_counter()
        action()
        quiet = 0
        while quiet < 3:
            QTest.qWait(1)
            quiet = quiet + 1 if (done or self.idle)() else 0
        total, drawn = time.perf_counter() - started, self.drawn
        QTest.qWait(100)
        print(f"{title:46} {total:6.2f} s, of which drawing {drawn:5.2f} s; held {self.held * 1000:4.0f} ms")


def peak_megabytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def main(path: Path, names: list[str]) -> None:
    bench = open_window("Timing")
    viewer = bench.viewer
    bench.window.activateWindow()
    watch = Stopwatch(bench.window)
    heatmaps, review, rounds = (
        viewer.window.dock_widgets[f"{n} (HC-FT)"] for n in ("Heatmaps", "Review", "Rounds")
    )
    watch.time("Open the study, with its first slide and map", lambda: bench.open_study(path))
    open_dock(bench, "Heatmaps").raise_()
    marks = {}
    bench.slide_changed.connect(lambda: marks.update(slide=time.perf_counter()))
    bench.canvas.layer(HEATMAP).events.data.connect(lambda: marks.update(heatmap=time.perf_counter()))
    for name in [name for name in names if name != bench.slide_id][:3]:
        watch.time("Another slide, with its 100,000-patch heatmap", lambda name=name: bench.show_slide(name))
        print(f"    the heatmap came {marks['heatmap'] - marks['slide']:.2f} s after its slide")
    watch.time("Flip rounds", heatmaps.models.flip_button.click)
    watch.time("Move the threshold", lambda: heatmaps.controls.threshold.setValue(50))
    heatmaps.tools.use(Tool.BRUSH)
    for place in range(3):
        stroke = shapely.Point(30_000 + 9000 * place, 40_000).buffer(3000)
        watch.wait_until_idle()
        drawn_map = bench.canvas.overlay
        watch.time(
            "A stroke, to its preview",
            partial(bench.navigator.sketchpad.drawn.emit, stroke),
            lambda before=drawn_map: bench.canvas.overlay is not before,
        )
        assert bench.canvas.overlay.title.startswith("Preview")
    watch.time("Load the selection, and show the first page", open_dock(bench, "Review").raise_)
    review.browser.tabs.setCurrentIndex(Tab.PATCHES)
    review.browser.patch_set.select(None)
    review.browser.slide.select(None)
    watch.time(f"A gallery of {SELECTED:,}: its first page", review.browser.changed.emit)
    assert review.gallery.length >= SELECTED, review.gallery.length

    def press(
        key: Qt.Key, modifier: Qt.KeyboardModifier = Qt.KeyboardModifier.NoModifier
    ) -> Callable[[], None]:
        return lambda: QTest.keyClick(review.gallery, key, modifier)

    def next_patch_is_framed() -> bool:
        patch = review.gallery.current_patch
        return (bench.slide_id, bench.canvas.marked) == (patch.slide, (patch.x, patch.y, patch.span))

    def judge_singly(title: str) -> None:
        for _ in range(5):
            watch.time(title, press(Qt.Key.Key_U), next_patch_is_framed)

    judge_singly("A verdict, to the next patch on another slide")

    def judge_all() -> None:
        yes = QMessageBox.StandardButton.Yes
        QTimer.singleShot(0, lambda: QApplication.activeModalWidget().button(yes).click())
        press(Qt.Key.Key_K, Qt.KeyboardModifier.ShiftModifier)()
        bench.window.activateWindow()

    watch.time("A verdict on all 50,000", judge_all)
    judge_singly("A verdict after those, to the next patch")
    for _ in range(5):
        watch.time("Undo one", press(Qt.Key.Key_Z, Qt.KeyboardModifier.ControlModifier))
    watch.time("Undo the 50,000", press(Qt.Key.Key_Z, Qt.KeyboardModifier.ControlModifier))
    watch.time("Show the map", lambda: review.browser.tabs.setCurrentIndex(Tab.MAP))
    bar = review.gallery.verticalScrollBar()
    for sweep in (1, 2):
        for place in np.random.default_rng(sweep).integers(bar.maximum(), size=150):
            bar.setValue(int(place))
            QTest.qWait(50)
        print(f"    peak memory after {150 * sweep} jumps in the gallery: {peak_megabytes()} MB")
    watch.time(f"Find similar among {SLIDES * PATCHES:,}", press(Qt.Key.Key_G))
    open_dock(bench, "Rounds").raise_()
    bench.open_study(up_to_round_1(Path(sys.argv[1]), path / "small"))
    QTest.qWait(1000)
    rounds.stop_for_review.setChecked(False)
    watch.time("A whole round of STUDY", rounds.start_button.click, lambda: rounds.results.rowCount() > 2)
    viewer.close()


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch) / "study", inflate(Path(sys.argv[1]), Path(scratch) / "study"))
