"""What stored results record of the slides that made them. A result is current only while this matches."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import BaseModel

from napari_hcft.errors import SlideError
from napari_hcft.slides.opening import fingerprint, main_file
from napari_hcft.store.json_files import read_json, write_json


class Revision(NamedTuple):
    """All that a slide's patches depend on, besides the study's settings. It is stored as its text."""

    content: str | None
    """The fingerprint of the slide's file, which is the slide's identity. None if it has never been read."""
    mpp: str | None
    """The pixel size that was given for it."""
    mask: str | None
    """A digest of its painted mask."""

    def __str__(self) -> str:
        return f"{self.content} {self.mpp} {self.mask}"

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*(None if part == "None" else part for part in text.split()))


class SlideVersion(BaseModel):
    """A slide as it was when something was made from it."""

    label: str
    pixels: str

    @property
    def content(self) -> str | None:
        return Revision.parse(self.pixels).content


class _File(BaseModel):
    stamp: tuple[int, int, int]
    content: str


class _Files(BaseModel):
    files: dict[str, _File] = {}


class Fingerprints:
    """`sources.json`: each slide file's fingerprint, taken again only when its size or times change."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._known = read_json(path, _Files) or _Files()
        self._unsaved = False

    def of(self, folder: Path, file: str) -> str | None:
        """If the file is out of reach, the last one that was taken of it."""
        known = self._known.files.get(file)
        with suppress(SlideError, OSError):
            status = main_file(folder / file).stat()
            stamp = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            if not known or known.stamp != stamp:
                known = self._known.files[file] = _File(stamp=stamp, content=fingerprint(folder / file))
                self._unsaved = True
        return known.content if known else None

    def save(self) -> None:
        if self._unsaved:
            with suppress(OSError):  # A read-only study takes them again next time.
                write_json(self._path, self._known)
            self._unsaved = False
