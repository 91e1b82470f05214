"""The two heads that WSI-FT (Li et al., 2023) trains on its way to a tuned encoder."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.distributions import RelaxedBernoulli

from napari_hcft.models.heads.abmil import GatedAbmil
from napari_hcft.models.heads.base import HIDDEN, GatedScores, HeadOutput, cross_entropy
from napari_hcft.models.training_config import TrainingConfig, constant
from napari_hcft.settings import Task

_DRAWS, _TEMPERATURE, _OPEN_SHARE, _EVALUATED = 10, 0.1, 0.1, 1024


class BareClam(GatedAbmil):
    """CLAM-SB without dropout or its patch loss."""

    dropout = 0

    def attention(self) -> nn.Module:
        return GatedScores(256)


class Bottleneck(BareClam):
    """A gate that must shut out most patches learns which ones matter."""

    training_config = TrainingConfig(learning_rate=1e-4, weight_decay=1e-2, schedule=constant)

    def __init__(self, width: int, task: Task) -> None:
        super().__init__(width, task)
        self.gate = nn.Linear(HIDDEN, 1)

    def gate_probabilities(self, features: Tensor) -> Tensor:
        return self.gate(self.project(features)).sigmoid()[:, 0]

    def forward(self, features: Tensor) -> HeadOutput:
        hidden = self.project(features)
        gate = self.gate(hidden)
        if self.training:
            temperature = gate.new_tensor(_TEMPERATURE)
            draws = RelaxedBernoulli(temperature, logits=nn.functional.logsigmoid(gate)).sample(
                torch.Size([_DRAWS])
            )
            kept = hidden * (draws.mean(0) + gate.sigmoid()) / 1.1
        else:
            kept = hidden[gate[:, 0].topk(min(_EVALUATED, len(hidden))).indices]
        return replace(
            HeadOutput.attention_pooled(self.attend(kept), self.classify(kept), hidden),
            auxiliary_attention=gate.sigmoid(),
        )

    def loss(self, output: HeadOutput, label: int) -> Tensor:
        assert output.auxiliary_attention is not None
        return (
            0.7 * cross_entropy(output.slide_logits, label)
            + 0.1 * (output.auxiliary_attention.mean() - _OPEN_SHARE) ** 2
        )
