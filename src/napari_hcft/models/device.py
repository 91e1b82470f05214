"""Choosing where to compute, in what precision, and how many patches at a time."""

import ctypes
import logging
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache

import loky
import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from napari_hcft.errors import HcftError
from napari_hcft.models.gpus import cuda_names, why_no_cuda, why_unusable
from napari_hcft.models.kernels.cpu import has_bfloat16
from napari_hcft.settings import Precision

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
        if self.kind == "cuda":
            name = torch.cuda.get_device_name(self.torch_device)
        elif self.kind == "mps":
            name = "Apple GPU"
        else:
            threads = torch.get_num_threads()
            name = "CPU with 1 thread" if threads == 1 else f"CPU with {threads} threads"
        return f"{name}, {dtype_name(self.dtype)}"

    @property
    def kind(self) -> str:
        """One of cuda, mps and cpu."""
        return self.torch_device.type

    @property
    def readers(self) -> int:
        """How many decode tiles at once. CUDA needs many to keep it fed."""
        if self.kind == "cuda":  # Unlike os, loky heeds the limits of SLURM and of containers.
            return min(_MAX_READERS, loky.cpu_count())
        return 2 if self.kind == "mps" else 1 + torch.get_num_threads() // 16

    @property
    def has_cudnn(self) -> bool:
        """AMD's GPUs also go by the name of CUDA."""
        return self.kind == "cuda" and not torch.version.hip

    def batch_size(self, side: int) -> int:
        pixels = _BATCH_PIXELS.get(self.kind, _CPU_BATCH_PIXELS_PER_THREAD * torch.get_num_threads())
        return max(1, pixels // side**2)

    @property
    def spare_bytes(self) -> int:
        """How much may be kept on the device, to save output it again. A CPU has the system's disk cache."""
        return torch.cuda.mem_get_info(self.torch_device)[0] // 2 if self.kind == "cuda" else 0

    @property
    def memory_format(self) -> torch.memory_format:
        """For images. On MPS, channels last gives batch norm wrong gradients (pytorch/pytorch#175189)."""
        return torch.contiguous_format if self.kind == "mps" else torch.channels_last

    def staging(self, shape: tuple[int, ...]) -> np.ndarray:
        """Room for pixels. For CUDA it is pinned, so that readers fill what the GPU copies from."""
        if self.kind != "cuda":
            return np.empty(shape, np.uint8)
        with torch.cuda.device(self.torch_device):  # Or a reader's thread would open the first GPU too.
            return torch.empty(shape, dtype=torch.uint8, pin_memory=True).numpy()

    def upload(self, array: np.ndarray) -> torch.Tensor:
        tensor = torch.from_numpy(array)
        if self.kind == "cuda":
            return tensor.pin_memory().to(self.torch_device, non_blocking=True)
        return tensor.to(self.torch_device)

    @property
    def trains_in_bfloat16(self) -> bool:
        """float16 would need loss scaling, so devices without bfloat16 train in float32."""
        if self.kind == "cuda" and self.dtype != torch.float32:
            return torch.cuda.get_device_capability(self.torch_device) >= (8, 0)
        return self.dtype == torch.bfloat16

    def mixed_precision(self, enabled: bool = True) -> torch.autocast:
        """For training."""
        return torch.autocast(self.kind, torch.bfloat16, enabled=enabled and self.trains_in_bfloat16)

    @contextmanager
    def reproducible(self) -> Iterator[None]:
        """Within the block, cuDNN's results repeat, and its float32 is not rounded to TF32."""
        with ExitStack() as stack:
            if self.kind == "cuda":
                stack.enter_context(
                    torch.cuda.device(self.torch_device)
                )  # Or streams open the first GPU too.
                stack.enter_context(
                    torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
                )
            yield

    def forked_random_state(self) -> AbstractContextManager[None]:
        """After the block, the random state is as it was before."""
        if self.kind == "cpu":
            return torch.random.fork_rng([])
        return torch.random.fork_rng([self.torch_device], device_type=self.kind)

    @contextmanager
    def seeded(self, *key: int) -> Iterator[None]:
        """Make a block of training repeatable, and leave the caller's random state as it was."""
        with self.forked_random_state(), self.reproducible(), ExitStack() as stack:
            if self.kind == "cuda":  # The fused kernels for attention add up their gradients in any order.
                stack.enter_context(sdpa_kernel(SDPBackend.MATH))
            torch.manual_seed(int(np.random.SeedSequence(key).generate_state(1)[0]))
            yield


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def is_out_of_memory(error: Exception) -> bool:
    """Only CUDA has an exception of its own for it. MPS raises a plain RuntimeError."""
    signs = ("out of memory", "Invalid buffer size")
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)


def keep_freed_memory() -> None:
    """Left alone, glibc hands each batch's activations back to the system, and they are paged in again."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)


def choose_device(name: str = "auto", precision: Precision = "auto") -> Device:
    """The device of this name, which has run a kernel if it is a GPU. `auto` is the first GPU that can."""
    torch_device = torch.device(_usable(name))
    return Device(torch_device, torch.float32 if precision == "float32" else _fastest_dtype(torch_device))


def candidates(name: str) -> list[str]:
    """The devices that a name may stand for, best first. None of them is opened."""
    if name == "cpu":
        return [name]
    cuda = cuda_names()
    present = [*cuda, "mps", "cpu"] if torch.backends.mps.is_available() else [*cuda, "cpu"]
    if name in present:
        return [name]
    if cuda and name in ("auto", "cuda"):
        current = cuda.pop(torch.cuda.current_device())  # A Python user may have chosen one.
        return [current, *cuda, "cpu"] if name == "auto" else [current, *cuda]
    if name == "auto":
        return present
    message = f"This machine has no device '{name}'. It has: {', '.join(present)}."
    if not cuda and (cause := why_no_cuda()):
        message += f" {cause}"
    raise HcftError(message)


@cache  # So that each GPU is tried, and each warning given, once.
def _usable(name: str) -> str:
    log, problems = logging.getLogger(__name__), []
    names = candidates(name)
    if name == "auto" and names == ["cpu"] and (cause := why_no_cuda()):
        problems.append(cause)
    for each in names:
        if each != "cpu" and (cause := why_unusable(each)):
            problems.append(cause)
            continue
        if problems:
            log.warning("Using %s. %s", each, "\n".join(problems))
        return each
    raise HcftError("\n".join(problems))


def _fastest_dtype(torch_device: torch.device) -> torch.dtype:
    if torch_device.type == "cpu":  # Where bfloat16 is emulated, it is slower than float32.
        return torch.bfloat16 if has_bfloat16() else torch.float32
    return torch.float16  # As fast as bfloat16, whose features on a GPU stray below a cosine of 0.999.
