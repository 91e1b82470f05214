"""All the networks of one round, together."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from napari_hcft.metrics.scores import Floats, Scores
from napari_hcft.mining.linear import Linear
from napari_hcft.models.device import Device
from napari_hcft.models.encoder import Encoder
from napari_hcft.models.feature_pattern import AXES, FeaturePattern, principal_axes
from napari_hcft.models.heads import HEADS
from napari_hcft.specs import ModelSpec


class Classifier(nn.Module):
    """An encoder, a head and, after fine-tuning, a patch classifier. New parts are random."""

    typical_features: torch.Tensor
    """The mean over some training patches."""
    feature_axes: torch.Tensor | None
    """For imported features, the principal axes of those patches."""

    def __init__(self, spec: ModelSpec, encoder: Encoder | None = None) -> None:
        super().__init__()
        self.spec = spec
        self.encoder = encoder or Encoder(spec.encoder)
        width = self.encoder.width
        self.head = HEADS[spec.head](width, spec.task)
        self.patch_classifier = (
            nn.Linear(width, len(spec.task.patch_labels)) if spec.has_patch_classifier else None
        )
        self.register_buffer("typical_features", torch.zeros(width))
        self.register_buffer("feature_axes", torch.zeros(AXES, width) if spec.encoder.imported_from else None)
        self.eval()

    def note_typical(self, features: Floats) -> None:
        self.typical_features.copy_(torch.from_numpy(features.mean(axis=0)))
        if self.feature_axes is not None:
            self.feature_axes.copy_(torch.from_numpy(principal_axes(features)))

    @property
    def feature_pattern(self) -> FeaturePattern:
        """What imported features must resemble."""
        assert self.feature_axes is not None
        return FeaturePattern(self.typical_features.numpy(), self.feature_axes.numpy())

    def with_new_patch_classifier(self, round: int) -> "Classifier":
        """The networks of a later round that is quick."""
        changes = {"round": round, "quick_rounds": round - self.spec.tunings, "has_patch_classifier": True}
        following = Classifier(self.spec.model_copy(update=changes), self.encoder)
        following.head, following.typical_features = self.head, self.typical_features
        following.feature_axes = self.feature_axes
        return following

    def set_patch_classifier(self, linear: Linear) -> None:
        assert self.patch_classifier
        self.patch_classifier.load_state_dict({name: torch.from_numpy(v) for name, v in vars(linear).items()})

    def head_input(self, features: Floats, *, in_place: bool = False) -> Floats:
        if not self.spec.centred:
            return features
        return np.subtract(features, self.typical_features.numpy(), out=features if in_place else None)

    def weights(self) -> dict[str, np.ndarray]:
        return {name: tensor.cpu().contiguous().numpy() for name, tensor in self.state_dict().items()}

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        tensors = {name: torch.from_numpy(array) for name, array in weights.items()}
        if self.feature_axes is not None:
            tensors.setdefault("feature_axes", self.feature_axes)  # Models from before 0.4.0 have none.
        self.load_state_dict(tensors)

    def score(self, features: Floats, device: Device) -> Scores:
        self.head.to(device.torch_device).eval()
        with torch.inference_mode():
            output = self.head(device.upload(self.head_input(features)))
            # In float32, sure patches would all tie at 1, and could not be ranked.
            return Scores(
                output.slide_logits.softmax(0).cpu().numpy(),
                output.log_attention.contiguous().cpu().numpy(),
                output.patch_logits.cpu().double().log_softmax(1).float().numpy(),
                self.patch_probabilities(features),
            )

    def patch_probabilities(self, features: Floats) -> Floats | None:
        if self.patch_classifier is None:
            return None
        with torch.no_grad():  # On the CPU, since it takes less time than a copy to a GPU.
            return self.patch_classifier(torch.from_numpy(features)).double().softmax(1).numpy()
