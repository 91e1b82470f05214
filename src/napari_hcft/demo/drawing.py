"""Drawing a piece of tissue that looks like H&E: amounts of two stains first, and colour last."""

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from napari_hcft.slides.slide import Pixels

MPP = 1.0

Field = NDArray[np.float32]

# Optical density of each stain in red, green and blue.
_HAEMATOXYLIN = np.array([0.68, 0.86, 0.30], np.float32)
_EOSIN = np.array([0.10, 0.82, 0.42], np.float32)
_GLASS = 244
_FINE = 2  # Shapes are drawn this much larger and then shrunk, which smooths their edges.


@dataclass(frozen=True)
class Cells:
    """A kind of cell. Lengths are in microns, and stain runs from 0 to 255."""

    spacing: float
    radius: tuple[float, float]
    elongation: tuple[float, float]
    stain: tuple[int, int]
    cytoplasm: tuple[int, int] = (0, 0)
    """Haematoxylin and eosin behind the nuclei."""


_FIBROBLASTS = Cells(26, (1.3, 1.9), (2.2, 3.6), (110, 170))
_LYMPHOCYTES = Cells(8, (2.0, 2.7), (1.0, 1.15), (160, 215), (22, 50))
_GLAND = Cells(7, (2.0, 2.6), (1.2, 1.6), (135, 180), (28, 88))
_TUMOUR = Cells(12.5, (2.8, 5.2), (1.0, 1.7), (105, 200), (40, 78))
_REACTIVE = Cells(12, (3.0, 4.0), (1.0, 1.3), (110, 175), (36, 74))


