"""Fine-tuning an encoder: on labelled patches (HC-FT and BCL), or on small bags of them (WSI-FT)."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from napari_hcft.mining.methods import bcl, hcft, hcft_paper, wsi_ft
from napari_hcft.mining.methods.base import MethodSettings
from napari_hcft.models.classifier import Classifier
from napari_hcft.models.encoder import Encoder
from napari_hcft.models.heads.bottleneck import BareClam
from napari_hcft.models.training_config import TrainingConfig, constant, one_cycle, stepped
from napari_hcft.progress import Epoch, Stage
from napari_hcft.settings import Task
from napari_hcft.study_settings import Settings
from napari_hcft.training.augment import GENTLE, STAINS, STRONG, Augmentation
from napari_hcft.training.cuda_graph import GraphedLoss
from napari_hcft.training.loop import ScheduledOptimizer, TrainingContext, TrainingPlan, train
from napari_hcft.training.precision import training_device

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Schedule:
    """How a method fine-tunes."""

    config: TrainingConfig
    augmentation: Augmentation
    last_stages: int = 0
    """Of a convolutional network. 0 tunes them all."""
    keeps_statistics: bool = False
    """Whether batch norm keeps its statistics. New ones would undo a patch classifier that is fitted."""
    min_steps: int = 0
    """A small set of patches gets more epochs, to reach this many steps, unless the user has set them."""
    by_lesion: bool = False
    """Whether it learns each lesion against all else, equally often, and not each label as it comes."""


_PUBLISHED = TrainingConfig(
    learning_rate=5e-5, weight_decay=5e-4, patience=10, batch_size=64, schedule=constant
)
SCHEDULES: dict[type[MethodSettings], Schedule] = {
    hcft.Settings: Schedule(
        TrainingConfig(
            learning_rate=1.5e-4,
            weight_decay=1e-4,
            max_epochs=3,
            batch_size=32,
            optimizer=partial(torch.optim.AdamW, fused=True),
            schedule=partial(one_cycle, warm_up=0.2),
            keeps_last=True,
        ),
        STAINS,
        last_stages=2,
        keeps_statistics=True,
        min_steps=200,
        by_lesion=True,
    ),
    hcft_paper.Settings: Schedule(_PUBLISHED, STRONG),
    bcl.Settings: Schedule(replace(_PUBLISHED, batch_size=128), STRONG),
    wsi_ft.Settings: Schedule(
        TrainingConfig(
            learning_rate=1e-5,
            weight_decay=1e-3,
            max_epochs=30,
            patience=30,
            optimizer=partial(torch.optim.AdamW, fused=True),
            schedule=partial(stepped, at=(15 / 30, 25 / 30), factor=0.1),
        ),
        GENTLE,
        last_stages=1,
    ),
}
_LABEL_SMOOTHING = 0.05
_MAX_EXTENDED_EPOCHS = 15
_WATCHED_BATCHES = 10
_CHECKED_PATCHES = 2
_WSI_FT_HEAD_RATE = 1e-4


@dataclass(frozen=True)
class LabelledPatches:
    pixels: NDArray[np.uint8]
    """N x H x W x 3, usually mapped from disk."""
    rows: Rows
    """Which of the pixels belong to this set."""
    labels: NDArray[np.int64]
    slides: NDArray[np.intp]
    """A number for each patch's slide."""

    def __len__(self) -> int:
        return len(self.labels)

    def pixels_of(self, batch: Rows) -> NDArray[np.uint8]:
        return self.pixels[self.rows[batch]]


def schedule_of(settings: Settings) -> Schedule:
    """The method's own, with the values that the user has set in its place."""
    schedule, tuning = SCHEDULES[type(settings.selection)], settings.tuning
    last_stages = schedule.last_stages if tuning.last_stages is None else tuning.last_stages
    return replace(schedule, config=schedule.config.overridden_by(tuning), last_stages=last_stages)


