"""A heatmap as a picture for people, and as a TIFF of values for programs."""

from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from napari_hcft.files import writing
from napari_hcft.slides import Slide
from napari_hcft.slides.grid import Grid

_MIN_WIDTH = 480
_FOOTER = 64


def write_scaled_tiff(path: Path, cells: np.ndarray, cell_microns: float) -> None:
    """One pixel per cell, starting at the slide's corner, with NaN where there is no patch."""
    with writing(path) as temporary:
        resolution = (1e4 / cell_microns,) * 2
        tifffile.imwrite(
            temporary, cells, resolution=resolution, resolutionunit="CENTIMETER", compression="zlib"
        )


def heatmap_picture(
    slide: Slide, grid: Grid, values: np.ndarray, colours: NDArray[np.float64], title: str, side: int = 2048
) -> Image.Image:
    """The slide under its heatmap, above a title, a scale bar and a colour bar."""
    overview, downsample = slide.read_overview(max(slide.width, slide.height) / side)
    height, width = overview.shape[:2]
    table = (colours * 255).astype(np.uint8)
    steps = (np.nan_to_num(grid.raster(values)) * 255).astype(np.uint8)
    cells_per_pixel = downsample / grid.cell
    heat = Image.fromarray(table[steps]).transform(
        (width, height), Image.Transform.AFFINE, (cells_per_pixel, 0, 0, 0, cells_per_pixel, 0)
    )
    page = Image.new("RGB", (max(width, _MIN_WIDTH), height + _FOOTER), "white")
    page.paste(Image.fromarray(slide.for_display(overview)))
    page.paste(heat, mask=heat)
    _draw_footer(page, height, table, title, grid.slide_mpp * downsample)
    return page


def _draw_footer(page: Image.Image, top: int, table: NDArray[np.uint8], title: str, mpp: float) -> None:
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(16)
    pen.text((12, top + 8), title, "black", font)
    millimetres = 10 ** np.floor(np.log10(page.width / 3 * mpp / 1000))
    length = millimetres * 1000 / mpp
    pen.rectangle((12, top + 44, 12 + length, top + 48), "black")
    pen.text((20 + length, top + 46), f"{millimetres:g} mm", "black", font, "lm")
    bar, left = Image.fromarray(np.tile(table, (16, 1, 1))), page.width - len(table) - 32
    page.paste(bar, (left, top + 38), bar)
    pen.rectangle((left, top + 38, left + bar.width, top + 38 + bar.height), outline="grey")
    pen.text((left - 6, top + 46), "0", "black", font, "rm")
    pen.text((left + bar.width + 6, top + 46), "1", "black", font, "lm")
