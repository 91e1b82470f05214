"""Choosing where to compute, in what precision, and how many patches at a time."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import loky
import numpy as np
import torch

from napari_hcft.errors import HcftError
from napari_hcft.models.kernels.cpu import has_bfloat16
from napari_hcft.settings import Precision
from napari_hcft.slides.slide import room

# On a CPU, small batches win because their activations stay in cache.
_CPU_BATCH_PIXELS_PER_THREAD = 4 * 224**2
_BATCH_PIXELS = {"cuda": 256 * 224**2, "mps": 64 * 224**2}
_MAX_READERS = 16
_MALLOC_OPTIONS = {-1: 2**29, -3: 2**25}  # M_TRIM_THRESHOLD and M_MMAP_THRESHOLD.


@dataclass(frozen=True)
class Device:
    torch_device: torch.device
    dtype: torch.dtype
    """What encoding runs in."""

    def __str__(self) -> str:
        if self.torch_device.type == "cuda":
            name = torch.cuda.get_device_name(self.torch_device)
        else:
            threads = torch.get_num_threads()
            name = (
                "Apple GPU"
                if self.torch_device.type == "mps"
                else f"CPU with {threads} thread" + "s" * (threads > 1)
            )
        return f"{name}, {str(self.dtype).removeprefix('torch.')}"

    @property
    def readers(self) -> int:
        """How many decode tiles at once. CUDA needs many to keep it fed."""
        if self.torch_device.type == "cuda":  # Unlike os, loky heeds the limits of SLURM and of containers.
            return min(_MAX_READERS, loky.cpu_count())
        return 2 if self.torch_device.type == "mps" else 1 + torch.get_num_threads() // 16

    @property
    def has_cudnn(self) -> bool:
        """AMD's GPUs also go by the name of CUDA."""
        return self.torch_device.type == "cuda" and not torch.version.hip

    def batch_size(self, side: int) -> int:
        pixels = _BATCH_PIXELS.get(
            self.torch_device.type, _CPU_BATCH_PIXELS_PER_THREAD * torch.get_num_threads()
        )
        return max(1, pixels // side**2)

    @property
    def spare_bytes(self) -> int:
        """How much may be kept on the device, to save output it again. A CPU has the system's disk cache."""
        return torch.cuda.mem_get_info(self.torch_device)[0] // 2 if self.torch_device.type == "cuda" else 0

    def staging(self, shape: tuple[int, ...]) -> np.ndarray:
        """Room for pixels. For CUDA it is pinned, so that readers fill what the GPU copies from."""
        if self.torch_device.type == "cuda":
            return torch.empty(shape, dtype=torch.uint8, pin_memory=True).numpy()
        return room(shape)

    def upload(self, array: np.ndarray) -> torch.Tensor:
        tensor = torch.from_numpy(array)
        if self.torch_device.type == "cuda":
            return tensor.pin_memory().to(self.torch_device, non_blocking=True)
        return tensor.to(self.torch_device)

    def mixed_precision(self, enabled: bool = True) -> torch.autocast:
        """For training. float16 would need loss scaling, so devices without bfloat16 train in float32."""
        if self.torch_device.type == "cuda" and self.dtype != torch.float32:
            native = torch.cuda.get_device_capability(self.torch_device) >= (8, 0)
        else:
            native = self.dtype == torch.bfloat16
        return torch.autocast(self.torch_device.type, torch.bfloat16, enabled=enabled and native)

    @contextmanager
    def seeded(self, *key: int) -> Iterator[None]:
        """Make the block repeatable, and leave the caller's random state as it was."""
        gpus = [self.torch_device] if self.torch_device.type == "cuda" else []
        with torch.random.fork_rng(gpus), torch.backends.cudnn.flags(enabled=True, deterministic=True):
            torch.manual_seed(int(np.random.SeedSequence(key).generate_state(1)[0]))
            yield


def keep_freed_memory() -> None:
    """Left alone, glibc hands each batch's activations back to the system, and they are paged in again."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)


def every_gpu() -> list[str]:
    return [f"cuda:{index}" for index in range(torch.cuda.device_count())]


def choose_device(name: str = "auto", precision: Precision = "auto") -> Device:
    available = ["cuda"] * torch.cuda.is_available() + ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    numbered = every_gpu()
    if name not in ("auto", *available, *numbered):
        raise HcftError(f"This machine has no device '{name}'. It has: {', '.join(available + numbered)}.")
    place = torch.device(available[0] if name == "auto" else name)
    return Device(place, torch.float32 if precision == "float32" else _fastest_dtype(place))


def _fastest_dtype(place: torch.device) -> torch.dtype:
    if place.type == "cpu":  # Where bfloat16 is emulated, it is slower than float32.
        return torch.bfloat16 if has_bfloat16() else torch.float32
    return torch.float16  # As fast as bfloat16, whose features on a GPU stray below a cosine of 0.999.
