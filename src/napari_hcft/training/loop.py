"""The one training loop: early stopping, checkpoints and progress, for heads and encoders alike."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from napari_hcft.errors import HcftError
from napari_hcft.models.device import Device, is_out_of_memory
from napari_hcft.models.tensor_files import save_torch
from napari_hcft.models.training_config import TrainingConfig
from napari_hcft.progress import Epoch, Progress, Reporter, Stage

CHECKPOINT_SECONDS = 30.0
_STEPS_BETWEEN_FLUSHES = 100


@dataclass(frozen=True)
class TrainingContext:
    """Where a training runs, and whom it tells."""

    device: Device
    seed: tuple[int, ...]
    checkpoint: Path
    """Resumed from if it exists. The caller removes it once the result is saved."""
    report: Reporter


class ScheduledOptimizer:
    """An optimiser that follows a config's schedule."""

    def __init__(
        self, parameters: Iterable[nn.Parameter], config: TrainingConfig, parts: Iterable[nn.Module] = ()
    ) -> None:
        """If the config clips gradients, it clips those of each of `parts` apart."""
        trainable = [parameter for parameter in parameters if parameter.requires_grad]
        self.optimizer = config.optimizer(
            trainable, lr=config.learning_rate, weight_decay=config.weight_decay
        )
        self._config = config
        self._parts = list(parts)

    def step(self, done: float, validation_losses: Sequence[float]) -> None:
        config = self._config
        self.optimizer.param_groups[0]["lr"] = config.learning_rate * config.schedule(done, validation_losses)
        if config.max_gradient_norm:
            for part in self._parts:
                nn.utils.clip_grad_norm_(part.parameters(), config.max_gradient_norm)
        self.optimizer.step()
        self.optimizer.zero_grad()


@dataclass(frozen=True)
class TrainingPlan:
    """What to train, and on what."""

    stage: Stage
    model: nn.Module
    config: TrainingConfig
    optimizers: Sequence[ScheduledOptimizer]
    count: int
    losses: Callable[[], Iterator[Tensor]]
    """One epoch's `count` losses, drawing on torch's random state. A detached one has set the gradients."""
    validation_loss: Callable[[int], float]
    """Given the epoch's number."""
    validation_auc: Callable[[], float] | None = None
    """Of the epoch just validated. If given, it chooses the best epoch, and the loss only breaks ties."""


def train(plan: TrainingPlan, context: TrainingContext) -> list[Epoch]:
    """Train until validation stops improving, and leave the model with its best epoch's weights."""
    model, config = plan.model, plan.config
    frozen = {name for name, parameter in model.named_parameters() if not parameter.requires_grad}

    def weights() -> dict[str, Tensor]:
        return {name: tensor.clone() for name, tensor in model.state_dict().items() if name not in frozen}

    def best_epoch() -> int:
        if config.keeps_last or not epochs:
            return max(0, len(epochs) - 1)
        return max(range(len(epochs)), key=lambda index: (aucs[index], -epochs[index].validation_loss))

    def epoch_limit() -> int:
        return config.epoch_limit(best_epoch(), [epoch.validation_loss for epoch in epochs])

    epochs: list[Epoch] = []
    aucs: list[float] = []
    best: dict[str, Tensor] = {}
    if context.checkpoint.exists():
        saved = torch.load(context.checkpoint, map_location="cpu", weights_only=True)
        model.load_state_dict(saved["model"], strict=False)
        for scheduled, state in zip(plan.optimizers, saved["optimizers"], strict=True):
            scheduled.optimizer.load_state_dict(state)
        epochs, best = [Epoch(*losses) for losses in saved["epochs"]], saved["best"]
        aucs = saved.get("aucs", [0.0] * len(epochs))
    saved_at = time.monotonic()
    while len(epochs) < (end := epoch_limit()):
        try:
            with context.device.seeded(*context.seed, len(epochs)):
                training_loss, average = _run_epoch(plan, context, tuple(epochs), end)
                with _swapped(average), torch.no_grad():
                    model.eval()
                    epochs.append(Epoch(training_loss, plan.validation_loss(len(epochs))))
                    aucs.append(plan.validation_auc() if plan.validation_auc else 0.0)
                    if best_epoch() == len(epochs) - 1:
                        best = weights()
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            # A smaller batch would be another training, so that choice is the user's.
            size = "head.max_patches" if plan.stage == Stage.HEAD else "tuning.batch_size (or wsi_ft_count)"
            raise HcftError(f"{plan.stage} ran out of GPU memory. Lower {size}, and run again.") from None
        if not math.isfinite(sum(astuple(epochs[-1]))):
            raise HcftError(f"{plan.stage} diverged. Lower its learning rate in study.toml.")
        if time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
            optimizers = [scheduled.optimizer.state_dict() for scheduled in plan.optimizers]
            state = {"model": weights(), "best": best, "optimizers": optimizers, "aucs": aucs}
            save_torch(context.checkpoint, state | {"epochs": [astuple(epoch) for epoch in epochs]})
            saved_at = time.monotonic()
    model.load_state_dict(best, strict=False)
    context.report(Progress(plan.stage, len(epochs), len(epochs), epochs=tuple(epochs)))
    return epochs


def _run_epoch(
    plan: TrainingPlan, context: TrainingContext, earlier: tuple[Epoch, ...], end: int
) -> tuple[float, dict[Tensor, Tensor]]:
    """Returns the training loss and, if the config averages, each parameter's mean."""
    plan.model.train()
    config, history, losses = plan.config, [epoch.validation_loss for epoch in earlier], []
    average: dict[Tensor, Tensor] = {
        p: p.detach().clone() for p in plan.model.parameters() if config.averaged
    }
    for index, loss in enumerate(plan.losses()):
        position = len(earlier) + index / plan.count
        if loss.requires_grad:
            (loss / config.slides_per_step).backward()
        losses.append(loss.detach())
        for scheduled in plan.optimizers:
            if len(losses) % config.slides_per_step == 0 or len(losses) == plan.count:
                scheduled.step(position / config.max_epochs, history)
            if loss.is_cpu and index % _STEPS_BETWEEN_FLUSHES == 0:
                _flush_denormals(scheduled.optimizer)
        for parameter, mean in average.items():
            mean.lerp_(parameter.detach(), 1 / len(losses))
        context.report(Progress(plan.stage, position, end, epochs=earlier))
    return torch.stack(losses).mean().item(), average


@contextmanager
def _swapped(values: dict[Tensor, Tensor]) -> Iterator[None]:
    """Within the block, these parameters have these values."""
    own = {parameter: parameter.data for parameter in values}
    for parameter, value in values.items():
        parameter.data = value
    yield
    for parameter, value in own.items():
        parameter.data = value


@torch.no_grad()
def _flush_denormals(optimizer: torch.optim.Optimizer) -> None:
    """Weight decay drives dead units' weights towards denormal numbers, on which CPUs crawl."""
    for parameter, state in optimizer.state.items():
        for tensor in (parameter, state["exp_avg"]):
            tensor.copy_(nn.functional.hardshrink(tensor, 1e-18))
