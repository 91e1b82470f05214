"""What one round has changed since another."""

from dataclasses import dataclass

import numpy as np

from napari_hcft.cohort.entries import Split
from napari_hcft.metrics.classification import SlideMetrics
from napari_hcft.workflow.state import State
from napari_hcft.workflow.status import RoundStatus


@dataclass(frozen=True)
class RoundChanges:
    flipped: dict[str, tuple[str, str]]
    """The class before and after, of each slide whose call has changed. Test slides are not looked at."""
    val_before: SlideMetrics | None
    val_after: SlideMetrics | None


def round_changes(state: State, before: RoundStatus, after: RoundStatus) -> RoundChanges:
    old, new = _calls(state, before), _calls(state, after)
    flipped = {slide: (call, new[slide]) for slide, call in old.items() if new.get(slide, call) != call}
    return RoundChanges(flipped, before.val, after.val)


def _calls(state: State, made: RoundStatus) -> dict[str, str]:
    scores, classes = state.scores(made.round), made.record.plan.settings.task.classes
    return {
        entry.id: classes[np.argmax(probability)]
        for entry in state.in_splits(Split.TRAIN, Split.VAL)
        if (probability := scores.probability(entry.id))
    }
