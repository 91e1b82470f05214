"""Random changes that leave a patch's class alone, drawn per patch but applied to a whole batch at once.

torchvision's random transforms draw once for a whole batch, and on the CPU, which a CUDA graph cannot replay.
"""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor, nn
from torchvision.transforms.v2.functional import horizontal_flip, rgb_to_grayscale, vertical_flip

from napari_hcft.models.stains import DAB, EOSIN, HAEMATOXYLIN


@dataclass(frozen=True)
class Augmentation:
    """Flips, and at most this much of each other change, on images whose values run from 0 to 1."""

    degrees: float
    """With 0, patches are turned by right angles, which blurs nothing."""
    brightness_and_contrast: float
    saturation: float = 0
    cropped_area: float = 0
    stain: float = 0
    """The logarithm of a factor on each stain's strength, and of another on them all."""

    def __call__(self, images: Tensor) -> Tensor:
        # In bfloat16, rotation would sample up to a pixel away from where it should.
        with torch.autocast(images.device.type, enabled=False):
            images = self._moved(images) if self.degrees else _turned(images)
            return self._recoloured(self._restained(images) if self.stain else images)

    def _restained(self, images: Tensor) -> Tensor:
        stains, unmixing = _stain_matrices(images.device)
        strengths = (_uniform(images, self.stain, 3) + _uniform(images, self.stain, 1)).exp()
        mixing = unmixing @ strengths.diag_embed() @ stains + _uniform(images, self.stain / 4, 3, 3)
        pixels = images.permute(0, 2, 3, 1)
        absorbed = pixels.clamp_min(1 / 255).log_().flatten(1, 2) @ mixing
        return absorbed.exp_().view(pixels.shape).permute(0, 3, 1, 2).clamp_(max=1)

    def _moved(self, images: Tensor) -> Tensor:
        angle = _uniform(images, math.radians(self.degrees))
        zoom = (1 - _uniform(images, self.cropped_area).abs()).sqrt()
        across, down = (torch.where(_uniform(images, 1) < 0, -zoom, zoom) for _ in "xy")
        right, below = (_uniform(images, 1) * (1 - zoom) for _ in "xy")
        cos, sin = angle.cos(), angle.sin()
        matrices = torch.stack([cos * across, -sin * down, right, sin * across, cos * down, below], 1)
        places = nn.functional.affine_grid(matrices.view(-1, 2, 3), list(images.shape), align_corners=False)
        # Mirrored corners look like tissue; black ones would never be met at inference.
        return nn.functional.grid_sample(images, places, padding_mode="reflection", align_corners=False)

    def _recoloured(self, images: Tensor) -> Tensor:
        reaches = (self.brightness_and_contrast, self.brightness_and_contrast, self.saturation)
        brightness, contrast, saturation = (1 + _uniform(images, reach, 1, 1, 1) for reach in reaches)
        images = (images * brightness).clamp_(0, 1)
        grey = rgb_to_grayscale(images)
        images = torch.lerp(grey, images, saturation)
        return torch.lerp(grey.mean((2, 3), keepdim=True), images, contrast).clamp_(0, 1)


STRONG = Augmentation(degrees=30, brightness_and_contrast=0.5, saturation=0.5)
STAINS = Augmentation(degrees=0, brightness_and_contrast=0.2, saturation=0.2, stain=0.3)
GENTLE = Augmentation(degrees=180, brightness_and_contrast=0.2, cropped_area=0.3)


@cache
def _stain_matrices(device: torch.device) -> tuple[Tensor, Tensor]:
    """Made once, since a copy to a GPU would stall every step."""
    stains = torch.tensor([HAEMATOXYLIN, EOSIN, DAB])
    return stains.to(device), stains.inverse().to(device)


def _turned(images: Tensor) -> Tensor:
    for change in (vertical_flip, horizontal_flip, lambda each: each.mT):
        images = torch.where(_uniform(images, 1, 1, 1, 1) < 0, images, change(images))
    return images


def _uniform(images: Tensor, reach: float, *shape: int) -> Tensor:
    return (2 * torch.rand(len(images), *shape, device=images.device) - 1) * reach
