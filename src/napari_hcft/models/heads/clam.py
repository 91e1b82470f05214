"""Clustering-constrained attention (Lu et al., 2021)."""

import torch
from torch import Tensor, nn

from napari_hcft.models.heads.abmil import GatedAbmil
from napari_hcft.models.heads.base import HIDDEN, GatedScores, HeadOutput, cross_entropy
from napari_hcft.models.training_config import TrainingConfig, constant
from napari_hcft.settings import Task

_EXTREMES = 8
_SLIDE_WEIGHT = 0.7


class SingleBranchClam(GatedAbmil):
    training_config = TrainingConfig(learning_rate=1e-4, schedule=constant)

    def __init__(self, width: int, task: Task) -> None:
        super().__init__(width, task)
        self.is_evidence = nn.ModuleList(nn.Linear(HIDDEN, 2) for _ in task.classes)

    def attention(self) -> nn.Module:
        return GatedScores(256, dropout=self.dropout)

    def loss(self, output: HeadOutput, label: int) -> Tensor:
        """Each class also learns to tell its most attended patches from its least."""
        slide_loss = cross_entropy(output.slide_logits, label)
        if not (count := min(_EXTREMES, len(output.hidden) // 2)):
            return slide_loss

        def judged(subject: int, *, largest: bool) -> Tensor:
            patches = output.log_attention[:, subject].topk(count, largest=largest).indices
            return self.is_evidence[subject](self.drop(output.hidden[patches]))

        losses = [
            (cross_entropy(judged(label, largest=True), 1) + cross_entropy(judged(label, largest=False), 0))
            / 2
        ]
        if self.task.kind == "subtypes":
            losses += [
                cross_entropy(judged(other, largest=True), 0)
                for other in range(self.classes)
                if other != label
            ]
        return _SLIDE_WEIGHT * slide_loss + (1 - _SLIDE_WEIGHT) * torch.stack(losses).mean()


class MultiBranchClam(SingleBranchClam):
    """Each class attends for itself, and has its own row of the classifier."""

    def attention(self) -> nn.Module:
        return GatedScores(256, self.classes, self.dropout)
