"""Connected regions of one colour in a slide's overview, and what tells a pen's mark from a stain."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Channels = NDArray[np.int16]
"""Red, green and blue, of shape (3, height, width)."""

MIN_TISSUE_TEXTURE = 2.5
_SAMPLED_PIXELS = 2000
_TEXTURE_STEP = 2
_SHAPE_PIXELS = 50_000
_MIN_EVENNESS, _MIN_LENGTH_IN_WIDTHS = 0.72, 3
_DULLING = 0.9
_RING = 6
_MIN_RING_SHARE = 0.25


@dataclass(frozen=True)
class Region:
    channels: Channels
    """The whole overview."""
    box: tuple[slice, slice]
    """Where the region lies, with a margin."""
    mask: Mask
    """Its pixels within `box`."""
    area: int

    @cached_property
    def _sample(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Rows and columns of some of its pixels, away from its edge if it is wide enough."""
        chosen = np.flatnonzero(~grown(~self.mask, _TEXTURE_STEP))
        if len(chosen) < self.area / 4:
            chosen = np.flatnonzero(self.mask)
        chosen = chosen[:: max(1, len(chosen) // _SAMPLED_PIXELS)]
        rows, columns = np.divmod(chosen, self.mask.shape[1])
        return rows + self.box[0].start, columns + self.box[1].start

    @cached_property
    def colour(self) -> NDArray[np.float64]:
        rows, columns = self._sample
        return np.median(self.channels[:, rows, columns], axis=1)

    @cached_property
    def _textures(self) -> NDArray[np.float64]:
        rows, columns = self._sample
        height, width = self.channels.shape[1:]

        def at(down: int, right: int) -> Channels:
            return self.channels[:, (rows + down).clip(0, height - 1), (columns + right).clip(0, width - 1)]

        twice_centre = 2 * at(0, 0)
        steps = _TEXTURE_STEP * np.array([(0, 1), (1, 0), (1, 1), (1, -1)])
        bends = [np.abs(at(*step) + at(*-step) - twice_centre).mean(axis=0) for step in steps]
        return np.min(bends, axis=0)

    @property
    def texture(self) -> float:
        """How much a typical pixel varies in its smoothest direction. Ink is smooth along the stroke."""
        return float(np.median(self._textures))

    @property
    def has_rough_parts(self) -> bool:
        return bool(np.quantile(self._textures, 0.75) >= 2 * MIN_TISSUE_TEXTURE)

    @cached_property
    def _depths(self) -> NDArray[np.float64]:
        """For an even sample of its pixels, the distance to its edge."""
        from scipy.ndimage import distance_transform_edt

        step = max(1, round(np.sqrt(self.area / _SHAPE_PIXELS)))
        mask = np.pad(self.mask[::step, ::step], 1)
        return (distance_transform_edt(mask)[mask] - 0.5) * step if mask.any() else np.full(1, 0.5)

    @property
    def greatest_width(self) -> float:
        """In pixels, leaving out the odd blot where strokes cross."""
        return 2 * float(np.quantile(self._depths, 0.98))

    @property
    def _mean_width(self) -> float:
        """Across a band, the distance to the edge is on average a quarter of the width."""
        return 4 * float(self._depths.mean())

    @property
    def is_solid(self) -> bool:
        """Whether it is free of holes and ragged edges, like a dot or a stroke."""
        return self._mean_width >= _MIN_EVENNESS * self.greatest_width

    @property
    def is_stroke(self) -> bool:
        """Whether it is long, solid and of even width, straight or not."""
        length = self.area / self._mean_width
        return self.is_solid and length >= _MIN_LENGTH_IN_WIDTHS * self._mean_width

    def tissue_around(self, tissue: Mask) -> "Region | None":
        """The tissue that borders it, or None if it lies mostly on glass."""
        blurred_edge = grown(self.mask, 2)
        ring = grown(blurred_edge, _RING - 2) & ~blurred_edge
        around = ring & tissue[self.box]
        area = int(np.count_nonzero(around))
        if area <= _MIN_RING_SHARE * np.count_nonzero(ring):
            return None
        return Region(self.channels, self.box, around, area)

    def is_duller_than(self, around: "Region") -> bool:
        """Ink dulls the detail beneath it. A band of dense stain has more detail than its surroundings."""
        return self.texture <= max(_DULLING * around.texture, MIN_TISSUE_TEXTURE)

    def paint(self, mask: Mask, value: bool) -> None:
        mask[self.box][self.mask] = value


def find_regions(mask: Mask, channels: Channels, min_area: int, most: int = 200) -> list[Region]:
    """The largest connected regions of a mask."""
    if np.count_nonzero(mask) < min_area:
        return []
    from scipy.ndimage import find_objects, label  # Slow to import, and most slides have no ink.

    labels, _ = label(mask)
    areas, boxes, regions = np.bincount(labels[mask]), find_objects(labels), []
    for number in np.argsort(-areas, kind="stable")[:most]:
        if areas[number] >= min_area:
            rows, columns = (
                slice(max(0, side.start - _RING), side.stop + _RING) for side in boxes[number - 1]
            )
            regions.append(
                Region(channels, (rows, columns), labels[rows, columns] == number, int(areas[number]))
            )
    return regions


def majority(mask: Mask) -> Mask:
    """Drops specks and closes pinholes."""
    return _neighbours(mask) > 4


def grown(mask: Mask, pixels: int = 1) -> Mask:
    for _ in range(pixels):
        mask = _neighbours(mask) > 0
    return mask


def _neighbours(mask: Mask) -> NDArray[np.uint8]:
    """How many pixels are set in the 3 x 3 square around each."""
    counts = mask.view(np.uint8)
    padded = np.concatenate([counts[:1], counts, counts[-1:]])
    counts = padded[:-2] + padded[1:-1] + padded[2:]
    padded = np.concatenate([counts[:, :1], counts, counts[:, -1:]], axis=1)
    return padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
