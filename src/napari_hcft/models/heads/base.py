"""The one question that every head answers, and the parts that most are made of."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from napari_hcft.models.training_config import TrainingConfig
from napari_hcft.settings import Task

HIDDEN = 512
_CHUNK = 32_768


@dataclass(frozen=True)
class HeadOutput:
    """What a head makes of one bag."""

    slide_logits: Tensor
    """One per class."""
    log_attention: Tensor
    """Patches by classes."""
    patch_logits: Tensor
    """Patches by classes."""
    hidden: Tensor
    """The patches after the head's first projection: g(x) in the CDNE paper."""
    auxiliary_logits: Tensor | None = None
    """From classifiers that only help in training: one row each."""
    auxiliary_attention: Tensor | None = None

    @classmethod
    def attention_pooled(cls, scores: Tensor, patch_logits: Tensor, hidden: Tensor) -> Self:
        """Pool by attention, given scores for one branch or one per class.

        The classifier is linear and attention sums to 1, so pooling its logits equals pooling features.
        """
        log_attention, patch_logits = (
            scores.float().log_softmax(0).expand_as(patch_logits),
            patch_logits.float(),
        )
        return cls((log_attention.exp() * patch_logits).sum(0), log_attention, patch_logits, hidden)


class Head(nn.Module):
    training_config: ClassVar[TrainingConfig] = TrainingConfig()
    """How its authors train it."""
    cdne_epochs: ClassVar[int] = 100
    """How long it trains with an auxiliary loss."""
    supports_bfloat16: ClassVar[bool] = True

    def __init__(self, width: int, task: Task) -> None:
        """`width` is the number of features per patch."""
        super().__init__()
        self.task = task
        self.classes = len(task.classes)
        self.hidden_width = HIDDEN

    def forward(self, features: Tensor) -> HeadOutput:
        raise NotImplementedError

    def loss(self, output: HeadOutput, label: int) -> Tensor:
        return cross_entropy(output.slide_logits, label)

    def clipped_together(self) -> Iterable[nn.Module]:
        """The modules whose gradients are each clipped as a whole, if the config clips."""
        return [self]


def cross_entropy(logits: Tensor, label: int) -> Tensor:
    """For one row of logits, or the mean over several."""
    return -logits.float().log_softmax(-1)[..., label].mean()


def chunked(per_patch: Callable[[Tensor], Tensor], patches: Tensor) -> Tensor:
    """A few patches at a time, so that a huge bag's temporaries stay small."""
    return (
        per_patch(patches)
        if len(patches) <= _CHUNK
        else torch.cat([per_patch(part) for part in patches.split(_CHUNK)])
    )


class Dropout(nn.Dropout):
    """On a CPU, a random number per value costs as much as the layer before. Here one serves eight values."""

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and self.p and values.is_cpu and values.dtype == torch.bfloat16):
            return super().forward(values)
        draws = torch.empty(len(values), values.shape[1] // 8, dtype=torch.int64).random_(-(2**63), None)
        return values * (draws.view(torch.uint8) >= 256 * self.p).to(values.dtype).div_(1 - self.p)


def projection(width: int, *, bias: bool = True) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, HIDDEN, bias), nn.ReLU(inplace=True))


class GatedScores(nn.Module):
    """Gated attention (Ilse, Tomczak and Welling, 2018), before the softmax."""

    def __init__(self, width: int, branches: int = 1, dropout: float = 0) -> None:
        super().__init__()
        self.content = nn.Sequential(nn.Linear(HIDDEN, width), nn.Tanh(), Dropout(dropout))
        self.gate = nn.Sequential(nn.Linear(HIDDEN, width), nn.Sigmoid(), Dropout(dropout))
        self.score = nn.Linear(width, branches)

    def forward(self, hidden: Tensor) -> Tensor:
        return chunked(lambda part: self.score(self.content(part) * self.gate(part)), hidden).float()
