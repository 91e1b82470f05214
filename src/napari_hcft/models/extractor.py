"""An encoder made as fast as it can be for inference."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from napari_hcft.errors import HcftError
from napari_hcft.metrics.scores import Floats
from napari_hcft.models.device import Device, choose_device, keep_freed_memory
from napari_hcft.models.encoder import Encoder
from napari_hcft.models.kernels.cudnn import CudnnResNet, suits_cudnn
from napari_hcft.models.kernels.folding import fold_batch_norm
from napari_hcft.models.kernels.int8 import QuantisedResNet
from napari_hcft.slides.slide import Pixels

Tag = TypeVar("Tag")

# cuDNN plans anew for every batch size, so batches are padded to a few sizes.
_CUDA_BATCH_STEP = 32


class Extractor:
    """In the device's fastest precision. A ResNet also runs channels last, with its batch norm folded."""

    def __init__(self, encoder: Encoder, device: Device) -> None:
        self.spec = encoder.spec
        self.width = encoder.width
        self.device = device = choose_device("cpu") if encoder.spec.int8 else device
        self._encoder = deepcopy(encoder).eval().to(device.torch_device)
        self._batch_limit = 2**31
        self._copying = torch.cuda.Stream(device.torch_device) if device.torch_device.type == "cuda" else None
        self._fuses = device.has_cudnn and device.dtype == torch.float16 and suits_cudnn(self._encoder)
        self._prepare(device.dtype)
        if device.torch_device.type == "cpu":
            keep_freed_memory()

    @property
    def precision(self) -> str:
        return "int8" if self.spec.int8 else str(self._dtype).removeprefix("torch.")

    def __call__(self, patches: Pixels) -> Floats:
        """Features for patches given as N x H x W x 3."""
        return self._started(patches)()

    def stream(self, blocks: Iterable[tuple[Tag, Pixels]]) -> Iterator[tuple[Tag, Floats]]:
        """A GPU is given the next block before the last one's features are waited for, and so never idles."""
        started: deque[tuple[Tag, Callable[[], Floats]]] = deque()
        for tag, patches in blocks:
            started.append((tag, self._started(patches)))
            if len(started) > (self._copying is not None):
                earliest, finish = started.popleft()
                yield earliest, finish()
        yield from ((tag, finish()) for tag, finish in started)

    def _started(self, patches: Pixels) -> Callable[[], Floats]:
        """Queue the work. The function returned waits for it, and until then keeps `patches` alive."""
        size = min(self._batch_limit, self.device.batch_size(self._encoder.input_side(patches.shape[1])))
        dtype, arrived = self._dtype, None
        try:
            with torch.inference_mode():
                features = torch.cat([self._encode(batch) for batch in self._uploaded(patches).split(size)])
                features = features.to("cpu", non_blocking=(self._copying is not None))
        except RuntimeError as error:
            if isinstance(error, torch.OutOfMemoryError) and size > 1:
                self._batch_limit = size // 2
            elif self._fuses:  # Not every card has a fused kernel for every layer.
                self._fuses = False
                self._prepare(dtype)
            else:
                raise
            return lambda: self(patches)  # By then, the failed batch's tensors have been let go.
        if self._copying is not None:
            arrived = torch.cuda.current_stream(self.device.torch_device).record_event()

        def finish() -> Floats:
            if arrived is not None:
                arrived.synchronize()
            if np.isfinite(values := features.numpy()).all():
                return values
            if dtype == torch.float32:
                raise HcftError(f"The {self.spec.architecture} weights give features that are not numbers.")
            self._prepare(torch.float32)  # float16 overflowed.
            return self(patches)

        return finish

    def _uploaded(self, patches: Pixels) -> Tensor:
        """On CUDA the copy has a stream of its own, and so overlaps the work on the block before."""
        if self._copying is None:
            return self.device.upload(patches)
        computing = torch.cuda.current_stream(self.device.torch_device)
        with torch.cuda.stream(self._copying):
            uploaded = self.device.upload(patches)
        computing.wait_stream(self._copying)
        uploaded.record_stream(computing)
        return uploaded

    def _prepare(self, dtype: torch.dtype) -> None:
        self._dtype = dtype
        if self.spec.int8:
            self._folded: Callable[[Tensor], Tensor] = QuantisedResNet(self._encoder, dtype)
        elif self._fuses and dtype == torch.float16:
            self._folded = CudnnResNet(self._encoder.network, dtype)
        elif self._encoder.is_resnet:
            self._folded = fold_batch_norm(self._encoder.network).to(dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _encode(self, patches: Tensor) -> Tensor:
        count = len(patches)
        if patches.is_cuda and self._batch_limit >= _CUDA_BATCH_STEP and count % _CUDA_BATCH_STEP:
            patches = torch.cat([patches, patches.new_zeros((-count % _CUDA_BATCH_STEP, *patches.shape[1:]))])
        images = self._encoder.images(patches)
        if self._encoder.is_resnet:
            features = self._folded(
                self._encoder.normalised(images).to(self._dtype, memory_format=torch.channels_last)
            )
        else:  # Other networks need their norms and sums in float32.
            with torch.autocast(
                self.device.torch_device.type, self._dtype, enabled=self._dtype != torch.float32
            ):
                features = self._encoder(images)
        return features[:count].float()
