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
    Verdict.ACCEPT: "Accepted",
    Verdict.RELABEL: "Relabelled",
    Verdict.ARTEFACT: "Marked as an artefact",
    Verdict.UNSURE: "Marked as unsure",
}
_WAYS = {"bulk": ", in bulk", "region": ", within a region"}
_DOUBTFUL = 0.3


def place_of(patch: Any) -> Patch:
    return Patch(patch.slide, int(patch.x), int(patch.y), int(patch.span))


def short_label(task: Task, label: int) -> str:
    """A label's name, for a button or a tile. With one lesion class, a hard negative need not say of what."""
    if label >= len(task.classes) and len(task.lesions) == 1 and not task.background:
        return "hard negative"
    return task.label_name(label)


def _state(patch: Any) -> str:
    """What a patch without a label is."""
    return patch.set if patch.verdict else "no label"


def headline(patch: Any, task: Task) -> str:
    what = task.patch_labels[patch.label] if patch.label >= 0 else _state(patch)
    return f"{what}  ·  {patch.slide} ({task.classes[patch.slide_class]}, {patch.split})"


def explanation(patch: Any, task: Task) -> str:
    if patch.contradicts:
        return (
            f"⚠ This contradicts the slide's label: a {task.classes[patch.slide_class]} slide cannot hold "
            f"{task.classes[patch.label]}. The verdict stands, so check the label."
        )
    if patch.verdict:
        return _verdict_in_words(patch, task)
    if patch.reason < 0:
        return "The model passed over it. You can still label it."
    if patch.label in task.lesions and patch.doubt >= _DOUBTFUL:
        if patch.reason == Reason.STANDS_OUT:
            return f"Doubtful: with its neighbours, it is only {patch.score:.0%} likely to be a lesion."
        return f"Doubtful: slides that cannot hold {task.classes[patch.label]} have patches much like it."
    return Reason(patch.reason).explanation


def _verdict_in_words(patch: Any, task: Task) -> str:
    if patch.source == "outline":
        sentences = ["Labelled by an outline that the study learns from."]
    elif patch.source == "disputed":
        opinions = getattr(patch, "opinions", "Settle it under Share")
        sentences = [f"Reviewers disagree, so it does not train. {opinions}."]
    else:
        sentences = [f"{_DEEDS[patch.verdict]} by {patch.reviewer}{_WAYS.get(patch.source, '')}."]
    if patch.model_label not in (-1, patch.label):
        sentences.append(f"The model said {task.patch_labels[patch.model_label]}.")
    if patch.split != "train":
        sentences.append(f"Verdicts on {patch.split} slides never train.")
    return " ".join(sentences)


def tile_of(patch: Any, task: Task) -> Tile:
    return Tile(
        place_of(patch),
        colour=label_colour(task, patch.label),
        caption=short_label(task, patch.label) if patch.label >= 0 else _state(patch),
        hint=f"{headline(patch, task)}\n{explanation(patch, task)}",
        badge="⚠" if patch.contradicts else _BADGES.get(patch.verdict, ""),
    )


def colours_of(patches: pd.DataFrame, task: Task) -> np.ndarray:
    """Each patch's colour, as text."""
    palette = [*(label_colour(task, label) for label in range(len(task.patch_labels))), NEUTRAL]
    return np.array(palette)[patches["label"].to_numpy()]
