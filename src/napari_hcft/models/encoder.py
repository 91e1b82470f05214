"""The network that turns a patch into features."""

from hashlib import sha256
from pathlib import Path
from typing import Any, Self

import timm
import torch
from safetensors.torch import load_file, save
from timm.layers import SwiGLUPacked
from timm.models import ResNet, group_parameters
from torch import Tensor, nn
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2.functional import normalize, resize

from napari_hcft.errors import HcftError
from napari_hcft.files import writing
from napari_hcft.specs import EncoderSpec


class Encoder(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, spec: EncoderSpec) -> None:
        """An encoder with random weights."""
        super().__init__()
        self.spec = spec
        self.register_buffer("mean", torch.tensor(spec.mean).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor(spec.deviation).view(3, 1, 1))
        self.network: Any = nn.Identity()
        self.width = spec.imported_width
        if spec.imported_from:
            return
        if not timm.is_model(spec.architecture):
            raise HcftError(f"This version of timm has no architecture '{spec.architecture}'.")
        arguments: dict[str, Any] = {
            **spec.arguments,
            **({"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU} if spec.swiglu else {}),
        }
        network: Any = timm.create_model(spec.architecture, num_classes=0, **arguments)
        self.network = network
        self.width = network.head_hidden_size * (2 if spec.appends_mean_token else 1)
        if spec.drops_last_stage:
            self.network.layer4, self.width = nn.Identity(), self.width // 2

    @property
    def is_resnet(self) -> bool:
        return isinstance(self.network, ResNet)

    @property
    def is_transformer(self) -> bool:
        return any("Attention" in type(module).__name__ for module in self.network.modules())

    def images(self, patches: Tensor) -> Tensor:
        """Bytes in N x H x W x 3, as values from 0 to 1 in N x 3 x H x W, at the network's size."""
        images, margin = patches.permute(0, 3, 1, 2), self.spec.margin
        side = self.spec.input_side(images.shape[-1]) + 2 * margin
        if side != images.shape[-1]:
            # Only the CPU can resize bytes, and there it is several times faster.
            images = images if images.is_cpu else images.float()
            mode = InterpolationMode.BICUBIC if self.spec.bicubic else InterpolationMode.BILINEAR
            images = resize(images, [side, side], mode, antialias=True)
            images = images.clamp_(0, 255) if self.spec.bicubic else images  # It overshoots at edges.
        return images[..., margin : side - margin, margin : side - margin] / 255

    def normalised(self, images: Tensor) -> Tensor:
        return normalize(images, self.mean, self.deviation)

    def forward(self, images: Tensor) -> Tensor:
        if not self.spec.appends_mean_token:
            return self.network(self.normalised(images))
        tokens = self.network.forward_features(self.normalised(images))
        return torch.cat([tokens[:, 0], tokens[:, self.network.num_prefix_tokens :].mean(1)], dim=1)

    def train_only_last(self, count: int, *, stages: bool = False) -> None:
        """Freeze all but the last blocks, or the last stages, and whatever follows them."""
        groups = group_parameters(self.network, self.network.group_matcher(coarse=stages), return_values=True)
        ordered = [groups[key] for key in sorted(groups)]
        blocks = [
            index for index, group in enumerate(ordered) if any(parameter.ndim > 1 for parameter in group)
        ]
        for group in ordered[: blocks[-count:][0]]:
            for parameter in group:
                parameter.requires_grad = False

    def train(self, mode: bool = True) -> Self:
        """Frozen layers keep their batch-norm statistics too."""
        super().train(mode)
        for module in self.modules():
            if any(not parameter.requires_grad for parameter in module.parameters(recurse=False)):
                module.training = False
        return self

    def save(self, path: Path) -> None:
        with writing(path) as temporary:
            temporary.write_bytes(save({name: t.cpu().contiguous() for name, t in self.state_dict().items()}))

    @classmethod
    def load(cls, spec: EncoderSpec, path: Path) -> Self:
        encoder = cls(spec)
        encoder.load_state_dict(load_file(path))
        return encoder

    def key(self) -> str:
        """A name that changes whenever a weight does."""
        digest = sha256(self.spec.model_dump_json(exclude_defaults=True).encode())
        for tensor in self.state_dict().values():
            digest.update(tensor.cpu().numpy().tobytes())
        return f"{self.spec.architecture}-{digest.hexdigest()[:12]}"
