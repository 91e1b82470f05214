"""What works on this machine, how fast, and what to install. It needs no network, no slides and no study."""

import platform
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tifffile

from napari_hcft.execution.readers import MOST_THREADS, Readers
from napari_hcft.models.device import Device, candidates
from napari_hcft.models.gpus import why_no_cuda, why_unusable
from napari_hcft.slides.grid import Grid
from napari_hcft.training.device_checks import (
    PATCH_SIZE,
    Check,
    attempt,
    drawn_patches,
    encoding_checks,
    patches_per_second,
    tuning_checks,
)

_PACKAGES = ("napari-hcft", "torch", "torchvision", "timm", "napari", "openslide-bin")
_QT_BINDINGS = ("PyQt6", "PySide6", "PyQt5")
_PATCHES_ACROSS = 16
_TILE = 240


def versions() -> dict[str, str]:
    system = {"system": f"{platform.system()} {platform.machine()}", "python": platform.python_version()}
    return system | {package: version(package) for package in _PACKAGES}


def viewer_advice() -> str | None:
    if any(map(find_spec, _QT_BINDINGS)):
        return None
    return 'The commands work without Qt. For the viewer, run: pip install "napari[pyqt6]"'


def gpu_checks(device_name: str) -> Iterator[Check]:
    """Whether each GPU that the name may stand for can run a kernel and, if not, what would mend that."""
    gpus = [name for name in candidates(device_name) if name != "cpu"]
    for name in gpus:
        yield Check(f"GPU: {name}", why_unusable(name))
    if not gpus and device_name == "auto" and (cause := why_no_cuda()):
        yield Check("GPU: cuda", cause)


def path_checks(device: Device) -> Iterator[Check]:
    """Each fast path of this device, checked as it is on first use, and timed beside the plain one."""
    yield from reading_checks(device)
    yield from encoding_checks(device)
    yield from tuning_checks(device)


def reading_checks(device: Device) -> Iterator[Check]:
    processes = max(device.readers, MOST_THREADS + 1)
    with TemporaryDirectory() as scratch:
        path = Path(scratch) / "drawn.tif"
        for name, count in ((f"{processes} reader processes", processes), ("one thread", 1)):
            yield attempt(f"Reading: {name}", partial(_time_readers, path, count, device))


def _time_readers(path: Path, count: int, device: Device) -> float:
    patch = drawn_patches(1)[0]
    if not path.exists():
        pixels = np.tile(patch, (_PATCHES_ACROSS, _PATCHES_ACROSS, 1))
        tifffile.imwrite(path, pixels, tile=(_TILE, _TILE), compression="jpeg", metadata=None)
    corners = PATCH_SIZE * np.array(list(np.ndindex(_PATCHES_ACROSS, _PATCHES_ACROSS)))
    slides = [(path, Grid(corners, PATCH_SIZE, PATCH_SIZE, slide_mpp=0.5))] * 2 * count
    with closing(Readers(count, device.staging)) as readers:

        def read_all() -> None:
            for blocks in readers.stream(slides):
                if any(block.damaged for block in blocks):
                    raise OSError("JPEG tiles cannot be decoded. Install imagecodecs again")

        read_all()
        if readers.failure:
            raise OSError(readers.failure)
        return patches_per_second(read_all, len(slides) * len(corners))
