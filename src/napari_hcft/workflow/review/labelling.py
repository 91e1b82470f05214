"""What each patch is, once the model's label and any verdict on it are put together."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from napari_hcft.cohort.entries import Entry
from napari_hcft.mining.clusters import Indices
from napari_hcft.mining.outcomes import DROPPED
from napari_hcft.settings import Task
from napari_hcft.store.verdicts import Verdict
from napari_hcft.workflow.review.filters import PatchSet

PLACE = ["slide", "x", "y"]


def labelled(
    patches: pd.DataFrame, verdicts: pd.DataFrame, entries: Mapping[str, Entry], task: Task
) -> pd.DataFrame:
    """The patches, which have a `model_label`, with their verdicts, final labels, sets and slides' facts."""
    table = patches.merge(verdicts.drop(columns="span"), "left", PLACE)
    table = table.fillna({"verdict": "", "source": "model", "reviewer": "", "weight": 0.0})
    given = table.pop("given").fillna(table["model_label"]).to_numpy(int)
    label = as_hard_negatives(given, table["model_label"].to_numpy(), task)
    codes, slides = pd.factorize(table["slide"])
    own = [entries[slide] for slide in slides]
    slide_class = np.array([entry.label for entry in own], int)[codes]
    is_class = (label != DROPPED) & (label < len(task.classes))
    impossible = np.array(task.impossibilities)[slide_class, np.where(is_class, label, 0)]
    members = {  # The first that fits.
        PatchSet.ARTEFACT.value: table["verdict"] == Verdict.ARTEFACT,
        PatchSet.UNSURE.value: table["verdict"] == Verdict.UNSURE,
        PatchSet.DROPPED.value: label == DROPPED,
        PatchSet.HARD_NEGATIVE.value: ~is_class,
        PatchSet.POSITIVE.value: label >= task.lesions.start,
        PatchSet.NORMAL.value: is_class,
    }
    return table.assign(
        label=label,
        set=np.array(list(members), object)[np.argmax(list(members.values()), axis=0)],
        split=np.array([str(entry.split) for entry in own], object)[codes],
        patient=np.array([entry.patient for entry in own], object)[codes],
        slide_class=slide_class,
        contradicts=is_class & impossible & (table["source"] != "model"),
    )


def as_hard_negatives(labels: Indices, model_labels: Indices, task: Task) -> Indices:
    """A normal patch that the model took for a lesion, or for a hard negative, is a hard negative."""
    if not task.has_normal:
        return labels
    hard_negatives = [task.hard_negative(task.class_of(label)) for label in range(1, len(task.patch_labels))]
    return np.where(labels == 0, np.array([0, *hard_negatives])[np.maximum(model_labels, 0)], labels)
