"""Collecting the patches that an encoder is tuned on, once, so that epochs never touch a slide."""

from typing import IO

import numpy as np
import pandas as pd

from napari_hcft.cohort.entries import Split
from napari_hcft.errors import HcftError
from napari_hcft.execution.batch import each_slide_in_threads
from napari_hcft.mining.confidence import evenly
from napari_hcft.mining.outcomes import DROPPED
from napari_hcft.progress import Reporter, Stage
from napari_hcft.slides import open_slide
from napari_hcft.slides.slide import Pixels
from napari_hcft.workflow.features.roster import Roster

# Of one slide and label. An outline or a bulk verdict may cover a whole slide, whose patches are much alike.
_MAX_WHOLESALE = 500


def tuning_set(reviewed: pd.DataFrame, roster: Roster, *, by_slide: bool = False) -> pd.DataFrame:
    """The patches to train and to stop on. Verdicts count on training slides, and nowhere else.

    With `by_slide` every patch has its slide's label, so that verdicts can only add or remove patches.
    """
    label = reviewed["label"].where(reviewed["split"] == Split.TRAIN, reviewed["model_label"])
    order = reviewed["slide"].map({tiled.id: place for place, tiled in enumerate(roster.slides())})
    patches = reviewed.assign(label=reviewed["slide_class"] if by_slide else label, order=order)
    patches = patches[(label != DROPPED) & order.notna()].sort_values(
        ["split", "order", "y", "x"], ignore_index=True
    )
    wholesale = patches[~patches["source"].isin(["model", "person"])]
    for rows in wholesale.groupby(["slide", "label"]).groups.values():
        if len(rows) > _MAX_WHOLESALE:
            patches = patches.drop(np.setdiff1d(rows, evenly(rows.to_numpy(), _MAX_WHOLESALE)))
    return patches[["split", "slide", "y", "x", "label", "source"]].reset_index(drop=True)


def check_teachable(training: pd.DataFrame, round: int) -> None:
    if training["label"].nunique() < 2:
        raise HcftError(
            f"Round {round} has too few patches left to learn from. "
            "Label some in the Review dock, or raise selection.base_count."
        )


def gather(patches: pd.DataFrame, size: int, roster: Roster, file: IO[bytes], report: Reporter) -> Pixels:
    """The patches' pixels, mapped from `file`. Slides that fail leave the roster, and their rows blank."""
    for _ in range(len(patches)):  # Claim the space now: a disk that fills under a mapping kills the process.
        file.write(bytes(size * size * 3))
    file.flush()
    pixels = np.memmap(file, np.uint8, "r+", shape=(len(patches), size, size, 3))
    rows_of, coords = patches.groupby("slide").indices, patches[["x", "y"]].to_numpy()

    def read(name: str) -> None:
        tiled, rows = roster.outcome.results[name], rows_of[name]
        with open_slide(tiled.path) as slide:
            for block, block_pixels in slide.stream_patches(coords[rows], tiled.grid.span, size):
                pixels[rows[block]] = block_pixels

    names = [name for name in rows_of if name in roster.outcome.results]
    roster.record(Stage.ENCODE, (), each_slide_in_threads(read, names, Stage.GATHER, report).failures)
    return pixels
