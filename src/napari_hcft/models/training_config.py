"""How a network's authors train it: optimiser, rates and schedule, as data for the one training loop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch
from pydantic import BaseModel

Schedule = Callable[[float, Sequence[float]], float]
"""From the share of the epochs that is done, and the validation losses so far, to a factor on the rate."""

_STALLED_EPOCHS = 7
_LOOKAHEAD_STEPS = 6


def constant(done: float, losses: Sequence[float]) -> float:
    return 1


def tenth_once_stalled(done: float, losses: Sequence[float]) -> float:
    return 1 if _first_stall(losses) is None else 0.1


def _first_stall(losses: Sequence[float]) -> int | None:
    """The first epoch that ends a long run of them without a lower loss."""
    lowest_at = 0
    for epoch, loss in enumerate(losses):
        if loss < losses[lowest_at]:
            lowest_at = epoch
        elif epoch - lowest_at >= _STALLED_EPOCHS:
            return epoch
    return None


def cosine(done: float, losses: Sequence[float], *, floor: float = 0) -> float:
    return floor + (1 - floor) * (1 + math.cos(math.pi * done)) / 2


def stepped(done: float, losses: Sequence[float], *, at: Sequence[float], factor: float) -> float:
    return factor ** sum(done >= milestone for milestone in at)


def one_cycle(done: float, losses: Sequence[float], *, warm_up: float) -> float:
    if done < warm_up:
        return cosine(1 - done / warm_up, losses, floor=0.04)
    return cosine((done - warm_up) / (1 - warm_up), losses)


def lookahead_radam(parameters: Any, **options: Any) -> torch.optim.Optimizer:
    """RAdam, pulled halfway back every few steps to a slow copy, which its state holds for checkpoints."""

    @torch.no_grad()
    def pull_back(optimizer: torch.optim.Optimizer, *_: object) -> None:
        for parameter, state in optimizer.state.items():
            if "slow" not in state:
                state["slow"] = parameter.clone()
            elif state["step"] % _LOOKAHEAD_STEPS == 0:
                parameter.copy_(state["slow"].lerp_(parameter, 0.5))

    optimizer = torch.optim.RAdam(parameters, decoupled_weight_decay=True, foreach=True, **options)
    optimizer.register_step_post_hook(pull_back)
    return optimizer


@dataclass(frozen=True)
class TrainingConfig:
    """The defaults are the HC-FT paper's, for its head."""

    learning_rate: float = 1e-3
    weight_decay: float = 1e-5
    max_epochs: int = 200
    patience: int = 20
    resets_patience: bool = True
    """Whether patience starts anew when a stall lowers the rate."""
    optimizer: Callable[..., torch.optim.Optimizer] = partial(torch.optim.Adam, fused=True)  # noqa: RUF009
    schedule: Schedule = tenth_once_stalled
    slides_per_step: int = 1
    batch_size: int = 1
    """In patches, for an encoder."""
    max_gradient_norm: float | None = None
    averaged: bool = False
    """Whether an epoch ends with the mean of the weights after each of its steps."""
    keeps_last: bool = False
    """Whether the last epoch counts as the best, as in a schedule that cools down."""

    def overridden_by(self, settings: BaseModel) -> Self:
        """With the values that the user has set in place of the authors'."""
        changes = {name: value for name, value in settings if value is not None and hasattr(self, name)}
        if "patience" in changes:  # The setting promises a stop after just so many epochs.
            changes["resets_patience"] = False
        return replace(self, **changes)

    def epoch_limit(self, best_epoch: int, validation_losses: Sequence[float]) -> int:
        """How many epochs there will be in all, unless a better one comes."""
        waiting_since = best_epoch
        if self.resets_patience and self.schedule is tenth_once_stalled:
            waiting_since = max(best_epoch, _first_stall(validation_losses) or 0)
        return min(self.max_epochs, waiting_since + 1 + self.patience)