def tune_encoder(
    classifier: Classifier,
    training: LabelledPatches,
    validation: LabelledPatches,
    settings: Settings,
    context: TrainingContext,
) -> list[Epoch]:
    encoder, schedule = classifier.encoder, schedule_of(settings)
    config = schedule.config
    if settings.tuning.max_epochs is None:
        needed = min(math.ceil(schedule.min_steps * config.batch_size / len(training)), _MAX_EXTENDED_EPOCHS)
        config = replace(config, max_epochs=max(config.max_epochs, needed))
        schedule = replace(schedule, config=config)
    if encoder.is_transformer:
        encoder.train_only_last(settings.tuning.last_blocks)
    elif schedule.last_stages:
        encoder.train_only_last(schedule.last_stages, stages=True)
    context = _with_checked_precision(context, encoder, training)
    if classifier.patch_classifier is not None:
        objective = _on_patches(encoder, classifier.patch_classifier, settings.task, schedule, context)
    else:
        objective = _on_bags(classifier, schedule, context)

    def losses() -> Iterator[Tensor]:
        return (objective.loss(training, batch) for batch in objective.batches(training, True))

    def validation_loss(epoch: int) -> float:
        batches = objective.batches(validation, False)
        if config.keeps_last:  # The loss decides nothing, and a sample is enough for its curve.
            batches = batches[:: math.ceil(len(batches) / _WATCHED_BATCHES)]
        return float(np.mean([objective.loss(validation, batch).item() for batch in batches]))

    count = len(objective.batches(training, False))
    return train(
        TrainingPlan(
            Stage.TUNE, objective.model, config, objective.optimizers, count, losses, validation_loss
        ),
        context,
    )


@dataclass(frozen=True)
class _Objective:
    model: nn.Module
    optimizers: list[ScheduledOptimizer]
    batches: Callable[[LabelledPatches, bool], list[Rows]]
    """Given whether to shuffle."""
    loss: Callable[[LabelledPatches, Rows], Tensor]


def _with_checked_precision(
    context: TrainingContext, encoder: Encoder, patches: LabelledPatches
) -> TrainingContext:
    """Move the encoder to the device, and go on in float32 if it fails there in mixed precision."""
    device, rows = context.device, np.arange(min(_CHECKED_PATCHES, len(patches)))
    encoder.to(device.torch_device, memory_format=device.memory_format)  # type: ignore[call-overload]

    def forward() -> Tensor:
        images = encoder.images(device.upload(patches.pixels_of(rows)))
        return encoder(images.contiguous(memory_format=device.memory_format))

    return replace(context, device=training_device(device, encoder.spec.architecture, encoder, forward))


def _encoded(
    encoder: Encoder, pixels: Tensor, augment: Augmentation | None, context: TrainingContext
) -> Tensor:
    images = encoder.images(pixels)
    if augment:
        images = augment(images)
    with context.device.mixed_precision():
        return encoder(images.contiguous(memory_format=context.device.memory_format)).float()


def _placed(encoder: Encoder, top: nn.Module, context: TrainingContext) -> nn.Module:
    return nn.ModuleList([encoder, top.to(context.device.torch_device)])


