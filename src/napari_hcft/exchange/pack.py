"""The review pack's page, and the file of verdicts that it saves."""

import json
import secrets
import zlib
from base64 import b64encode
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image
from pydantic import BaseModel, Field, NonNegativeInt

from napari_hcft.errors import HcftError
from napari_hcft.files import write_text
from napari_hcft.slides import Slide

_SIGNATURE = b'<meta name="generator" content="napari-hcft review pack">'
_MAX_SIDE = 384
# As text, 200 patches of this size take 14.4 MB.
_MAX_PATCH_BYTES = 54_000
_JPEG_QUALITIES = (92, 80, 70, 60, 50, 35, 20, 10, 1)
_MAX_ANSWERS_BYTES = 16_000_000
_YEAR_3000_MS = 32_503_680_000_000


class Button(NamedTuple):
    title: str
    key: str
    colour: str = ""
    needs_label: bool = False


class Step(BaseModel):
    """One key press in a pack. Steps are only ever added, so a later save holds all of an earlier one."""

    id: str = Field(pattern="^[0-9a-f]{16}$")
    time: int = Field(ge=0, lt=_YEAR_3000_MS)
    """Milliseconds since 1970."""
    kind: Literal["verdict", "undo", "redo"]
    patch: NonNegativeInt
    choice: NonNegativeInt
    target: str
    """The id of the verdict that is undone or redone."""


class Answers(BaseModel):
    """What a pack saves."""

    pack: str = Field(pattern="^[0-9a-f]{16}$")
    reviewer: str = Field(min_length=1, max_length=200)
    steps: list[Step]
    checksum: int

    def expected_checksum(self) -> int:
        """As the page works it out. It is of the content, so that a mailer may change the line ends."""
        steps = (f"{s.id} {s.time} {s.kind} {s.patch} {s.choice} {s.target}" for s in self.steps)
        return zlib.crc32("\n".join([self.pack, self.reviewer, *steps]).encode())


def check_pack_path(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise HcftError(f"{path}: a pack is a web page, so its name must end in .html.")
    if path.exists() and not (path.is_file() and _is_pack(path)):
        raise HcftError(f"{path}: exists, and is not a pack. Choose a new name.")


def patch_pictures(slide: Slide, x: int, y: int, span: int, size: int) -> dict[str, Any] | None:
    """The patch at full detail, and the 3 x 3 patches around it at less. None if it is on a damaged tile."""
    assert slide.mpp is not None
    corner, side = np.array([x, y]), min(size, _MAX_SIDE)
    (patch,) = slide.read_patches(corner, span, side)
    if slide.is_damaged_at(corner, span, side):
        return None
    (surroundings,) = slide.read_patches(corner - span, 3 * span, min(3 * size, _MAX_SIDE))
    pictures = [Image.fromarray(slide.for_display(pixels)) for pixels in (patch, surroundings)]
    for quality in _JPEG_QUALITIES:
        files = [_jpeg(picture, quality) for picture in pictures]
        if sum(map(len, files)) <= _MAX_PATCH_BYTES:
            break
    texts = [b64encode(file).decode() for file in files]
    return {"picture": texts[0], "surroundings": texts[1], "microns": round(span * slide.mpp)}


def write_pack(
    path: Path, pack: str, title: str, buttons: Sequence[Button], patches: Sequence[dict[str, Any]]
) -> None:
    """Each of the `patches` has its `patch_pictures`, a `label` to accept and a `note`, perhaps empty."""
    environment = Environment(
        loader=PackageLoader("napari_hcft.exchange", "."), autoescape=True, undefined=StrictUndefined
    )
    content = {"id": pack, "buttons": [button._asdict() for button in buttons], "patches": patches}
    page = environment.get_template("pack.html").render(
        title=title, pack=content, nonce=secrets.token_hex(16)
    )
    write_text(path, page)


def read_answers(path: Path) -> Answers:
    if not path.is_file():
        raise HcftError(f"{path}: no such file.")
    if _is_pack(path):
        raise HcftError(f"{path}: is the pack itself. Merge the small file that its Save button writes.")
    if path.stat().st_size > _MAX_ANSWERS_BYTES:
        raise HcftError(f"{path}: is too large to be a pack's file of verdicts.")
    try:
        answers = Answers.model_validate(json.loads(path.read_bytes()))
    except (ValueError, RecursionError) as error:
        raise HcftError(f"{path}: is damaged, or is not a pack's file of verdicts. Save it again.") from error
    if answers.checksum != answers.expected_checksum():
        raise HcftError(f"{path}: was damaged or edited after the pack saved it. Save it again.")
    return answers


def _is_pack(path: Path) -> bool:
    with path.open("rb") as file:
        return _SIGNATURE in file.read(1000)


def _jpeg(picture: Image.Image, quality: int) -> bytes:
    picture.save(file := BytesIO(), "JPEG", quality=quality, optimize=True)
    return file.getvalue()
