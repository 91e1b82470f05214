"""The colours of the usual stains, and pictures drawn in them to try a network on."""

import numpy as np
import torch
from torch import Tensor

# Optical densities in red, green and blue (Ruifrok and Johnston, 2001).
HAEMATOXYLIN = (0.65, 0.70, 0.29)
EOSIN = (0.07, 0.99, 0.11)
DAB = (0.27, 0.57, 0.78)

_TEXTURES, _TEXTURE_SIDE = 12, 128


def textures() -> Tensor:
    """Blotches of two stains on glass, from fine to coarse and from faint to dark."""
    rng, frequency = np.random.default_rng(0), np.fft.fftfreq(_TEXTURE_SIDE)
    radius = np.hypot(frequency[:, None], frequency)
    grain = np.geomspace(0.03, 0.2, _TEXTURES).reshape(-1, 1, 1, 1)
    noise = np.fft.fft2(rng.standard_normal((_TEXTURES, 2, _TEXTURE_SIDE, _TEXTURE_SIDE)))
    fields = np.fft.ifft2(noise / (1 + (radius / grain) ** 3)).real
    amounts = (fields / fields.std((2, 3), keepdims=True) + 0.3).clip(0) * rng.uniform(
        0.3, 1.5, (_TEXTURES, 2, 1, 1)
    )
    return torch.from_numpy(np.exp(-np.einsum("nsyx,sc->ncyx", amounts, (HAEMATOXYLIN, EOSIN)))).float()
