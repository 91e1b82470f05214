"""Losses that use a free annotation: no patch of a slide shows a class that the slide cannot hold.

Each has a branch per lesion class. They shape a head's first projection, and are dropped after training.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from napari_hcft.settings import HeadSettings, Task

_EMBEDDING = 128
_THRESHOLD_FACTOR = 1.5
_PSEUDO_POSITIVE_SHARE = 0.1


class Branch(nn.Module):
    def negative(self, hidden: Tensor) -> Tensor:
        """The loss on a slide that cannot hold this branch's class."""
        raise NotImplementedError

    def positive(self, hidden: Tensor) -> Tensor:
        """The loss on a slide of this branch's class."""
        raise NotImplementedError


class Cdne(Branch):
    """Compact and de-biased negative embedding (Lee et al., Eqs. 1 and 2)."""

    def __init__(self, width: int, settings: HeadSettings, embedding: int = _EMBEDDING) -> None:
        super().__init__()
        self._settings = settings
        self.embed = nn.Linear(width, embedding)
        nn.init.xavier_normal_(self.embed.weight)
        nn.init.zeros_(self.embed.bias)
        self.centre = nn.Parameter(torch.ones(embedding))
        self.negative_spread = nn.Parameter(torch.full((embedding,), 0.01))

    def spread(self, hidden: Tensor, centre: Tensor) -> Tensor:
        return ((self.embed(hidden) - centre).square().sum(0) / max(1, len(hidden) - 1) + 1e-10).sqrt()

    def negative(self, hidden: Tensor) -> Tensor:
        spread = self.spread(hidden, self.centre)
        loss = self._settings.cdne_negative_weight * spread.mean()
        if self._settings.cdne_fixed_threshold:
            return loss
        return loss + (self.negative_spread - spread.detach()).square().mean()

    def positive(self, hidden: Tensor) -> Tensor:
        threshold = (
            1 if self._settings.cdne_fixed_threshold else _THRESHOLD_FACTOR * self.negative_spread.detach()
        )
        return (
            self._settings.cdne_positive_weight
            * (threshold - self.spread(hidden, self.centre.detach())).relu().mean()
        )


class _PatchClassifiers(Branch):
    count = 1

    def __init__(self, width: int, settings: HeadSettings) -> None:
        super().__init__()
        self.logits = nn.Linear(width, self.count)

    def negative(self, hidden: Tensor) -> Tensor:
        return softplus(self.logits(hidden)).mean()  # Binary cross-entropy against 0.


class DivDis(_PatchClassifiers):
    """Two classifiers that must agree on negative slides, and tell nothing of each other on positive ones."""

    count = 2

    def positive(self, hidden: Tensor) -> Tensor:
        first, second = (torch.stack([1 - chance, chance]) for chance in self.logits(hidden).sigmoid().T)
        joint, independent = first @ second.T / len(hidden), first.mean(1).outer(second.mean(1))
        return (joint * (joint.clamp(1e-8).log() - independent.clamp(1e-8).log())).sum()


class PseudoLabel(_PatchClassifiers):
    """The most probable tenth of a positive slide's patches is taken to be positive."""

    def positive(self, hidden: Tensor) -> Tensor:
        count = max(1, int(_PSEUDO_POSITIVE_SHARE * len(hidden)))
        return softplus(-self.logits(hidden)[:, 0].topk(count).values).mean()


_BRANCHES = {"cdne": Cdne, "divdis": DivDis, "pseudo-label": PseudoLabel}


class AuxiliaryLoss(nn.Module):
    def __init__(self, width: int, task: Task, settings: HeadSettings) -> None:
        super().__init__()
        self._task = task
        self._lesions = task.lesions if settings.auxiliary != "none" else range(0)
        self.branches = nn.ModuleList(_BRANCHES[settings.auxiliary](width, settings) for _ in self._lesions)

    @property
    def cdne(self) -> list[Cdne]:
        return [branch for branch in self.branches if isinstance(branch, Cdne)]

    def forward(self, hidden: Tensor, label: int) -> Tensor:
        total, hidden = hidden.new_zeros((), dtype=torch.float32), hidden.float() if self.branches else hidden
        for lesion, branch in zip(self._lesions, self.branches, strict=True):
            assert isinstance(branch, Branch)
            if len(hidden) > 1 and label == lesion:  # One patch has no spread.
                total = total + branch.positive(hidden)
            elif len(hidden) > 1 and self._task.impossible(label, lesion):
                total = total + branch.negative(hidden)
        return total
