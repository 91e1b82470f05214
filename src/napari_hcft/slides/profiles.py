"""ICC profiles, which say what a scanner's stored values look like."""

import io
import logging
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms


def to_srgb(pixels: NDArray[np.uint8], profile: bytes | None) -> NDArray[np.uint8]:
    """Pixels of any shape (..., 3) as a screen should show them. With no usable profile, as they are."""
    transform = _transform(profile) if profile else None
    if transform is None or not pixels.size:
        return pixels
    picture = Image.fromarray(pixels.reshape(1, -1, 3))
    return np.array(transform.apply(picture)).reshape(pixels.shape)


@lru_cache(maxsize=8)  # A transform is slow to build, and a cohort has few scanners.
def _transform(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.getOpenProfile(io.BytesIO(profile))
        intent = ImageCms.Intent(ImageCms.getDefaultIntent(source))
        # Without its one-pixel cache, a transform can be shared between threads.
        return ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), "RGB", "RGB", intent, ImageCms.Flags.NOCACHE
        )
    except (ImageCms.PyCMSError, ValueError) as error:
        logging.getLogger(__name__).warning(
            "A slide's ICC profile cannot be used (%s), so its stored colours are shown.", error
        )
        return None
