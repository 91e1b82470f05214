"""Saying what a patch is, and why."""

from typing import Any

import numpy as np
import pandas as pd

from napari_hcft import Verdict
from napari_hcft.exchange.colours import NEUTRAL, label_colour
from napari_hcft.gui.gallery import Tile
from napari_hcft.gui.thumbnails import Patch
from napari_hcft.mining.outcomes import Reason
from napari_hcft.settings import Task

_BADGES = {Verdict.ACCEPT: "✓", Verdict.RELABEL: "✎", Verdict.ARTEFACT: "✕", Verdict.UNSURE: "?"}
_DEEDS = {
    Verdict.ACCEPT: "Kept",
    Verdict.RELABEL: "Relabelled",
    Verdict.ARTEFACT: "Marked as junk",
    Verdict.UNSURE: "Marked as unsure",
}


def place_of(patch: Any) -> Patch:
    return Patch(patch.slide, int(patch.x), int(patch.y), int(patch.span))


def headline(patch: Any, task: Task) -> str:
    if patch.label >= 0:
        what = task.patch_labels[patch.label]
    else:
        what = "not selected" if patch.reason < 0 and not patch.verdict else patch.set
    return f"{what}  ·  {patch.slide} ({task.classes[patch.slide_class]}, {patch.split})"


def explanation(patch: Any, task: Task) -> str:
    if patch.contradicts:
        return (
            f"⚠ This contradicts the slide's label: a {task.classes[patch.slide_class]} slide cannot hold "
            f"{task.classes[patch.label]}. The verdict stands, so check the label."
        )
    if not patch.verdict:
        return (
            Reason(patch.reason).explanation
            if patch.reason >= 0
            else "The model passed over it. You can still label it."
        )
    how = ", in bulk" if patch.source == "bulk" else ""
    before = (
        f" The model said {task.patch_labels[patch.model_label]}."
        if patch.model_label not in (-1, patch.label)
        else ""
    )
    unused = "" if patch.split == "train" else f" Verdicts on {patch.split} slides never train."
    return f"{_DEEDS[patch.verdict]} by {patch.reviewer}{how}.{before}{unused}"


def tile_of(patch: Any, task: Task) -> Tile:
    badge = "⚠" if patch.contradicts else _BADGES.get(patch.verdict, "")
    return Tile(
        place_of(patch),
        label_colour(task, patch.label),
        f"{headline(patch, task)}\n{explanation(patch, task)}",
        badge,
    )


def colours_of(patches: pd.DataFrame, task: Task) -> np.ndarray:
    """Each patch's colour, as text."""
    palette = [*(label_colour(task, label) for label in range(len(task.patch_labels))), NEUTRAL]
    return np.array(palette)[patches["label"].to_numpy()]
