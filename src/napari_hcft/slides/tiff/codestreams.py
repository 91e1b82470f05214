"""What the header of a JPEG or JPEG 2000 tile says, where the TIFF's tags cannot be trusted."""

import struct

import numpy as np
from PIL import Image

from napari_hcft.slides.slide import Pixels

_JPEG_FRAME_MARKERS = (0xFFC0, 0xFFC1, 0xFFC2)
_JPEG2000_START = b"\xff\x4f"
_JPEG2000_SIZE_MARKER = 0xFF51


def shrunken_jpeg(data: bytes, size: tuple[int, int], shrink: int, *, stored_as_rgb: bool) -> Pixels | None:
    """Decode a JPEG of `size` without its fine detail. Of our libraries, only Pillow asks libjpeg to.

    Returns None if it holds anything but 8-bit colour at that size: Pillow would write past its buffer.
    """
    frame = _segment(data, _JPEG_FRAME_MARKERS)
    if frame[:6] != struct.pack(">BHHB", 8, size[1], size[0], 3):
        return None
    shrunken = (size[0] // shrink, size[1] // shrink)
    colours = "RGB" if stored_as_rgb else ""
    return np.asarray(Image.frombytes("RGB", shrunken, data, "jpeg", "RGB", colours, shrink, 0))


def jpeg2000_is_subsampled(data: bytes) -> bool:
    """Whether its chroma is subsampled. The decoder takes that to mean YCbCr, and returns RGB."""
    components = _segment(_codestream(data), (_JPEG2000_SIZE_MARKER,))[36:]
    return max(components[1::3] + components[2::3], default=1) > 1


def jpeg2000_names_its_colours(data: bytes) -> bool:
    """Whether it is wrapped in JP2 boxes. A bare codestream does not say what its channels are."""
    return not data.startswith(_JPEG2000_START)


def _codestream(data: bytes) -> bytes:
    return data[max(0, data.find(_JPEG2000_START + b"\xff\x51")) :]


def _segment(data: bytes, markers: tuple[int, ...]) -> bytes:
    """The content of the first header segment with one of these markers. Empty if there is none."""
    position = 2
    while position + 4 <= len(data) and data[position] == 0xFF:
        marker, length = struct.unpack_from(">HH", data, position)
        if marker in markers:
            return data[position + 4 : position + 2 + length]
        position += 2 + length
    return b""
