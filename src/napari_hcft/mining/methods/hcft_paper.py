"""HC-FT as Wang et al. published it: the head ranks the patches, and two clusterings judge them."""

from collections.abc import Sequence

from pydantic import Field

from napari_hcft.mining.confidence import confident_count
from napari_hcft.mining.methods.base import MethodSettings
from napari_hcft.mining.selection import Bag, ScoredBag, Selection, select_held_out, select_patches
from napari_hcft.settings import ClusterSettings, Task


class Settings(ClusterSettings, MethodSettings):
    base_count: int = Field(10, ge=1, le=10_000)
    """How many patches of a slide take its label, per round and tenfold of patches (K_0)."""

    def quota(self, patch_count: int, iteration: int) -> int:
        return confident_count(patch_count, iteration, self.base_count)


def select(
    training: Sequence[ScoredBag],
    validation: Sequence[ScoredBag],
    task: Task,
    settings: Settings,
    *,
    iteration: int,
    seed: int,
) -> tuple[Selection, Selection]:
    def ranked(bags: Sequence[ScoredBag]) -> list[Bag]:
        return [bag.ranked_by(bag.confidence, settings.quota(len(bag), iteration)) for bag in bags]

    trained = select_patches(ranked(training), task, settings, seed)
    return trained, select_held_out(ranked(validation), trained, task, settings)
