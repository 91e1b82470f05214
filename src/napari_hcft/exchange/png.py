"""Writing many PNG files of tissue."""

from pathlib import Path

import numpy as np
from imagecodecs import PNG, png_encode
from numpy.typing import ArrayLike


def write_png(path: Path, pixels: ArrayLike) -> None:
    """Tissue hardly compresses, so trying hard would take three times as long to save a twentieth."""
    path.write_bytes(png_encode(np.asarray(pixels), level=1, strategy=PNG.STRATEGY.RLE, filter=PNG.FILTER.UP))
