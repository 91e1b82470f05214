"""Many slides' tissue masks on one page, to be checked at a glance."""

import math
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from napari_hcft.files import writing

_SIDE, _CAPTION, _ACROSS, _PER_PAGE = 256, 22, 8, 96


def write_contact_sheets(folder: Path, pictures: Sequence[tuple[str, Path]]) -> None:
    """Pages `01.jpg`, `02.jpg` and so on, in the order given."""
    for old in sorted(folder.glob("[0-9][0-9]*.jpg"))[math.ceil(len(pictures) / _PER_PAGE) :]:
        old.unlink()
    font = ImageFont.load_default(13)
    for number, start in enumerate(range(0, len(pictures), _PER_PAGE), 1):
        some = pictures[start : start + _PER_PAGE]
        rows = math.ceil(len(some) / _ACROSS)
        page = Image.new("RGB", (_ACROSS * (_SIDE + 4), rows * (_SIDE + _CAPTION)), "white")
        for place, (caption, path) in enumerate(some):
            left, top = place % _ACROSS * (_SIDE + 4), place // _ACROSS * (_SIDE + _CAPTION)
            ImageDraw.Draw(page).text((left + 2, top + 4), caption[:34], "black", font)
            with Image.open(path) as picture:
                page.paste(picture, (left, top + _CAPTION))
        with writing(folder / f"{number:02}.jpg") as temporary:
            page.save(temporary, "JPEG", quality=85)
