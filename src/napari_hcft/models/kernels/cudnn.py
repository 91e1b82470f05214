"""A plain ResNet on cuDNN's fused convolutions."""

from contextlib import ExitStack

import torch
from torch import Tensor, nn

from napari_hcft.models.encoder import Encoder
from napari_hcft.models.kernels.folding import Convolution, fold, run_blocks
from napari_hcft.models.stains import textures

_HEADROOM = 50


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
        return run_blocks(self._blocks, self._pool(self._stem(images))).mean((2, 3), dtype=torch.float32)


def _fused(folded: nn.Conv2d, dtype: torch.dtype) -> Convolution[Tensor]:
    folded.to(dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    rest = (folded.bias, folded.stride, folded.padding, folded.dilation, folded.groups)

    def convolve(inputs: Tensor, shortcut: Tensor | None = None) -> Tensor:
        if shortcut is None:
            return torch.cudnn_convolution_relu(inputs, folded.weight, *rest)  # type: ignore[arg-type]
        return torch.cudnn_convolution_add_relu(inputs, folded.weight, shortcut, 1, *rest)  # type: ignore[arg-type]

    return convolve
