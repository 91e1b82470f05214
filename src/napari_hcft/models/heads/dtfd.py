"""Double-tier feature distillation (Zhang et al., 2022)."""

from collections.abc import Iterable
from functools import partial

import torch
from torch import Tensor, nn

from napari_hcft.models.heads.base import HIDDEN, GatedScores, Head, HeadOutput, cross_entropy, projection
from napari_hcft.models.training_config import TrainingConfig, stepped
from napari_hcft.settings import Task

_PSEUDO_BAGS = 4


class Dtfd(Head):
    """Each pseudo-bag passes on its attention-weighted sum (AFS)."""

    training_config = TrainingConfig(
        learning_rate=1e-4,
        weight_decay=1e-4,
        schedule=partial(stepped, at=(0.5,), factor=0.2),
        max_gradient_norm=5,
    )
    cdne_epochs = 200

    def __init__(self, width: int, task: Task) -> None:
        super().__init__(width, task)
        self.project = projection(width, bias=False)
        self.attend, self.classify = GatedScores(128), nn.Linear(HIDDEN, self.classes)
        self.second_tier = nn.ModuleDict(
            {"attend": GatedScores(128), "classify": nn.Linear(HIDDEN, self.classes)}
        )

    def distil(self, hidden: Tensor, attention: Tensor) -> Tensor:
        return attention.T @ hidden

    def forward(self, features: Tensor) -> HeadOutput:
        hidden = self.project(features)
        scores, patch_logits = self.attend(hidden), self.classify(hidden)
        order = torch.randperm(
            len(hidden), generator=None if self.training else torch.Generator().manual_seed(0)
        )
        pseudo_bags = order.to(hidden.device).tensor_split(min(_PSEUDO_BAGS, len(hidden)))
        attentions = [scores[rows].softmax(0) for rows in pseudo_bags]
        first_tier = torch.cat(
            [a.T @ patch_logits[rows] for a, rows in zip(attentions, pseudo_bags, strict=True)]
        )
        with torch.no_grad():  # The second tier's loss trains the second tier alone.
            distilled = torch.cat(
                [self.distil(hidden[rows], a) for a, rows in zip(attentions, pseudo_bags, strict=True)]
            )
        second = HeadOutput.attention_pooled(
            self.second_tier["attend"](distilled), self.second_tier["classify"](distilled), distilled
        )
        return HeadOutput(
            second.slide_logits,
            scores.log_softmax(0).expand_as(patch_logits),
            patch_logits,
            hidden,
            first_tier,
        )

    def loss(self, output: HeadOutput, label: int) -> Tensor:
        assert output.auxiliary_logits is not None
        return cross_entropy(output.auxiliary_logits, label) + cross_entropy(output.slide_logits, label)

    def clipped_together(self) -> Iterable[nn.Module]:
        return self.children()


class MaxDtfd(Dtfd):
    """Each pseudo-bag passes on its most suspicious patch (MaxS)."""

    def suspicion(self, hidden: Tensor, attention: Tensor) -> Tensor:
        return (attention * (hidden @ self.classify.weight.T)).softmax(1)[:, -1]

    def distil(self, hidden: Tensor, attention: Tensor) -> Tensor:
        return hidden[self.suspicion(hidden, attention).argmax(0, keepdim=True)]


class MaxMinDtfd(MaxDtfd):
    """Each pseudo-bag passes on its most and its least suspicious patch (MaxMinS)."""

    def distil(self, hidden: Tensor, attention: Tensor) -> Tensor:
        suspicion = self.suspicion(hidden, attention)
        return hidden[torch.stack([suspicion.argmax(), suspicion.argmin()])]
