"""The two baselines without attention."""

import math

import torch
from torch import Tensor, nn

from napari_hcft.models.heads.base import HIDDEN, Dropout, Head, HeadOutput, projection
from napari_hcft.models.training_config import TrainingConfig, constant
from napari_hcft.settings import Task


class MeanPooling(Head):
    def __init__(self, width: int, task: Task) -> None:
        super().__init__(width, task)
        self.project = projection(width)
        self.classify = nn.Sequential(Dropout(0.25), nn.Linear(HIDDEN, self.classes))

    def pool(self, patch_logits: Tensor) -> Tensor:
        return patch_logits.mean(0)

    def forward(self, features: Tensor) -> HeadOutput:
        hidden = self.project(features)
        logits = self.classify(hidden)
        return HeadOutput(self.pool(logits), torch.full_like(logits, -math.log(len(logits))), logits, hidden)


class MaxPooling(MeanPooling):
    # At ten times this, it never learns.
    training_config = TrainingConfig(learning_rate=1e-4, schedule=constant)

    def pool(self, patch_logits: Tensor) -> Tensor:
        return patch_logits.amax(0)
