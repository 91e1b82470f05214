"""A plain ResNet in 8-bit integers, on oneDNN's kernels, which come with PyTorch on x86 processors.

Activation ranges are measured on drawn textures, so a slide's features never depend on the other slides.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from napari_hcft.errors import HcftError
from napari_hcft.models.encoder import Encoder
from napari_hcft.models.kernels.cpu import has_vnni, is_x86
from napari_hcft.models.kernels.folding import Block, fold, run_blocks
from napari_hcft.models.stains import textures
from napari_hcft.specs import EncoderSpec

# Real tissue excites some channels more than the textures do.
_HEADROOM = 1.3
_USUAL_BATCH = 8


def check_quantisable(spec: EncoderSpec) -> None:
    if not is_x86():
        raise HcftError("int8 needs an Intel or AMD processor. Use --precision auto.")
    if not spec.is_plain_resnet:
        raise HcftError(f"int8 is for plain ResNets, and {spec.architecture} is none. Use --precision auto.")


@dataclass(frozen=True)
class _Quantised:
    """Values are (data - zero) * step."""

    data: Tensor
    step: float
    zero: int = 0

    def values(self) -> Tensor:
        return (self.data.float() - self.zero) * self.step


class _Convolution:
    """Its first call is in float32, and measures the range of its output. Later ones are in integers."""

    def __init__(self, folded: nn.Conv2d, *, relu: bool = True) -> None:
        self._folded, self._relu = folded, relu
        self._geometry = (folded.stride, folded.padding, folded.dilation, folded.groups)
        # Without VNNI instructions, sums of two products must fit in 16 bits.
        most = 127 if has_vnni() else 63
        self._steps = folded.weight.detach().abs().amax((1, 2, 3)).clamp_min(1e-12) / most
        self._zeros = torch.zeros(len(self._steps), dtype=torch.long)
        self._packed: dict[torch.Size, Tensor] = {}

    def __call__(self, inputs: _Quantised, shortcut: _Quantised | None = None) -> _Quantised:
        """`shortcut` is added before the ReLU, and is overwritten."""
        if inputs.data.is_floating_point():
            return self._calibrate(inputs, shortcut)
        return _Quantised(self._convolve(inputs, shortcut), self._step, self._zero)

    def emulated(self, inputs: _Quantised, shortcut: _Quantised | None = None) -> _Quantised:
        """The same rounding, without the integer kernels."""
        weights = self._whole_weights() * self._steps.view(-1, 1, 1, 1)
        values = torch.conv2d(inputs.values(), weights, self._folded.bias, *self._geometry)  # type: ignore[arg-type]
        if shortcut is not None:
            values += shortcut.values()
        # After a ReLU the zero is 0, so the clamp is the ReLU too.
        data = (values / self._step + self._zero).round_().clamp_(0, 255).to(torch.uint8)
        return _Quantised(data, self._step, self._zero)

    def _convolve(self, inputs: _Quantised, shortcut: _Quantised | None) -> Tensor:
        given = (inputs.data, inputs.step, inputs.zero, self._packed_for(inputs), self._steps, self._zeros)
        wanted = (self._folded.bias, *self._geometry, self._step, self._zero, None)
        activation = ("relu" if self._relu else "none", (), "")
        convolve = torch.ops.onednn.qconv2d_pointwise
        if shortcut is None:
            return convolve(*given, *wanted, *activation)
        return convolve.binary(
            *given, shortcut.data, *wanted, shortcut.step, shortcut.zero, "sum", 1.0, *activation
        )

    def _whole_weights(self) -> Tensor:
        return (self._folded.weight / self._steps.view(-1, 1, 1, 1)).round()

    def _packed_for(self, inputs: _Quantised) -> Tensor:
        """The weights, laid out as the kernel for this size of image wants them."""
        if (shape := inputs.data.shape[1:]) not in self._packed:
            whole = self._whole_weights().to(torch.int8)
            self._packed[shape] = torch.ops.onednn.qconv_prepack(
                whole, self._steps, inputs.step, inputs.zero, *self._geometry, [_USUAL_BATCH, *shape]
            )
        return self._packed[shape]

    def _calibrate(self, inputs: _Quantised, shortcut: _Quantised | None) -> _Quantised:
        values = self._folded(inputs.data) + (shortcut.data if shortcut else 0)
        values = values.relu_() if self._relu else values
        low, high = (
            _HEADROOM * float(end) for end in (values.min().clamp(max=0), values.max().clamp(min=1e-6))
        )
        self._step = (high - low) / 255
        self._zero = round(-low / self._step)
        return _Quantised(values, self._step, self._zero)


class QuantisedResNet:
    """Takes normalised images, as the network that it was made from does."""

    def __init__(self, encoder: Encoder, stem_dtype: torch.dtype) -> None:
        stem, pool, blocks = fold(encoder.network)
        self._blocks = [
            (
                [_Convolution(each) for each in main],
                _Convolution(downsample, relu=False) if downsample else None,
            )
            for main, downsample in blocks
        ]
        # Three colours are too few to fill the integer kernels, so the first layer stays as it is.
        self._stem = nn.Sequential(stem, pool, nn.ReLU(inplace=True))
        with torch.inference_mode():
            values = self._stem(encoder.normalised(textures()))
            self._step = _HEADROOM * float(values.max()) / 255
            run_blocks(self._blocks, _Quantised(values, self._step))
        self._fast_stem = deepcopy(self._stem).to(stem_dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def __call__(self, images: Tensor) -> Tensor:
        return self._after_stem(self._fast_stem(images), self._blocks)

    def emulated(self, images: Tensor) -> Tensor:
        """The same features from ordinary float32 kernels, on any processor."""
        blocks = [
            ([each.emulated for each in main], downsample.emulated if downsample else None)
            for main, downsample in self._blocks
        ]
        return self._after_stem(self._stem(images), blocks)

    def _after_stem(self, values: Tensor, blocks: Sequence[Block[_Quantised]]) -> Tensor:
        data = values.float().div_(self._step).add_(0.5).clamp_(max=255).to(torch.uint8)
        last = run_blocks(blocks, _Quantised(data, self._step))
        return last.data.float().mean((2, 3)) * last.step
