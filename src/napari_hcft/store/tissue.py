"""Tissue masks and thumbnails. Detected masks are a cache; painted ones are a person's work."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from napari_hcft.errors import HcftError
from napari_hcft.files import copy_file, writing
from napari_hcft.slides.masks import mask_doubt
from napari_hcft.slides.slide import Pixels
from napari_hcft.slides.tissue import Tissue

_THUMBNAIL_SIDE = 256
_NO_TISSUE = "#5A7D8C"


class TissueStore:
    def __init__(self, study: Path) -> None:
        self._detected = study / "tissue"
        self.painted_folder = study / "masks"

    def thumbnail(self, slide: str) -> Path:
        return self._detected / f"{slide}.jpg"

    def overlay(self, slide: str) -> Path:
        """The thumbnail, veiled where no tissue was detected."""
        return self._detected / "overlays" / f"{slide}.jpg"

    def read_detected(self, slide: str, source: str | None = None) -> Tissue | None:
        """Given a `source`, None unless it was detected in what that describes."""
        with suppress(OSError, KeyError, SyntaxError), Image.open(self._detected / f"{slide}.png") as picture:
            if source in (None, picture.info["source"]):
                return _as_tissue(picture)
        return None

    def doubt(self, slide: str) -> float | None:
        return self._notes(slide).get("doubt")

    def origin(self, slide: str, content: str | None) -> tuple[int, int] | None:
        """Kept here so that QuPath's outlines can be placed when the slide is out of reach."""
        origin = self._notes(slide, content).get("origin")
        return origin and tuple(origin)

    def write_detected(
        self, slide: str, source: str, tissue: Tissue, overview: Pixels, origin: tuple[int, int]
    ) -> None:
        picture = Image.fromarray(overview)
        picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
        mask = Image.fromarray(tissue.mask).convert("L").resize(picture.size, Image.Resampling.BOX)
        greyed = Image.blend(picture, Image.new("RGB", picture.size, _NO_TISSUE), 0.6)
        for path, content in (
            (self.thumbnail(slide), picture),
            (self.overlay(slide), Image.composite(picture, greyed, mask)),
        ):
            with writing(path) as temporary:
                content.save(temporary, "JPEG", quality=85)
        notes = {"doubt": mask_doubt(np.asarray(picture), np.asarray(mask) > 0), "origin": origin}
        _write_mask(self._detected / f"{slide}.png", tissue, source=source, notes=json.dumps(notes))

    def _notes(self, slide: str, content: str | None = None) -> dict[str, Any]:
        with suppress(OSError, SyntaxError), Image.open(self._detected / f"{slide}.png") as picture:
            if picture.info.get("source", "").startswith(content or ""):
                return json.loads(picture.info.get("notes", "{}"))
        return {}

    def painted(self, contents_of_ids: Mapping[str, str | None]) -> dict[str, Path]:
        """The painted masks, by their slides' content. Format 1 named a mask after its slide's id alone."""
        masks: dict[str, Path] = {}
        for path in self.painted_folder.glob("[!.]*.png"):
            if named := re.search(r"\.([0-9a-f]{16})$", path.stem):
                masks[named[1]] = path
            else:
                masks.setdefault(contents_of_ids.get(path.stem) or path.stem, path)
        return masks

    def read_earlier(self, digest: str) -> Tissue | None:
        """A painted mask that has since been replaced."""
        return next(map(read_painted, self.painted_folder.glob(f"earlier/*.{digest}.png")), None)

    def write_painted(self, slide: str, content: str, tissue: Tissue | None, old: Path | None) -> Path | None:
        """Keep a painted mask, or, given None, go back to the detected one. The `old` one is set aside."""
        path = self.painted_folder / f"{slide}.{content}.png"
        if old:
            copy_file(old, self.painted_folder / "earlier" / f"{slide}.{mask_digest(old)}.png")
        if tissue is not None:
            _write_mask(path, tissue)
        if old and (tissue is None or old != path):
            old.unlink()
        return None if tissue is None else path


def mask_digest(path: Path) -> str:
    return sha256(path.read_bytes()).hexdigest()[:16]


def read_painted(path: Path) -> Tissue:
    try:
        with Image.open(path) as picture:
            return _as_tissue(picture)
    except KeyError:
        raise HcftError(
            f"{path}: has no scale. Move it out, and bring it in with `hcft update --masks`."
        ) from None
    except (OSError, SyntaxError) as error:
        raise HcftError(f"{path}: is damaged ({error}). Restore it, or delete it and paint again.") from error


def _as_tissue(picture: Image.Image) -> Tissue:
    return Tissue(np.asarray(picture.convert("L")) > 0, float(picture.info["downsample"]))


def _write_mask(path: Path, tissue: Tissue, **texts: str) -> None:
    info = PngInfo()
    for name, text in ({"downsample": str(tissue.downsample)} | texts).items():
        info.add_text(name, text)
    with writing(path) as temporary:
        Image.fromarray(tissue.mask).save(temporary, "PNG", pnginfo=info, compress_level=1)
