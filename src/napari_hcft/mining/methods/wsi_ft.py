"""WSI-FT (Li et al., 2023): each slide is stood for by the patches that a learnt gate lets through."""

from collections.abc import Sequence

from pydantic import Field

from napari_hcft.mining.methods.base import MethodSettings
from napari_hcft.mining.selection import ScoredBag, Selection, confident_pool, unclustered
from napari_hcft.settings import Task


class Settings(MethodSettings):
    wsi_ft_count: int = Field(512, ge=1, le=10_000)
    """How many of each slide's patches WSI-FT trains on."""

    def quota(self, patch_count: int, iteration: int) -> int:
        return min(self.wsi_ft_count, patch_count)


def select(
    training: Sequence[ScoredBag],
    validation: Sequence[ScoredBag],
    task: Task,
    settings: Settings,
    *,
    iteration: int,
    seed: int,
) -> tuple[Selection, Selection]:
    def through_gate(bags: Sequence[ScoredBag]) -> Selection:
        ranked = []
        for bag in bags:
            assert bag.gate is not None
            ranked.append(bag.ranked_by(bag.gate, settings.quota(len(bag), iteration)))
        return unclustered(confident_pool(ranked), task)

    return through_gate(training), through_gate(validation)
