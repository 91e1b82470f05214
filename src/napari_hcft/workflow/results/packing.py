"""Making a review pack: the patches go into a web page, and their places stay in the study."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from napari_hcft.errors import HcftError, bulleted
from napari_hcft.exchange.colours import NEUTRAL, label_colour
from napari_hcft.exchange.pack import Button, check_pack_path, patch_pictures, write_pack
from napari_hcft.execution.batch import each_slide_in_threads
from napari_hcft.mining.outcomes import DROPPED
from napari_hcft.progress import Reporter, Stage
from napari_hcft.settings import Task
from napari_hcft.slides.opening import fingerprint
from napari_hcft.store.packs import Choice, PackKey, PackKind, write_key
from napari_hcft.store.verdicts import Verdict
from napari_hcft.workflow.review.audit import audit_sample
from napari_hcft.workflow.review.opening import open_review
from napari_hcft.workflow.review.review import Review
from napari_hcft.workflow.state import State
from napari_hcft.workflow.status import read_status, warn_if_outdated

MAX_PATCHES = 2000

_TITLES = {
    PackKind.SUGGESTED: "Patch review",
    PackKind.AUDIT: "Blinded audit",
    PackKind.DISAGREEMENTS: "Disagreements",
}

_log = logging.getLogger(__name__)


def make_pack(
    state: State, path: Path, kind: PackKind, count: int, round: int | None, report: Reporter
) -> int:
    """Returns how many patches it holds."""
    if not 1 <= count <= MAX_PATCHES:
        raise HcftError(f"A pack holds from 1 to {MAX_PATCHES:,} patches, not {count:,}.")
    check_pack_path(path)
    review = open_review(state, round)
    task, folder = review.task, state.folder.round(review.round)
    warn_if_outdated(read_status(state), review.round)
    if kind == PackKind.AUDIT and not folder.find_record():
        _log.warning(
            "Round %d is not finished. Finish it before you merge this audit: "
            "a verdict is no evidence for a round that has learnt from it.",
            review.round,
        )
    patches = _chosen(review, kind, count).reset_index(drop=True)
    pictures = _pictures(state, patches, review.patch_size, report)
    if lost := len(patches) - len(pictures):
        _log.warning("Left out %d patch(es) on unreadable tiles.", lost)
    if not pictures:
        raise HcftError(f"{state.folder.path}: round {review.round} has no patch for a pack of this kind.")
    buttons = _buttons(task, kind)
    key = PackKey(
        kind=kind,
        selection=fingerprint(folder.selection),
        choices=[choice for _, choice in buttons],
        places=[],
        slides={slide: state.version(slide) for slide in patches["slide"].unique()},
    )
    shown = []
    for patch in patches.loc[sorted(pictures)].itertuples():
        label = None if patch.model_label == DROPPED else task.patch_labels[patch.model_label]
        key.places.append((patch.slide, patch.x, patch.y, patch.span, label))
        words = {
            "label": label if kind == PackKind.SUGGESTED else None,
            "note": patch.opinions if kind == PackKind.DISAGREEMENTS else "",
        }
        shown.append(pictures[patch.Index] | words)
    write_pack(path, key.id, _TITLES[kind], [button for button, _ in buttons], shown)
    try:
        write_key(state.folder.packs, key)
    except OSError:
        path.unlink()  # Nobody should spend time on a pack that cannot be merged.
        raise
    return len(shown)


def _chosen(review: Review, kind: PackKind, count: int) -> pd.DataFrame:
    if kind == PackKind.AUDIT:
        return audit_sample(review.patches, count, np.random.default_rng())
    if kind == PackKind.DISAGREEMENTS:
        return review.disagreements().head(count)
    return review.suggest(count)


def _pictures(state: State, patches: pd.DataFrame, size: int, report: Reporter) -> dict[int, dict[str, Any]]:
    """By row, for the patches that can be read."""
    by_slide = {str(name): rows for name, rows in patches.groupby("slide")}

    def read(name: str) -> dict[int, dict[str, Any] | None]:
        with state.open_slide(name) as slide:
            return {
                p.Index: patch_pictures(slide, p.x, p.y, p.span, size) for p in by_slide[name].itertuples()
            }

    outcome = each_slide_in_threads(read, list(by_slide), Stage.EXPORT, report)
    if outcome.failures:
        headline = "No pack was made, because these slides cannot be read."
        raise HcftError(bulleted(headline, outcome.failures.values()))
    return {row: found for part in outcome.results.values() for row, found in part.items() if found}


def _buttons(task: Task, kind: PackKind) -> list[tuple[Button, Choice]]:
    """With the Review dock's keys. Whoever cannot see the model's label is asked only what the tissue is."""
    buttons = []
    labels: list[str | None] = list(task.classes)
    if kind == PackKind.SUGGESTED:
        buttons.append((Button("Accept", "K", needs_label=True), Choice(verdict=Verdict.ACCEPT)))
        labels = list(task.patch_labels)
    elif not task.has_normal:
        labels.append(None)
    for number, label in enumerate(labels):
        key = str(number + 1) if number < 9 else ""
        button = Button(label or "None of these", key, label_colour(task, number) if label else NEUTRAL)
        buttons.append((button, Choice(verdict=Verdict.RELABEL, label=label)))
    buttons.append((Button("Unsure", "U"), Choice(verdict=Verdict.UNSURE)))
    buttons.append((Button("Artefact", "J"), Choice(verdict=Verdict.ARTEFACT)))
    return buttons
