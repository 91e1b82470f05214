"""Fitting any head to slide labels, one slide at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from napari_hcft.metrics.classification import mean_auc
from napari_hcft.metrics.scores import Floats
from napari_hcft.models.auxiliary import AuxiliaryLoss, Cdne
from napari_hcft.models.device import Device
from napari_hcft.models.heads.base import Head, cross_entropy
from napari_hcft.models.heads.bottleneck import Bottleneck
from napari_hcft.models.training_config import TrainingConfig, one_cycle
from napari_hcft.progress import Epoch, Stage
from napari_hcft.settings import HeadSettings, Task
from napari_hcft.training.loop import ScheduledOptimizer, TrainingContext, TrainingPlan, train
from napari_hcft.training.precision import training_device

# Below this many patches, bfloat16 costs more in conversions than it saves.
_LARGE_BAG = 512
_CDNE_STATISTICS = TrainingConfig(
    learning_rate=3e-4, weight_decay=0, schedule=partial(one_cycle, warm_up=0.05)
)


@dataclass(frozen=True)
class LabelledBag:
    label: int
    read_features: Callable[[], Floats]


@dataclass(frozen=True)
class Fit:
    epochs: list[Epoch]
    diagnostics: dict[str, np.ndarray]
    """With CDNE, `spread` (epoch, slide, branch) and `centres` (first and best epoch, slide, branch, 128)."""


class _BagCache:
    """Keeps bags on a GPU while it has room, since copying one there takes longer than a step on it."""

    def __init__(self, device: Device) -> None:
        self._device, self._room = device, device.spare_bytes
        self._kept: dict[LabelledBag, Tensor] = {}

    def features(self, bag: LabelledBag) -> Tensor:
        if (features := self._kept.get(bag)) is None:
            features = self._device.upload(bag.read_features())
            if features.nbytes <= self._room:
                self._kept[bag], self._room = features, self._room - features.nbytes
        return features


class _CdneDiagnostics(nn.Module):
    """What CDNE does to the validation slides, kept in buffers so that checkpoints hold it too."""

    spread: Tensor
    centres: Tensor

    def __init__(self, branches: Sequence[Cdne], epochs: int, slides: int) -> None:
        super().__init__()
        self._branches = tuple(branches)
        width = max((branch.embed.out_features for branch in branches), default=0)
        self.register_buffer("spread", torch.full((epochs, slides, len(branches)), torch.nan))
        self.register_buffer("centres", torch.zeros(2, slides, len(branches), width))

    def record(self, epoch: int, slide: int, hidden: Tensor) -> None:
        for index, branch in enumerate(self._branches):
            hidden = hidden.float()
            self.spread[epoch, slide, index] = branch.spread(hidden, branch.centre).mean()
            self.centres[min(epoch, 1) :, slide, index] = branch.embed(hidden.mean(0))


def fit_head(
    head: Head,
    training: Sequence[LabelledBag],
    validation: Sequence[LabelledBag],
    settings: HeadSettings,
    context: TrainingContext,
) -> Fit:
    device, config = context.device, _training_config(head, settings)
    with device.seeded(*context.seed, 0, 1):
        auxiliary = AuxiliaryLoss(head.hidden_width, head.task, settings)
    diagnostics = _CdneDiagnostics(auxiliary.cdne, config.max_epochs, len(validation))
    model = nn.ModuleList([head, auxiliary, diagnostics]).to(device.torch_device)
    cache = _BagCache(device)
    if head.supports_bfloat16:
        device = training_device(
            device, type(head).__name__, head, lambda: _logits(head, cache.features(training[0])[:_LARGE_BAG])
        )
    validation_logits: list[Tensor] = []

    def precision(features: Tensor) -> torch.autocast:
        return device.mixed_precision(head.supports_bfloat16 and len(features) >= _LARGE_BAG)

    def losses() -> Iterator[Tensor]:
        for index in torch.randperm(len(training)).tolist():
            features, label = cache.features(training[index]), training[index].label
            if len(features) > settings.max_patches:
                features = features[torch.randperm(len(features))[: settings.max_patches].sort().values]
            with precision(features):
                output = head(features)
                loss = head.loss(output, label)
            yield loss + auxiliary(output.hidden, label)

    def validation_loss(epoch: int) -> float:
        """Of the prediction alone, so that it means the same for every head and auxiliary loss."""
        validation_logits.clear()
        for index, bag in enumerate(validation):
            with precision(features := cache.features(bag)):
                output = head(features)
            diagnostics.record(epoch, index, output.hidden)
            validation_logits.append(output.slide_logits)
        losses = map(cross_entropy, validation_logits, [bag.label for bag in validation])
        return torch.stack(list(losses)).mean().item()

    def validation_auc() -> float:
        probabilities = torch.stack(validation_logits).cpu().double().softmax(1).nan_to_num().numpy()
        return (
            mean_auc(np.array([bag.label for bag in validation]), probabilities, range(head.classes)) or 0.0
        )

    statistics = [parameter for cdne in auxiliary.cdne for parameter in cdne.parameters(recurse=False)]
    weights = [parameter for parameter in model.parameters() if all(parameter is not s for s in statistics)]
    optimizers = [ScheduledOptimizer(weights, config, head.clipped_together())]
    if statistics:
        optimizers.append(ScheduledOptimizer(statistics, _CDNE_STATISTICS))
    plan = TrainingPlan(Stage.HEAD, model, config, optimizers, len(training), losses, validation_loss)
    if settings.auxiliary != "none":
        plan = replace(plan, validation_auc=validation_auc)
    epochs = train(plan, context)
    if not statistics:
        return Fit(epochs, {})
    return Fit(epochs, {name: values.cpu().numpy() for name, values in diagnostics.named_buffers()})


def _training_config(head: Head, settings: HeadSettings) -> TrainingConfig:
    config = head.training_config.overridden_by(settings)
    if settings.auxiliary == "none":
        return config
    # CDNE never stops early: the slide loss stands still until the negatives' centre has been learnt.
    epochs = settings.max_epochs or head.cdne_epochs
    return replace(config, max_epochs=epochs, patience=epochs)


def _logits(head: Head, features: Tensor) -> Tensor:
    """All that a head says of a bag. The patches' logits are sorted, since some heads reorder them."""
    output = head(features)
    return torch.cat([output.slide_logits.float(), output.patch_logits.float().flatten().sort().values])


def fit_gate(
    width: int,
    task: Task,
    training: Sequence[LabelledBag],
    validation: Sequence[LabelledBag],
    settings: HeadSettings,
    context: TrainingContext,
) -> Callable[[Floats], Floats]:
    """WSI-FT's first step. Returns a function from a slide's features to how much each patch matters."""
    with context.device.seeded(*context.seed):
        head = Bottleneck(width, task)
    fit_head(
        head,
        training,
        validation,
        HeadSettings(max_epochs=settings.max_epochs, max_patches=settings.max_patches),
        context,
    )

    @torch.inference_mode()
    def gate_probabilities(features: Floats) -> Floats:
        return head.gate_probabilities(context.device.upload(features)).cpu().numpy()

    return gate_probabilities
