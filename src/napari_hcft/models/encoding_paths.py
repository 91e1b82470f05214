"""The ways to run an encoder on a device, from the fastest to the plainest."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor

from napari_hcft.models.agreement import HALF_PRECISION_TOLERANCE
from napari_hcft.models.device import Device, dtype_name
from napari_hcft.models.encoder import Encoder
from napari_hcft.models.kernels.cudnn import CudnnResNet, suits_cudnn
from napari_hcft.models.kernels.folding import fold_batch_norm
from napari_hcft.models.kernels.int8 import QuantisedResNet

Network = Callable[[Tensor], Tensor]
"""From images with values between 0 and 1, to features."""

_FLOAT32_TOLERANCE = 0.01


@dataclass(frozen=True)
class EncodingPath:
    name: str
    precision: str
    """As feature files record it."""
    build: Callable[[], Network]
    tolerance: float = HALF_PRECISION_TOLERANCE
    """How far its features may be from the plain path's."""


def encoding_paths(encoder: Encoder, device: Device) -> list[EncodingPath]:
    """The last path is the plain one. `encoder` is on the device, and in evaluation mode."""
    if encoder.spec.int8:
        return _int8_paths(encoder, device)
    dtype, half, paths = device.dtype, dtype_name(device.dtype), []
    if device.has_cudnn and dtype == torch.float16 and suits_cudnn(encoder):
        paths.append(EncodingPath("fused convolutions", half, partial(_fused, encoder, dtype)))
    if dtype != torch.float32:
        build = partial(_folded if encoder.is_resnet else _autocast, encoder, dtype)
        paths.append(EncodingPath(half, half, build))
    if encoder.is_resnet:
        build = partial(_folded, encoder, torch.float32)
        paths.append(EncodingPath("folded batch norm", "float32", build, _FLOAT32_TOLERANCE))
    return [*paths, EncodingPath("plain float32", "float32", partial(_plain, encoder, device))]


def _int8_paths(encoder: Encoder, device: Device) -> list[EncodingPath]:
    """The plain path rounds just as the kernels do, so its features may be stored beside theirs."""
    network = cache(partial(QuantisedResNet, encoder, device.dtype))  # Both share one calibration.
    return [
        EncodingPath("int8 kernels", "int8", lambda: _normalising(encoder, network(), device.dtype)),
        EncodingPath(
            "int8 emulated in float32",
            "int8",
            lambda: _normalising(encoder, network().emulated, torch.float32),
        ),
    ]


def _fused(encoder: Encoder, dtype: torch.dtype) -> Network:
    return _normalising(encoder, CudnnResNet(encoder.network, dtype), dtype)


def _folded(encoder: Encoder, dtype: torch.dtype) -> Network:
    network = fold_batch_norm(encoder.network).to(dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return _normalising(encoder, network, dtype)


def _autocast(encoder: Encoder, dtype: torch.dtype) -> Network:
    """Networks other than ResNets need their norms and sums in float32."""

    def encode(images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, dtype):
            return encoder(images)

    return encode


def _plain(encoder: Encoder, device: Device) -> Network:
    return lambda images: encoder(images.contiguous(memory_format=device.memory_format))


def _normalising(encoder: Encoder, network: Callable[[Tensor], Tensor], dtype: torch.dtype) -> Network:
    return lambda images: network(encoder.normalised(images).to(dtype, memory_format=torch.channels_last))
