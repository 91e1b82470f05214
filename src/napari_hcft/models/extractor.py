"""An encoder made as fast as it can be for inference."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from napari_hcft.errors import HcftError
from napari_hcft.metrics.scores import Floats
from napari_hcft.models.agreement import Disagreement, check_agreement, give_way
from napari_hcft.models.device import Device, choose_device, is_out_of_memory, keep_freed_memory
from napari_hcft.models.encoder import Encoder
from napari_hcft.models.encoding_paths import EncodingPath, Network, encoding_paths
from napari_hcft.slides.slide import Pixels

Tag = TypeVar("Tag")

# cuDNN plans anew for every batch size, so batches are padded to a few sizes.
_CUDA_BATCH_STEP = 32
# The plain path is slow on a CPU, so it is given only so many patches of the batch that is checked.
_CHECKED_ON_CPU = 1
_CHECKED_ON_GPU = 8


class Extractor:
    """Encodes by the fastest path that works.

    A path's first batch is checked against the plain path. If it fails or disagrees, the next takes over.
    """

    def __init__(self, encoder: Encoder, device: Device) -> None:
        self.spec = encoder.spec
        self.width = encoder.width
        self.device = device = choose_device("cpu") if encoder.spec.int8 else device
        self.failures: dict[str, str] = {}
        """Why each path that gave way did so."""
        self._encoder = deepcopy(encoder).eval().to(device.torch_device)
        self._batch_limit = 2**31
        self._copying = torch.cuda.Stream(device.torch_device) if device.kind == "cuda" else None
        self.use(encoding_paths(self._encoder, device))
        if device.kind == "cpu":
            keep_freed_memory()

    def use(self, paths: Sequence[EncodingPath]) -> None:
        """Encode by the first of these paths from now on. The last must be the plain one."""
        self.paths = paths
        self._network: Network | None = None  # Until the first path has been checked.

    @property
    def precision(self) -> str:
        return self.paths[0].precision

    def __call__(self, patches: Pixels) -> Floats:
        """Features for patches given as N x H x W x 3."""
        return self._started(patches)()

    def stream(self, blocks: Iterable[tuple[Tag, Pixels]]) -> Iterator[tuple[Tag, Floats]]:
        """A GPU is given the next block before the last one's features are waited for, and so never idles."""
        started: deque[tuple[Tag, Callable[[], Floats]]] = deque()
        blocks_ahead = 0 if self._copying is None else 1
        for tag, patches in blocks:
            started.append((tag, self._started(patches)))
            if len(started) > blocks_ahead:
                earliest, finish = started.popleft()
                yield earliest, finish()
        yield from ((tag, finish()) for tag, finish in started)

    def _started(self, patches: Pixels) -> Callable[[], Floats]:
        """Queue the work. The function returned waits for it, and until then keeps `patches` alive."""
        size = min(self._batch_limit, self.device.batch_size(self._encoder.spec.input_side(patches.shape[1])))
        path, plain, arrived = self.paths[0], self.paths[-1], None
        try:
            with torch.inference_mode(), self.device.reproducible():
                features = torch.cat([self._encode(batch) for batch in self._uploaded(patches).split(size)])
                features = features.to("cpu", non_blocking=(self._copying is not None))
        except Exception as error:  # Private kernels can fail in any way.
            if is_out_of_memory(error) and size > 1:
                self._batch_limit = size // 2
            elif path is not plain:
                self._give_way(error)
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
            if path is plain:
                raise HcftError(f"The {self.spec.architecture} weights give features that are not numbers.")
            if path is self.paths[0]:  # Otherwise the block before has made it give way already.
                self._give_way(Disagreement("it overflowed"))
            return self(patches)

        return finish

    def _give_way(self, error: Exception) -> None:
        failed, *others = self.paths
        self.failures[failed.name] = give_way(failed.name, others[0].name, error)
        self.use(others)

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

    def _encode(self, patches: Tensor) -> Tensor:
        count = len(patches)
        if patches.is_cuda and self._batch_limit >= _CUDA_BATCH_STEP and count % _CUDA_BATCH_STEP:
            patches = torch.cat([patches, patches.new_zeros((-count % _CUDA_BATCH_STEP, *patches.shape[1:]))])
        images = self._encoder.images(patches)
        if self._network is not None:
            return self._network(images)[:count].float()
        network = self.paths[0].build()
        features = network(images)[:count].float()
        self._check(features, images[:count])
        self._network = network
        return features

    def _check(self, features: Tensor, images: Tensor) -> None:
        path, plain = self.paths[0], self.paths[-1]
        if path is plain:
            return
        count = _CHECKED_ON_CPU if images.is_cpu else _CHECKED_ON_GPU
        # Cloned, since MPS mishandles a slice of channels-last images (pytorch/pytorch#174345).
        check_agreement(features[-count:], plain.build()(images[-count:].clone()), path.tolerance)
