"""Writing many PNG files of tissue."""

from pathlib import Path

from imagecodecs import PNG, png_encode

from napari_hcft.slides.slide import Pixels


def write_png(path: Path, pixels: Pixels) -> None:
    """Tissue hardly compresses, so trying hard would take three times as long to save a twentieth."""
    path.write_bytes(png_encode(pixels, level=1, strategy=PNG.STRATEGY.RLE, filter=PNG.FILTER.UP))
