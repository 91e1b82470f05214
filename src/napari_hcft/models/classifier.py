"""All the networks of one round, together."""

from collections.abc import Mapping
from dataclasses import astuple, fields, replace

import numpy as np
import torch
from torch import nn

from napari_hcft.metrics.scores import Floats, Scores
from napari_hcft.mining.calls import SUMMARY_WIDTH, Readout, lesion_scores
from napari_hcft.mining.context import Context, neighbour_matrix
from napari_hcft.mining.linear import Linear
from napari_hcft.models.device import Device
from napari_hcft.models.encoder import Encoder
from napari_hcft.models.familiarity import Familiarity
from napari_hcft.models.feature_pattern import AXES, FeaturePattern, principal_axes
from napari_hcft.models.heads import HEADS
from napari_hcft.settings import Task
from napari_hcft.specs import ModelSpec


class StoredReadout(nn.Module):
    """A readout's numbers as buffers, so that they are saved with the weights."""

    contexts: torch.Tensor
    call_weight: torch.Tensor
    call_bias: torch.Tensor
    head_share: torch.Tensor

    def __init__(self, task: Task) -> None:
        super().__init__()
        classes, lesions = len(task.classes), len(task.lesions)
        self.register_buffer("contexts", torch.ones(lesions, len(fields(Context))))
        self.register_buffer("call_weight", torch.zeros(classes, SUMMARY_WIDTH * lesions))
        self.register_buffer("call_bias", torch.zeros(classes))
        self.register_buffer("head_share", torch.ones(1))

    def get(self) -> Readout:
        return Readout.of({name: values.numpy() for name, values in self.named_buffers()})

    def set(self, readout: Readout) -> None:
        self.contexts.copy_(torch.tensor([astuple(context) for context in readout.contexts]))
        self.call_weight.copy_(torch.from_numpy(readout.call.weight))
        self.call_bias.copy_(torch.from_numpy(readout.call.bias))
        self.head_share.fill_(readout.head_share)


class Classifier(nn.Module):
    """An encoder, a head and, after round 0, a patch classifier and its readout. New parts are random."""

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
        self.familiarity = Familiarity(width)
        self.readout = StoredReadout(spec.task) if spec.has_readout else None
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

    def with_new_patch_classifier(self, round: int, *, has_readout: bool) -> "Classifier":
        """The networks of a later round that is quick."""
        changes = {"round": round, "quick_rounds": round - self.spec.tunings, "has_patch_classifier": True}
        changes["has_readout"] = has_readout
        following = Classifier(self.spec.model_copy(update=changes), self.encoder)
        following.head, following.typical_features = self.head, self.typical_features
        following.feature_axes, following.familiarity = self.feature_axes, self.familiarity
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
        since_0_4 = ("feature_axes", "familiarity.")
        blank = {name: tensor for name, tensor in self.state_dict().items() if name.startswith(since_0_4)}
        self.load_state_dict(blank | tensors)

    def score(self, features: Floats, positions: np.ndarray, device: Device) -> Scores:
        """Of one slide. `positions` holds each patch's x and y, in patch sides."""
        return self.with_maps(self.head_scores(features, device), features, positions)

    def head_scores(self, features: Floats, device: Device) -> Scores:
        self.head.to(device.torch_device).eval()
        with torch.inference_mode():
            output = self.head(device.upload(self.head_input(features)))
            of_patches, of_slide = self.familiarity(features)
            # In float32, sure patches would all tie at 1, and could not be ranked.
            return Scores(
                output.slide_logits.softmax(0).cpu().numpy(),
                output.log_attention.contiguous().cpu().numpy(),
                output.patch_logits.cpu().double().log_softmax(1).float().numpy(),
                unfamiliarity=of_patches,
                slide_unfamiliarity=of_slide,
            )

    def with_maps(self, of_head: Scores, features: Floats, positions: np.ndarray) -> Scores:
        """The head's scores, with what the patch classifier and the readout add to them."""
        if self.patch_classifier is None:
            return of_head
        logits = self._patch_logits(features)
        scores = replace(of_head, patch_classifier=logits.double().softmax(1).numpy())
        if self.readout is None:
            return scores
        in_context, call = self.readout.get().map_and_call(
            logits.numpy(), neighbour_matrix(positions), of_head.slide_probability, self.spec.task
        )
        return scores.with_readout(in_context, call)

    def lesion_scores(self, features: Floats) -> Floats:
        """Patches by lesion classes: the log-odds of each patch alone."""
        return lesion_scores(self._patch_logits(features).numpy(), self.spec.task)

    def _patch_logits(self, features: Floats) -> torch.Tensor:
        assert self.patch_classifier
        with torch.no_grad():  # On the CPU, since it takes less time than a copy to a GPU.
            return self.patch_classifier(torch.from_numpy(features))
