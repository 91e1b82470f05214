"""The patches in the gallery, and how many of them have been reviewed."""

from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from qtpy.QtWidgets import QLabel

from napari_hcft.gui.gallery import Gallery, Tile
from napari_hcft.gui.parts import progress_bar
from napari_hcft.gui.review import words
from napari_hcft.gui.thumbnails import Thumbnails
from napari_hcft.settings import Task

_TILE_SIDE = 100
_REMEMBERED_TILES = 512


def row_of(patch: Any, table: pd.DataFrame) -> int | None:
    if table.empty:
        return None
    near = np.flatnonzero((table["x"].to_numpy() == patch.x) & (table["y"].to_numpy() == patch.y))
    return next((int(found) for found in near if table["slide"].iloc[found] == patch.slide), None)


class Queue(Gallery):
    """It keeps its patches, in their order, until it is loaded again: none jumps away when judged.

    The dock lays out `progress` and `progress_text`.
    """

    def __init__(self, thumbnails: Thumbnails) -> None:
        super().__init__(thumbnails, _TILE_SIDE)
        self.patches = pd.DataFrame()
        self.progress = progress_bar()
        self.progress_text = QLabel()

    @property
    def current_patch(self) -> Any:
        """The patch that is described and followed. It is always one that a verdict would go to."""
        selected = self.selected()
        if not selected:
            return None
        return self.patches.iloc[self.current if self.current in selected else selected[0]]

    @property
    def next_slide(self) -> str | None:
        following = self.length if self.current is None else self.current + 1
        return self.patches["slide"].iloc[following] if following < self.length else None

    @property
    def unreviewed(self) -> np.ndarray:
        return np.flatnonzero(self.patches["source"] == "model")

    def load(self, patches: pd.DataFrame, task: Task, position: int = 0) -> None:
        self.fill(0, None)  # The progress bar repaints the dock at once, and there may be fewer patches now.
        self.relabel(patches, task)
        self.fill(len(patches), lambda place: self._tile_at(place))
        self.go_to(position)
        if patches.empty:
            self.selection_changed.emit()

    def relabel(self, patches: pd.DataFrame, task: Task) -> None:
        """Take the same patches with newer verdicts."""

        @lru_cache(_REMEMBERED_TILES)
        def tile_at(position: int) -> Tile:
            return words.tile_of(patches.iloc[position], task)

        self.patches, self._tile_at = patches, tile_at
        reviewed = len(patches) - len(self.unreviewed)
        self.progress.setRange(0, max(1, len(patches)))
        self.progress.setValue(reviewed)
        self.progress_text.setText(f"{reviewed:,} of {len(patches):,}")
        self.repaint_tiles()
