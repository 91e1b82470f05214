"""Microns per pixel (mpp): what a file states, and when a user's value takes its place."""

import logging
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from napari_hcft.errors import HcftError, some_of

# Scanners' "20x" is anywhere from 0.48 to 0.52 mpp, and their pixels are square to within a percent.
_TOLERANCE = 0.05
_ONE_MAGNIFICATION = 1.15


class PixelSize(NamedTuple):
    """In microns."""

    x: float
    y: float

    @property
    def is_square(self) -> bool:
        return same_mpp(self.x, self.y)


def same_mpp(first: float, second: float) -> bool:
    return abs(first / second - 1) <= _TOLERANCE


def believable(mpp: float) -> bool:
    """Whether a microscope could have this pixel size. An image editor's 72 dpi is 353."""
    return 0.05 <= mpp <= 16


def first_believable(sizes: Iterable[PixelSize | None]) -> PixelSize | None:
    for size in sizes:
        if size and believable(size.x):
            return size if believable(size.y) else PixelSize(size.x, size.x)
    return None


def slides_given_mpp(stated: Mapping[str, float | None], given: float) -> set[str]:
    """Choose the slides that one pixel size, given for a whole batch, is meant for.

    If some files state no pixel size, it is for those. If all do, it can only be a correction, and is for
    all. Files of several magnifications cannot all be corrected to one, so that is refused.

    Parameters
    ----------
    stated
        Each slide's own pixel size, or None, by its id.
    given
        The user's value.

    Returns
    -------
    set of str
        The ids of the slides that take `given`.
    """
    known = {name: mpp for name, mpp in stated.items() if mpp is not None}
    others = [f"{name} ({mpp:.3g})" for name, mpp in known.items() if not same_mpp(mpp, given)]
    log = logging.getLogger(__name__)
    if len(known) < len(stated):
        if others:
            log.warning(
                "--slide-mpp %g is used for the slides that state no pixel size. These keep their own: %s. "
                "To correct them, give them apart from the rest.",
                given,
                some_of(others),
            )
        return set(stated) - set(known)
    if others and max(known.values()) / min(known.values()) > _ONE_MAGNIFICATION:
        raise HcftError(
            f"These slides state pixel sizes from {min(known.values()):.3g} to {max(known.values()):.3g} µm, "
            f"so it is unclear which of them --slide-mpp {given:g} should correct: {some_of(others)}. "
            "Leave it out, or give only the slides whose files are wrong."
        )
    if others:
        log.warning("--slide-mpp %g is used in place of the pixel size of %s.", given, some_of(others))
    return set(stated)
