"""A plain ResNet as a chain of convolutions with their batch norms folded in, for kernels that fuse more."""

import re
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from torch import nn
from torch.fx.experimental.optimization import fuse

Values = TypeVar("Values")


class Convolution(Protocol[Values]):
    def __call__(self, inputs: Values, shortcut: Values | None = None) -> Values:
        """`shortcut` is added before the ReLU."""


Block = tuple[Sequence[Convolution[Values]], Callable[[Values], Values] | None]
"""A residual block's convolutions, and the one on its shortcut."""


def fold_batch_norm(network: nn.Module) -> nn.Module:
    """A copy for inference, with each batch norm folded into the convolution before it."""
    return fuse(network)


def fold(network: nn.Module) -> tuple[nn.Conv2d, nn.Module, list[tuple[list[nn.Conv2d], nn.Conv2d | None]]]:
    """A copy's first convolution, the pooling after it, and the blocks."""
    parts = dict(fold_batch_norm(network).named_modules())
    blocks = [
        (
            [parts[f"{name}.conv{n}"] for n in (1, 2, 3) if f"{name}.conv{n}" in parts],
            parts.get(f"{name}.downsample.0"),
        )
        for name in parts
        if re.fullmatch(r"layer\d\.\d+", name)
    ]
    return parts["conv1"], parts["maxpool"], blocks


def run_blocks(blocks: Sequence[Block[Values]], values: Values) -> Values:
    for (*first, last), downsample in blocks:
        shortcut = downsample(values) if downsample else values
        for convolution in first:
            values = convolution(values)
        values = last(values, shortcut)
    return values
