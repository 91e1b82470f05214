"""Sorting a TIFF's images into scenes, each with its pyramid. Labels and thumbnails belong to none."""

import math
from contextlib import suppress

import numpy as np
from tifffile import COMPRESSION, TiffFile

from napari_hcft.slides.pixel_size import same_mpp
from napari_hcft.slides.slide import MAX_SIDE, MAX_UNTILED_PIXELS, Pixels, room
from napari_hcft.slides.tiff.colours import reason_to_refuse
from napari_hcft.slides.tiff.metadata import TiffImage, read_images
from napari_hcft.slides.tiff.tiles import DECODING_ERRORS, Tiles, tile_size

Scene = list[TiffImage]
"""A pyramid's levels, finest first."""

# Scenes may be scanned at 10x and at 40x. A photograph of the whole glass is coarser still.
_MAX_SCENE_MPP_RATIO = 4.5
_SPOT_SIDE, _MAX_SPOT_SIDE = 16, 512
_MAX_SPOT_DIFFERENCE = 16
_MAX_HALVINGS = 10


def read_scenes(file: TiffFile) -> list[Scene]:
    """A file's scenes, in its order. There is at least one."""
    images = read_images(file)
    candidates = [image for image in images if not (file.is_ome and image.is_associated)] or images
    main, *others = sorted(candidates, key=lambda image: -image.area)
    scenes = [_own_pyramid(main)]
    for image in others:
        if image.is_associated:
            continue
        if (scene := _scene_of_level(image, scenes, file)) is not None:
            _add_level(scene, image)
        elif _is_scene(image, main, file):
            scenes.append(_own_pyramid(image))
    return sorted(scenes, key=lambda scene: images.index(scene[0]))


def largest_scene(scenes: list[Scene]) -> int:
    """The number, from 1, of the scene that a file's plain name stands for."""
    areas = [scene[0].area for scene in scenes]
    return areas.index(max(areas)) + 1


def sound_levels(scene: Scene) -> Scene:
    """libvips converts each JPEG 2000 level to YCbCr once more than the last, so only level 0 is right."""
    base = scene[0]
    if len(scene) > 1 and base.page.compression == COMPRESSION.JPEG_2000_LOSSY:
        ratio = base.size[0] / scene[1].size[0]
        if not _show_the_same(scene[1], base, ratio, spots_across=2):
            return [base]
    return scene


def reason_not_to_read(image: TiffImage) -> str | None:
    (width, height), (tile_width, tile_height) = image.size, tile_size(image.page)
    if reason := reason_to_refuse(image):
        return reason
    if max(width, height) > MAX_SIDE:
        return f"claims {width} x {height} pixels; the limit is {MAX_SIDE} a side."
    if tile_width * tile_height > MAX_UNTILED_PIXELS:
        return "is too large to read without tiles. Save it as a tiled pyramid."
    tile_count = math.ceil(width / tile_width) * math.ceil(height / tile_height)
    if any(len(plane.dataoffsets) < tile_count for plane in image.planes):
        return f"claims {width} x {height} pixels, but holds fewer."
    return None


def _own_pyramid(base: TiffImage) -> Scene:
    scene = [base]
    for image in base.sub_images():
        if not image.is_associated and _could_be_level(image, base):
            _add_level(scene, image)
    return scene


def _add_level(scene: Scene, image: TiffImage) -> None:
    if image.size[0] not in [level.size[0] for level in scene]:
        scene.append(image)
        scene.sort(key=lambda level: -level.area)


def _could_be_level(image: TiffImage, base: TiffImage) -> bool:
    """An untiled copy of a tiled image is a thumbnail. A padded level would give the wrong scale."""
    (width, height), (base_width, base_height) = image.size, base.size
    skew = abs(width * base_height - height * base_width)
    return (
        width < base_width
        and skew <= 2 * max(base.size)
        and image.page.is_tiled == base.page.is_tiled
        and not reason_not_to_read(image)
    )