def _on_patches(
    encoder: Encoder,
    patch_classifier: nn.Module,
    task: Task,
    schedule: Schedule,
    context: TrainingContext,
) -> _Objective:
    model = _placed(encoder, patch_classifier, context)
    config, augment = schedule.config, schedule.augmentation
    upload = context.device.upload
    right_labels = upload(_right_labels(task))

    def batches(patches: LabelledPatches, shuffle: bool) -> list[Rows]:
        order = np.arange(len(patches))
        if shuffle and schedule.by_lesion:
            order = _balanced(np.where(np.isin(patches.labels, task.lesions), patches.labels, -1))
        if shuffle:
            order = order[torch.randperm(len(order)).numpy()]
        # Near-equal batches: a last one of a single patch would upset batch norm.
        return np.array_split(order, math.ceil(len(patches) / config.batch_size))

    def batch_loss(pixels: Tensor, labels: Tensor) -> Tensor:
        features = _encoded(encoder, pixels, augment if model.training else None, context)
        logits = patch_classifier(features)
        if schedule.by_lesion:
            return _smoothed_loss(logits, right_labels[labels])
        return nn.functional.cross_entropy(logits, labels)

    # Not every network can be recorded, and the large ones would gain nothing.
    step = (
        GraphedLoss(model, batch_loss, context.device)
        if encoder.spec.is_plain_resnet and context.device.has_cudnn
        else batch_loss
    )

    def loss(patches: LabelledPatches, batch: Rows) -> Tensor:
        if schedule.keeps_statistics:
            encoder.eval()
        pixels, labels = upload(patches.pixels_of(batch)), upload(patches.labels[batch])
        return (step if model.training else batch_loss)(pixels, labels)

    return _Objective(model, [ScheduledOptimizer(model.parameters(), config)], batches, loss)


def _right_labels(task: Task) -> NDArray[np.bool_]:
    """For each patch label, the answers that count as right.

    All that is known of a hard negative is that it is not the lesion that it resembles, nor a graver one.
    """
    right = np.eye(len(task.patch_labels), dtype=bool)
    for lesion in task.lesions:
        excluded = range(lesion, len(task.classes)) if task.kind == "ordered" else [lesion]
        right[task.hard_negative(lesion)] = ~np.isin(np.arange(len(right)), excluded)
    return right


def _smoothed_loss(logits: Tensor, right: Tensor) -> Tensor:
    """The cross-entropy of giving any right answer, for labels of which a few are wrong."""
    log_probability = logits.log_softmax(1)
    log_right = log_probability.masked_fill(~right, -torch.inf).logsumexp(1)
    log_wrong = log_probability.masked_fill(right, -torch.inf).logsumexp(1)
    return -torch.lerp(log_right, log_wrong, _LABEL_SMOOTHING).mean()


def _balanced(labels: NDArray[np.int64]) -> Rows:
    """As many rows as there are, each label equally often. A row repeats only when its label runs out."""
    kinds = np.unique(labels)
    shares = np.array_split(np.arange(len(labels)), len(kinds))
    groups = [np.flatnonzero(labels == kind) for kind in kinds]
    return np.concatenate(
        [
            np.resize(rows[torch.randperm(len(rows)).numpy()], len(share))
            for rows, share in zip(groups, shares, strict=True)
        ]
    )


def _on_bags(classifier: Classifier, schedule: Schedule, context: TrainingContext) -> _Objective:
    """A fresh head and the encoder's last stage learn the slide's label together."""
    encoder, config = classifier.encoder, schedule.config
    with context.device.seeded(*context.seed):
        head = BareClam(encoder.width, classifier.spec.task)
    model = _placed(encoder, head, context)

    def batches(patches: LabelledPatches, shuffle: bool) -> list[Rows]:
        bags = [np.flatnonzero(patches.slides == slide) for slide in np.unique(patches.slides)]
        return [bags[index] for index in torch.randperm(len(bags)).tolist()] if shuffle else bags

    def loss(patches: LabelledPatches, bag: Rows) -> Tensor:
        encoder.eval()  # One slide's patches must not set batch norm's statistics.
        pixels = context.device.upload(patches.pixels_of(bag))
        features = _encoded(encoder, pixels, schedule.augmentation if model.training else None, context)
        return head.loss(head(features), int(patches.labels[bag[0]]))

    head_config = replace(config, learning_rate=_WSI_FT_HEAD_RATE)
    return _Objective(
        model,
        [
            ScheduledOptimizer(encoder.parameters(), config),
            ScheduledOptimizer(head.parameters(), head_config),
        ],
        batches,
        loss,
    )
