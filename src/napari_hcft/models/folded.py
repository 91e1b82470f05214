"""A plain ResNet as a chain of convolutions with their batch norms folded in, for kernels that fuse more."""

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Protocol, TypeVar

import torch
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse

from napari_hcft.models.encoder import Encoder
from napari_hcft.models.stains import textures

Values = TypeVar("Values")

_HEADROOM = 50


class Convolution(Protocol[Values]):
    def __call__(self, inputs: Values, shortcut: Values | None = None) -> Values:
        """`shortcut` is added before the ReLU."""


Block = tuple[Sequence[Convolution[Values]], Callable[[Values], Values] | None]
"""A residual block's convolutions, and the one on its shortcut."""


def fold(network: nn.Module) -> tuple[nn.Conv2d, nn.Module, list[tuple[list[nn.Conv2d], nn.Conv2d | None]]]:
    """A copy's first convolution, the pooling after it, and the blocks."""
    parts = dict(fuse(network).named_modules())
    blocks = [
        (
            [parts[f"{name}.conv{n}"] for n in (1, 2, 3) if f"{name}.conv{n}" in parts],
            parts.get(f"{name}.downsample.0"),
        )
        for name in parts
        if re.fullmatch(r"layer\d\.\d+", name)
    ]
    return parts["conv1"], parts["maxpool"], blocks


def through(blocks: Sequence[Block[Values]], values: Values) -> Values:
    for (*first, last), downsample in blocks:
        shortcut = downsample(values) if downsample else values
        for convolution in first:
            values = convolution(values)
        values = last(values, shortcut)
    return values


def suits_cudnn(encoder: Encoder) -> bool:
    """A fused ReLU may turn an overflow's NaN into 0, so the values must stay far within float16's range."""
    if not encoder.spec.is_plain_resnet:
        return False
    peaks: list[Tensor] = []
    with ExitStack() as hooks, torch.inference_mode():
        for norm in (module for module in encoder.modules() if isinstance(module, nn.BatchNorm2d)):
            hooks.enter_context(
                norm.register_forward_hook(lambda _, __, values: peaks.append(values.abs().max()))
            )
        encoder(textures().to(encoder.mean.device))
    return bool(torch.stack(peaks).max() * _HEADROOM < torch.finfo(torch.float16).max)


class CudnnResNet:
    """Convolution, bias, shortcut and ReLU in one kernel. Run apart, the last three take the longest."""

    def __init__(self, network: nn.Module, dtype: torch.dtype) -> None:
        stem, self._pool, blocks = fold(network)
        for (*_, last), downsample in blocks:
            if downsample:
                last.bias, downsample.bias = nn.Parameter(last.bias + downsample.bias), None  # type: ignore[operator]
                downsample.to(dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._stem = _fused(stem, dtype)
        self._blocks = [([_fused(each, dtype) for each in main], downsample) for main, downsample in blocks]

    def __call__(self, images: Tensor) -> Tensor:
        return through(self._blocks, self._pool(self._stem(images))).mean((2, 3), dtype=torch.float32)


def _fused(folded: nn.Conv2d, dtype: torch.dtype) -> Convolution[Tensor]:
    folded.to(dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    rest = (folded.bias, folded.stride, folded.padding, folded.dilation, folded.groups)

    def convolve(inputs: Tensor, shortcut: Tensor | None = None) -> Tensor:
        if shortcut is None:
            return torch.cudnn_convolution_relu(inputs, folded.weight, *rest)  # type: ignore[arg-type]
        return torch.cudnn_convolution_add_relu(inputs, folded.weight, shortcut, 1, *rest)  # type: ignore[arg-type]

    return convolve