class Section:
    """One synthetic slide."""

    def __init__(self, side: int, rng: np.random.Generator) -> None:
        self._side = side
        self._rng = rng
        self._stains = [Image.new("L", (side * _FINE,) * 2) for _ in "HE"]
        self._pens = [ImageDraw.Draw(stain) for stain in self._stains]
        self._tissue = self._blob(np.full(2, side / 2), 0.39 * side, roughness=0.07)
        self._free = self._tissue
        self._draw_stroma()

    def add_tumour(self, radius: float) -> shapely.Polygon:
        """Large, uneven, crowded nuclei. Returns the outline."""
        return self._nest(radius, _TUMOUR)

    def add_hard_negative(self, radius: float) -> None:
        """A benign nest whose nuclei are nearly as large as a tumour's, but even."""
        self._nest(radius, _REACTIVE)

    def add_lymphocytes(self, radius: float) -> None:
        self._nest(radius, _LYMPHOCYTES)

    def add_gland(self, radius: float) -> None:
        outline = self._claim(radius)
        self._fill(outline, _GLAND.cytoplasm)
        self._fill(outline.buffer(-15), (0, 6))
        if ring := outline.buffer(-5).boundary:
            places = shapely.line_interpolate_point(ring, np.arange(0, ring.length, _GLAND.spacing))
            self._nuclei(shapely.get_coordinates(places), _GLAND)

    def add_fat(self, radius: float) -> None:
        for centre in self._scatter(self._claim(radius), 36, jitter=0.12):
            self._fill(self._blob(centre, self._rng.uniform(13, 17), roughness=0.05), (0, 4))

    def pixels(self) -> Pixels:
        """The picture, stained a little differently each time, as laboratories do."""
        haematoxylin, eosin = (
            np.asarray(stain.reduce(_FINE).filter(ImageFilter.GaussianBlur(0.5)), np.float32)
            for stain in self._stains
        )
        haematoxylin = haematoxylin * (1 + 0.16 * self._noise(1.5)) * self._rng.uniform(0.6, 1.3) / 105
        eosin = (
            eosin * (1 + 0.09 * self._noise(2.5) + 0.1 * self._noise(90)) * self._rng.uniform(0.6, 1.3) / 135
        )
        density = haematoxylin[..., None] * _HAEMATOXYLIN + eosin[..., None] * _EOSIN
        return (_GLASS * np.exp(-density.clip(0))).astype(np.uint8)

    def _noise(self, grain: float) -> Field:
        coarse = self._rng.standard_normal((int(self._side / grain) + 2,) * 2, np.float32)
        return np.asarray(Image.fromarray(coarse).resize((self._side,) * 2, Image.Resampling.BICUBIC))

    def _blob(self, centre: np.ndarray, radius: float, roughness: float = 0.12) -> shapely.Polygon:
        angles = np.linspace(0, 2 * np.pi, 72, endpoint=False)
        waves = sum(
            self._rng.uniform(0, 2 / k) * np.cos(k * angles + self._rng.uniform(0, 7)) for k in range(2, 8)
        )
        radii = radius * (1 + roughness * waves)
        return shapely.Polygon(centre + np.stack([radii * np.cos(angles), radii * np.sin(angles)], axis=1))

    def _claim(self, radius: float) -> shapely.Polygon:
        """A patch of stroma that nothing else uses, or an empty one if there is no room."""
        places = self._scatter(self._free.buffer(-1.15 * radius), 16)
        if not len(places):
            return shapely.Polygon()
        outline = self._blob(self._rng.choice(places), radius)
        self._free = self._free.difference(outline.simplify(3))
        return outline

    def _scatter(self, area: shapely.Geometry, spacing: float, jitter: float = 0.22) -> np.ndarray:
        """Points that fill an area about evenly."""
        if area.is_empty:
            return np.empty((0, 2))
        left, top, right, bottom = area.bounds
        x, y = np.meshgrid(np.arange(left, right, spacing), np.arange(top, bottom, 0.87 * spacing))
        x[::2] += spacing / 2
        points = np.stack([x.ravel(), y.ravel()], axis=1) + self._rng.normal(0, jitter * spacing, (x.size, 2))
        return points[shapely.contains_xy(area, *points.T)]

    def _fill(self, area: shapely.Geometry, amounts: tuple[int, int]) -> None:
        for part in shapely.get_parts(area) if area else ():
            for pen, amount in zip(self._pens, amounts, strict=True):
                pen.polygon((shapely.get_coordinates(part) * _FINE).ravel().tolist(), amount)

    def _nest(self, radius: float, cells: Cells) -> shapely.Polygon:
        outline = self._claim(radius)
        self._fill(outline, cells.cytoplasm)
        self._nuclei(self._scatter(outline, cells.spacing), cells)
        return outline

    def _nuclei(self, centres: np.ndarray, cells: Cells, angles: np.ndarray | None = None) -> None:
        count, rng = len(centres), self._rng
        turn = np.exp(1j * (rng.uniform(0, np.pi, count) if angles is None else angles))[:, None]
        around = np.linspace(0, 2 * np.pi, 12, endpoint=False)
        ellipses = np.cos(around) * rng.uniform(*cells.elongation, (count, 1)) + 1j * np.sin(around)
        outlines = (centres @ [1, 1j])[:, None] + ellipses * rng.uniform(*cells.radius, (count, 1)) * turn
        for outline, stain in zip(
            (outlines * _FINE).view(float), rng.integers(*cells.stain, count), strict=True
        ):
            self._pens[0].polygon(outline.tolist(), int(0.8 * stain), int(stain))

    def _draw_stroma(self) -> None:
        """Collagen fibres, and the thin nuclei between them, following one smooth flow."""
        self._fill(self._tissue, (8, 66))
        flow = 1.1 * self._noise(260)

        def direction(points: np.ndarray) -> np.ndarray:
            x, y = points.astype(int).clip(0, self._side - 1).T
            return flow[y, x]

        path = [self._scatter(self._tissue.buffer(-4), 10, jitter=0.5)]
        for _ in range(4):
            angle = direction(path[-1]) + self._rng.normal(0, 0.22, len(path[0]))
            step = path[-1] + 9 * np.stack([np.cos(angle), np.sin(angle)], axis=1)
            path.append(np.where(shapely.contains_xy(self._tissue, *step.T)[:, None], step, path[-1]))
        for fibre, amount in zip(
            np.hstack(path) * _FINE, self._rng.integers(14, 135, len(path[0])), strict=True
        ):
            self._pens[1].line(fibre.tolist(), int(amount), 2 * _FINE)
        centres = self._scatter(self._tissue.buffer(-6), _FIBROBLASTS.spacing, jitter=0.5)
        self._nuclei(centres, _FIBROBLASTS, direction(centres))
