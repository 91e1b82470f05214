"""What becomes of a patch after the second clustering, and why (Eqs. 13 to 17 of the HC-FT paper)."""

from enum import IntEnum

from napari_hcft.mining.clusters import NOBODY
from napari_hcft.settings import ClusterSettings, Task

DROPPED = -1


class Reason(IntEnum):
    """Stored in studies by number."""

    CLEAN = 0
    UNCLEANED = 1
    CONFIDENT_HARD_NEGATIVE = 2
    MINED_HARD_NEGATIVE = 3
    OTHER_CLUSTER = 4
    MIXED_CLUSTER = 5
    UNCONFIRMED = 6
    LEAST_CONFIDENT = 7
    UNREMARKABLE = 8
    ORDINARY = 9
    BEST_OF_SLIDE = 10
    HIGH_SCORING_NEGATIVE = 11
    STANDS_OUT = 12
    UNLIKELY = 13

    @property
    def explanation(self) -> str:
        return _EXPLANATIONS[self]


_EXPLANATIONS = {
    Reason.CLEAN: "It is one of its slide's most telling patches, and its cluster agrees.",
    Reason.UNCLEANED: "It is one of its slide's most telling patches, so it takes the slide's label.",
    Reason.CONFIDENT_HARD_NEGATIVE: "The model relies on it, but its cluster is of an impossible class.",
    Reason.MINED_HARD_NEGATIVE: "It closely resembles a class that this slide cannot hold.",
    Reason.OTHER_CLUSTER: "The model relies on it, but its cluster belongs to another class.",
    Reason.MIXED_CLUSTER: "The model relies on it, but its cluster belongs to no class.",
    Reason.LEAST_CONFIDENT: "It is among the patches that the model cares least about.",
    Reason.UNREMARKABLE: "The model cannot tell whether it is lesion.",
    Reason.HIGH_SCORING_NEGATIVE: "Of the patches that cannot be this class, few look more like it.",
    Reason.STANDS_OUT: "With its neighbours, it scores higher than slides without the class do.",
    Reason.UNLIKELY: "Neither it nor its neighbours look like a lesion that its slide can hold.",
    Reason.ORDINARY: "Its slide is normal, so it is too.",
    Reason.BEST_OF_SLIDE: "No patch of this class stands out. This is only its slide's best.",
    Reason.UNCONFIRMED: "It was a candidate hard negative, but the second clustering disagreed.",
}


def judge_confident(
    slide_class: int, owner: int, class_has_cluster: bool, task: Task, settings: ClusterSettings
) -> tuple[int, Reason]:
    """The patch label for a confident patch whose cluster belongs to `owner`."""
    if owner == slide_class:
        return slide_class, Reason.CLEAN
    if settings.searching and owner != NOBODY and task.impossible(slide_class, owner):
        return task.hard_negative(owner), Reason.CONFIDENT_HARD_NEGATIVE
    if not (settings.cleaning and class_has_cluster):
        return slide_class, Reason.UNCLEANED
    return DROPPED, Reason.MIXED_CLUSTER if owner == NOBODY else Reason.OTHER_CLUSTER


def judge_candidate(
    slide_class: int, owner: int, resembled: int, task: Task, settings: ClusterSettings
) -> tuple[int, Reason]:
    """The patch label for one that was mined because it `resembled` an impossible class."""
    if not settings.searching or owner == NOBODY or task.impossible(slide_class, owner):
        return task.hard_negative(resembled), Reason.MINED_HARD_NEGATIVE
    return DROPPED, Reason.UNCONFIRMED
