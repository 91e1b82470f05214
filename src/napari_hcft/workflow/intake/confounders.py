"""Telling, before any training, when a cohort's labels follow its sites or its stains."""

import numpy as np
from PIL import Image

from napari_hcft.cohort.sites import confounding, site_column
from napari_hcft.metrics.classification import mean_auc
from napari_hcft.workflow.state import State

_FEWEST_PER_CLASS, _MOST_SLIDES = 15, 500
_TELLING_AUC = 0.85


def confounder_notes(state: State) -> list[str]:
    entries = list(state.entries.values())
    if column := site_column(entries, state.config.columns.get("site")):
        found = confounding(column, entries)
        advice = "To measure that, compare with --folds 5 --by patient,site."
        return [f"{found.sentence} {advice}"] if found.confounded else []
    if (auc := _auc_from_colour(state)) and auc >= _TELLING_AUC:
        return [
            f"The labels can be told from the slides' overall colour alone (AUC {auc:.2f}). If the classes "
            "were stained or scanned apart, a model may learn that, and fail at another hospital."
        ]
    return []


def _auc_from_colour(state: State) -> float | None:
    """Of a linear discriminant on the colours of tissue and glass, with patients held out."""
    entries = list(state.entries.values())
    colours = {entry: _colours(state, entry.id) for entry in entries[:: 1 + len(entries) // _MOST_SLIDES]}
    known = [entry for entry, colour in colours.items() if colour is not None]
    labels = np.array([entry.label for entry in known], int)
    classes = range(len(state.settings.task.classes))
    if np.bincount(labels, minlength=len(classes)).min() < _FEWEST_PER_CLASS:
        return None
    values = np.array([colours[entry] for entry in known])
    values = np.column_stack(
        [(values - values.mean(axis=0)) / (values.std(axis=0) + 1), np.ones(len(values))]
    )
    folds = np.unique([entry.patient.casefold() for entry in known], return_inverse=True)[1] % 5
    scores, targets = np.zeros((len(labels), len(classes))), np.eye(len(classes))[labels]
    for fold in range(5):
        weights = np.linalg.lstsq(values[folds != fold], targets[folds != fold], rcond=1e-3)[0]
        scores[folds == fold] = values[folds == fold] @ weights
    return mean_auc(labels, scores, classes)


def _colours(state: State, slide: str) -> np.ndarray | None:
    """Medians, so that a lesion which is less than half of the tissue hardly counts."""
    store = state.folder.tissue
    if not (store.thumbnail(slide).exists() and (tissue := store.read_detected(slide))):
        return None
    with Image.open(store.thumbnail(slide)) as picture:
        inside = np.asarray(Image.fromarray(tissue.mask).resize(picture.size, Image.Resampling.NEAREST))
        pixels = np.asarray(picture)
    if not inside.any():
        return None
    glass = pixels[~inside] if not inside.all() else pixels[inside]
    return np.concatenate([np.median(pixels[inside], axis=0), np.median(glass, axis=0)])
