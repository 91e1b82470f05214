"""Attention-based pooling (Ilse, Tomczak and Welling, 2018)."""

from torch import Tensor, nn

from napari_hcft.models.heads.base import HIDDEN, Dropout, GatedScores, Head, HeadOutput, chunked, projection
from napari_hcft.models.training_config import TrainingConfig, constant
from napari_hcft.settings import Task


class GatedAbmil(Head):
    dropout = 0.25

    def __init__(self, width: int, task: Task) -> None:
        super().__init__(width, task)
        self.project = projection(width)
        self.drop = Dropout(self.dropout)
        self.attend = self.attention()
        self.classify = nn.Linear(HIDDEN, self.classes)

    def attention(self) -> nn.Module:
        return GatedScores(128)

    def forward(self, features: Tensor) -> HeadOutput:
        hidden = self.project(features)
        kept = self.drop(hidden)
        return HeadOutput.attention_pooled(self.attend(kept), self.classify(kept), hidden)


class PlainAbmil(GatedAbmil):
    def attention(self) -> nn.Module:
        return nn.Sequential(nn.Linear(HIDDEN, 128), nn.Tanh(), nn.Linear(128, 1))


class BclAbmil(Head):
    """The head that BCL uses: no projection, and one branch per subtype."""

    training_config = TrainingConfig(learning_rate=1e-4, patience=10, schedule=constant)

    def __init__(self, width: int, task: Task) -> None:
        super().__init__(width, task)
        self.hidden_width = width
        branches = self.classes if task.kind == "subtypes" else 1
        self.attend = nn.Sequential(nn.Linear(width, 256), nn.Tanh(), Dropout(0.25), nn.Linear(256, branches))
        self.classify = nn.Linear(width, self.classes)

    def forward(self, features: Tensor) -> HeadOutput:
        return HeadOutput.attention_pooled(chunked(self.attend, features), self.classify(features), features)
