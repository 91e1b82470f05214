"""Pictures of patches and slides, read in the background, the most recently wanted first."""

from collections import OrderedDict
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from qtpy.QtCore import QObject, QTimer, Signal
from qtpy.QtGui import QImage, QPixmap

from napari_hcft.errors import HcftError
from napari_hcft.gui.background import Background
from napari_hcft.slides import Slide, open_slide
from napari_hcft.workflow.snapshot import Snapshot

_SIDE = 128
_MAX_KEPT = 1000
_MAX_WANTED = 150
_BATCH = 8
_OPEN_SLIDES = 8


class Patch(NamedTuple):
    slide: str
    x: int
    y: int
    span: int

    @property
    def square(self) -> tuple[int, int, int]:
        return self.x, self.y, self.span


Subject = Patch | Path
"""A patch, or a picture file."""


class Thumbnails(QObject):
    arrived = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.background = Background(self)
        self._snapshot: Snapshot | None = None
        self._kept: OrderedDict[Subject, QPixmap] = OrderedDict()
        self._wanted: OrderedDict[Subject, None] = OrderedDict()
        self._open = lru_cache(_OPEN_SLIDES)(open_slide)
        self._soon = QTimer(self, singleShot=True, interval=0, timeout=self._fetch)

    def use(self, snapshot: Snapshot) -> None:
        if not self._snapshot or self._snapshot.slide_folder != snapshot.slide_folder:
            self.background.forget("read")
            self._kept.clear()
        self._snapshot = snapshot

    def get(self, subject: Subject) -> QPixmap | None:
        """The picture if it has been read; otherwise `arrived` follows. It is null if it cannot be read."""
        if subject in self._kept:
            self._kept.move_to_end(subject)
            return self._kept[subject]
        self._wanted[subject] = None
        self._wanted.move_to_end(subject)
        if len(self._wanted) > _MAX_WANTED:  # It was scrolled past long ago.
            self._wanted.popitem(last=False)
        self._soon.start()
        return None

    def _fetch(self) -> None:
        if self._wanted and self.background.idle:
            batch = list(self._wanted)[-_BATCH:]
            self.background.run(partial(_read, batch, self._slide), self._on_read, topic="read")

    def _slide(self, name: str) -> Slide:
        """A slide outside the study goes by its whole path."""
        if self._snapshot and name in self._snapshot.slides:
            return self._open(self._snapshot.slide_path(name))
        return self._open(name)

    def _on_read(self, pictures: dict[Subject, QImage]) -> None:
        for subject, picture in pictures.items():
            self._wanted.pop(subject, None)
            self._kept[subject] = QPixmap.fromImage(picture)
        while len(self._kept) > _MAX_KEPT:
            self._kept.popitem(last=False)
        self.arrived.emit()
        self._fetch()


def _read(subjects: list[Subject], slide_named: Callable[[str], Slide]) -> dict[Subject, QImage]:
    pictures: dict[Subject, QImage] = {}
    for subject in subjects:
        if isinstance(subject, Path):
            pictures[subject] = QImage(str(subject))
            continue
        try:
            slide = slide_named(subject.slide)
            (pixels,) = slide.read_patches([subject.x, subject.y], subject.span, min(_SIDE, subject.span))
            pictures[subject] = as_image(slide.for_display(pixels))
        except HcftError:
            pictures[subject] = QImage()
    return pictures


def as_image(pixels: np.ndarray) -> QImage:
    height, width, channels = pixels.shape
    layout = QImage.Format.Format_RGB888 if channels == 3 else QImage.Format.Format_RGBA8888
    return QImage(pixels.tobytes(), width, height, width * channels, layout).copy()
