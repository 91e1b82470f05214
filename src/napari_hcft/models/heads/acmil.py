"""Attention-challenging MIL (Zhang et al., 2024)."""

import math
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from napari_hcft.models.heads.base import HIDDEN, GatedScores, Head, HeadOutput, cross_entropy, projection
from napari_hcft.models.training_config import TrainingConfig, constant
from napari_hcft.settings import Task

_BRANCHES, _TOP, _MASKED_SHARE = 5, 10, 0.6


class Acmil(Head):
    training_config = TrainingConfig(
        learning_rate=1e-4, max_epochs=50, optimizer=partial(torch.optim.AdamW, fused=True), schedule=constant
    )

    def __init__(self, width: int, task: Task) -> None:
        super().__init__(width, task)
        self.project = projection(width, bias=False)
        self.attend = GatedScores(128, _BRANCHES)
        self.branch_classifiers = nn.ModuleList(nn.Linear(HIDDEN, self.classes) for _ in range(_BRANCHES))
        self.classify = nn.Linear(HIDDEN, self.classes)

    def forward(self, features: Tensor) -> HeadOutput:
        hidden = self.project(features)
        scores = self.attend(hidden)
        log_attentions = (_masked(scores) if self.training else scores).log_softmax(0)
        attentions = log_attentions.exp()
        pooled = zip(self.branch_classifiers, attentions.T @ hidden, strict=True)
        output = HeadOutput.attention_pooled(
            log_attentions.logsumexp(1, keepdim=True), self.classify(hidden), hidden
        )
        return replace(
            output,
            auxiliary_logits=torch.stack([classify(one) for classify, one in pooled]),
            auxiliary_attention=attentions,
        )

    def loss(self, output: HeadOutput, label: int) -> Tensor:
        """Branches are also paid to look at different patches."""
        assert output.auxiliary_logits is not None
        assert output.auxiliary_attention is not None
        directions = nn.functional.normalize(output.auxiliary_attention, dim=0)
        overlap = (directions.T @ directions).triu(1).sum() / math.comb(_BRANCHES, 2)
        return (
            cross_entropy(output.slide_logits, label)
            + cross_entropy(output.auxiliary_logits, label)
            + overlap
        )


def _masked(scores: Tensor) -> Tensor:
    """Hide some of each branch's favourite patches, so that it must find others."""
    top = scores.topk(min(_TOP, len(scores)), dim=0).indices
    hidden = torch.rand(top.shape).argsort(0)[: int(_MASKED_SHARE * len(top))].to(scores.device)
    return scores.scatter(0, top.gather(0, hidden), -1e9)