def _scene_of_level(image: TiffImage, scenes: list[Scene], file: TiffFile) -> Scene | None:
    """The scene of which an image is a smaller copy. Where the file does not say, its pixels decide."""
    possible = [scene for scene in scenes if _could_be_level(image, scene[0])]
    if possible and len(scenes) == 1 and _is_stated_level(image, possible[0][0], file):
        return possible[0]
    # Scenes may look alike, so the one that comes just before the image is tried first.
    earlier = [scene for scene in possible if scene[0].page.index < image.page.index]
    for scene in sorted(earlier, key=lambda scene: -scene[0].page.index) or possible:
        same_scale = image.pixel_size and image.pixel_size == scene[0].pixel_size
        if file.is_ome and same_scale and not image.is_reduced:
            continue
        finer = [level for level in scene if level.area > image.area][-1]
        if _show_the_same(image, finer, finer.size[0] / image.size[0]):
            return scene
    return None


def _is_stated_level(image: TiffImage, base: TiffImage, file: TiffFile) -> bool:
    if image.is_reduced or file.is_svs:
        return True
    if file.is_ome or not (image.pixel_size and base.pixel_size):
        return False
    return same_mpp(image.pixel_size.x * image.size[0], base.pixel_size.x * base.size[0])


def _is_scene(image: TiffImage, main: TiffImage, file: TiffFile) -> bool:
    if image.is_reduced or file.is_svs:
        return False
    if image.pixel_size and main.pixel_size:
        if image.pixel_size.x > _MAX_SCENE_MPP_RATIO * main.pixel_size.x:
            return False
        if file.is_ome:
            return True
    if image.channel_count != main.channel_count or _is_padded_level(image, main):
        return False
    # OME lists each image on purpose. Elsewhere, a small one without tiles is a label or a thumbnail.
    return image.page.is_tiled or image.size == main.size or (file.is_ome and not main.page.is_tiled)


def _is_padded_level(image: TiffImage, base: TiffImage) -> bool:
    """Whether an image is `base` halved some times over, and then padded to whole tiles."""
    for halvings in range(1, _MAX_HALVINGS + 1):
        padding = np.subtract(image.size, np.divide(base.size, 2**halvings))
        fits = ((padding > -1) & (padding < tile_size(image.page))).all()
        if image.page.is_tiled and fits and _show_the_same(image, base, 2**halvings):
            return True
    return False


def _show_the_same(small: TiffImage, large: TiffImage, ratio: float, spots_across: int = 5) -> bool:
    """Whether two images have the same colours at some spots. One spot may differ, as a tile may be lost."""
    if reason_not_to_read(small) or reason_not_to_read(large):
        return False
    extent = np.divide(large.size, ratio)
    side = max(1, int(min(_SPOT_SIDE, *extent, _MAX_SPOT_SIDE / ratio)))
    shares = (np.argwhere(np.ones((spots_across, spots_across))) + 0.5) / spots_across
    corners = (shares * (extent - side)).astype(np.int64)
    small_colours = _mean_colours(small, corners, side)
    large_colours = _mean_colours(large, np.rint(corners * ratio).astype(np.int64), round(side * ratio))
    return bool((np.abs(small_colours - large_colours).max(axis=1) > _MAX_SPOT_DIFFERENCE).sum() <= 1)


def _mean_colours(image: TiffImage, corners: np.ndarray, side: int) -> np.ndarray:
    tiles, boxes = Tiles(image), room((len(corners), side, side, 3))

    def decode(column: int, row: int) -> Pixels | None:
        with suppress(*DECODING_ERRORS):
            return tiles.decode(column, row)
        return None

    tiles.fill(boxes, corners, decode)
    colours = boxes.mean(axis=(1, 2))
    # A tile that is missing reads as pure white, and is no evidence either way.
    if not tiles.stored.all():
        colours[(colours == 255).all(axis=1)] = np.nan
    return colours
