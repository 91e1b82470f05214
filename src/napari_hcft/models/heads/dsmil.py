"""Dual-stream MIL (Li, Li and Eliceiri, 2021)."""

from functools import partial

import torch
from torch import Tensor, nn

from napari_hcft.models.heads.base import Head, HeadOutput, chunked
from napari_hcft.models.training_config import TrainingConfig, cosine
from napari_hcft.settings import Task

_QUERY = 128


class Dsmil(Head):
    training_config = TrainingConfig(
        learning_rate=1e-4,
        weight_decay=1e-3,
        max_epochs=50,
        optimizer=partial(torch.optim.Adam, betas=(0.5, 0.9), fused=True),
        schedule=partial(cosine, floor=0.05),
    )
    cdne_epochs = 40

    def __init__(self, width: int, task: Task) -> None:
        super().__init__(width, task)
        self.hidden_width = width
        self.project: nn.Module = nn.Identity()
        self.classify_patches = nn.Linear(width, self.classes)
        self.query = nn.Sequential(nn.Linear(width, _QUERY), nn.ReLU(), nn.Linear(_QUERY, _QUERY), nn.Tanh())
        self.classify = nn.Linear(self.classes * width, self.classes)

    def forward(self, features: Tensor) -> HeadOutput:
        hidden = self.project(features)
        patch_logits, queries = self.classify_patches(hidden), chunked(self.query, hidden)
        critical = queries[patch_logits.argmax(0)]
        log_attention = (queries @ critical.T / _QUERY**0.5).float().log_softmax(0)
        return HeadOutput(
            self.classify((log_attention.exp().T @ hidden).flatten()), log_attention, patch_logits, hidden
        )

    def loss(self, output: HeadOutput, label: int) -> Tensor:
        streams = torch.stack([output.slide_logits, output.patch_logits.amax(0)]).float()
        target = torch.zeros_like(streams)
        target[:, label] = 1
        return nn.functional.binary_cross_entropy_with_logits(streams, target)


class ProjectedDsmil(Dsmil):
    """With the layer that the CDNE paper adds, since DSMIL has none for CDNE to shape."""

    def __init__(self, width: int, task: Task) -> None:
        super().__init__(width, task)
        self.project = nn.Sequential(nn.Linear(width, width), nn.ReLU(inplace=True))
