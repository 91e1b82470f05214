"""Which patches to export."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Literal

from napari_hcft.cohort.entries import Split
from napari_hcft.errors import HcftError, did_you_mean
from napari_hcft.settings import Task

if TYPE_CHECKING:
    import pandas as pd

ExportFormat = Literal["patches", "geojson", "heatmaps", "lesions", "encoder", "clam", "trident", "stamp"]


class PatchSet(StrEnum):
    """What has become of a patch. A positive is labelled with a lesion class."""

    POSITIVE = "positive"
    NORMAL = "normal"
    HARD_NEGATIVE = "hard-negative"
    DROPPED = "dropped"
    UNSURE = "unsure"
    ARTEFACT = "artefact"


DEFAULT_SETS = (PatchSet.POSITIVE, PatchSet.NORMAL, PatchSet.HARD_NEGATIVE, PatchSet.UNSURE)
# A model that learnt from a test slide's patches could no longer be tested on it.
_DEFAULT_SPLITS = (Split.TRAIN, Split.VAL)


@dataclass(frozen=True)
class PatchFilter:
    """Which patches to take. An empty field filters nothing, unless it says otherwise.

    Parameters
    ----------
    sets : sequence of {"positive", "normal", "hard-negative", "unsure", "dropped"}
        By default, all but the dropped. Artefacts are never taken.
    classes : sequence of str
        A class stands for its own patches and its hard negatives.
    clusters : sequence of int
        Of the second clustering, numbered from 1.
    splits : sequence of {"train", "val", "test"}
        Patches of test slides must be asked for.
    reviewed_only : bool
        Only patches with a verdict.
    """

    sets: Sequence[PatchSet | str] = ()
    classes: Sequence[str] = ()
    clusters: Sequence[int] = ()
    splits: Sequence[Split | str] = ()
    reviewed_only: bool = False

    def class_numbers(self, task: Task) -> list[int]:
        known = [name.casefold() for name in task.classes]
        for name in self.classes:
            if name.casefold() not in known:
                raise HcftError(
                    f"'{name}' is none of the classes ({', '.join(task.classes)}).{did_you_mean(name, known)}"
                )
        return [known.index(name.casefold()) for name in self.classes]

    def apply(
        self, patches: "pd.DataFrame", task: Task, default_splits: Sequence[str] = _DEFAULT_SPLITS
    ) -> "pd.DataFrame":
        if PatchSet.ARTEFACT in self.sets:
            raise HcftError("Artefacts are never exported.")
        keep = patches["set"].isin([PatchSet(name).value for name in self.sets or DEFAULT_SETS])
        if self.classes:
            keep &= subject_classes(patches, task).isin(self.class_numbers(task))
        if self.clusters:
            keep &= (patches["second_cluster"] + 1).isin(self.clusters)
        keep &= patches["split"].isin([Split(name).value for name in self.splits or default_splits])
        if self.reviewed_only:
            keep &= patches["source"] != "model"
        return patches[keep]


def subject_classes(patches: "pd.DataFrame", task: Task) -> "pd.Series":
    """The class that each patch is, or looks like. One without a label goes with its slide."""
    classes = dict(enumerate(map(task.class_of, range(len(task.patch_labels)))))
    return patches["label"].map(classes).fillna(patches["slide_class"])
