"""BCL: each slide's best patches take its label, and as many of its worst are normal, or background."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from napari_hcft.mining.confidence import most_confident
from napari_hcft.mining.methods.base import MethodSettings
from napari_hcft.mining.selection import Pool, ScoredBag, Selection, unclustered
from napari_hcft.settings import Task


class Settings(MethodSettings):
    base_count: int = Field(10, ge=1, le=10_000)
    """How many more patches are taken from each end of a slide's ranking in each round."""

    def quota(self, patch_count: int, iteration: int) -> int:
        return min(self.base_count * (iteration + 1), patch_count // 2)


def select(
    training: Sequence[ScoredBag],
    validation: Sequence[ScoredBag],
    task: Task,
    settings: Settings,
    *,
    iteration: int,
    seed: int,
) -> tuple[Selection, Selection]:
    def extremes(bags: Sequence[ScoredBag]) -> Selection:
        pools = []
        for index, scored in enumerate(bags):
            bag = scored.ranked_by(confidence(scored, task), settings.quota(len(scored), iteration))
            ranking = most_confident(bag.confidence, len(scored))
            best, worst = ranking[: bag.quota], ranking[::-1][: bag.quota]
            pools.append(Pool.taken(index, bag, best, bag.read_features(best), confident=True))
            pools.append(Pool.taken(index, bag, worst, bag.read_features(worst), confident=False))
        return unclustered(Pool.joined(pools), task)

    return extremes(training), extremes(validation)


def confidence(bag: ScoredBag, task: Task) -> NDArray[np.floating]:
    """Attention alone at first; later, attention times the patch classifier's probability."""
    attention = np.exp(bag.log_attention[:, bag.label].astype(float))
    if bag.patch_probability is None:
        return attention
    if len(task.classes) == 2 and task.has_normal:
        attention = (attention - attention.min()) / max(np.ptp(attention), 1e-30)
    return attention * bag.patch_probability[:, bag.label]
