"""How long rounds will take on this machine, and how much disk, before they are started."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from napari_hcft.cohort.entries import Split
from napari_hcft.progress import Reporter, silent
from napari_hcft.store.rounds import RoundKind
from napari_hcft.study_settings import Settings
from napari_hcft.workflow.features.roster import Roster
from napari_hcft.workflow.rounds.planning import PlannedRound
from napari_hcft.workflow.state import State
from napari_hcft.workflow.status import Status

_USUAL_HEAD_EPOCHS = 60
_START_SECONDS = 6
_SCORE_BYTES_PER_PATCH = 150


@dataclass(frozen=True)
class Forecast:
    seconds: float
    disk_bytes: int
    free_bytes: int


@dataclass(frozen=True)
class Survey:
    """The size of a study's job, and this machine's measured pace at it."""

    device: str
    patch_counts: dict[Split, list[int]]
    feature_bytes: int
    model_bytes: int
    encode_seconds: float
    """Per patch."""
    tune_seconds: float
    """Per patch and epoch."""
    head_seconds: float
    """Per slide and epoch."""
    tuning_epochs: int
    """The most that the method's schedule allows."""
    free_bytes: int

    def forecast(self, settings: Settings, status: Status, planned: Sequence[PlannedRound]) -> Forecast:
        """For making the planned rounds, and testing the one that turns out best."""
        bags = self.patch_counts[Split.TRAIN] + self.patch_counts[Split.VAL]
        tests = sum(self.patch_counts[Split.TEST])
        # Quick rounds cost next to nothing.
        numbers = [each.number for each in planned if each.kind != RoundKind.QUICK]
        head_epochs = len(status.rounds[-1].record.head.epochs) if status.rounds else _USUAL_HEAD_EPOCHS
        head_steps = min(head_epochs, settings.head.max_epochs or head_epochs) * _effort(
            self.patch_counts, lambda count: 1
        )
        tuning_epochs = min(
            settings.tuning.max_epochs or self.tuning_epochs, 2 * (settings.tuning.patience or 10)
        )
        # A slide gives a little more than its quota, counting every kind of patch.
        quotas = [
            partial(settings.selection.quota, iteration=n - 1 - status.quick_rounds) for n in numbers if n
        ]
        tuned = [1.2 * _effort(self.patch_counts, quota) for quota in quotas]
        encoded = len(numbers) * sum(bags) + tests * ((0 in numbers) + bool(tuned))
        seconds = encoded * self.encode_seconds + len(numbers) * head_steps * self.head_seconds
        seconds += _START_SECONDS + sum(tuned) * tuning_epochs * self.tune_seconds
        disk = encoded * (self.feature_bytes + _SCORE_BYTES_PER_PATCH) + len(numbers) * self.model_bytes
        return Forecast(
            seconds, int(disk + max(tuned, default=0) * 3 * settings.patches.size**2), self.free_bytes
        )


def _effort(patch_counts: dict[Split, list[int]], per_slide: Callable[..., int]) -> float:
    """Work in one epoch. Validation has no backward pass, so it costs about a third."""
    return sum(map(per_slide, patch_counts[Split.TRAIN])) + sum(map(per_slide, patch_counts[Split.VAL])) / 3


def survey(state: State, *, device: str = "auto", progress: Reporter = silent) -> Survey:
    """Count the patches, and time a few steps with random weights. This loads torch."""
    from napari_hcft.models.device import choose_device
    from napari_hcft.training.timing import time_stages
    from napari_hcft.training.tuning import schedule_of

    settings, chosen = state.settings, choose_device(device)
    roster = Roster(state, list(state.entries.values()), settings.patches, progress)
    roster.stop_if_depleted()
    counts = {split: [len(tiled) for tiled in roster.slides(split)] for split in Split}
    mean_bag = sum(map(len, roster.slides())) // len(roster.slides())
    return Survey(
        device=str(chosen),
        patch_counts=counts,
        tuning_epochs=schedule_of(settings).config.max_epochs,
        free_bytes=shutil.disk_usage(state.folder.path).free,
        **vars(time_stages(settings, mean_bag, chosen)),
    )
