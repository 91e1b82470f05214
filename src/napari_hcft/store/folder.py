"""Where everything in a study lives."""

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count, takewhile
from pathlib import Path

from filelock import FileLock, Timeout

from napari_hcft.errors import HcftError
from napari_hcft.files import UNFINISHED_SUFFIX, rename, temporary_name, write_text
from napari_hcft.store.finding import CONFIG_NAME
from napari_hcft.store.rounds import RoundFolder
from napari_hcft.store.tissue import TissueStore

_ABANDONED_AFTER_SECONDS = 600


class StudyFolder:
    def __init__(self, path: Path, shares_with: Path | None = None) -> None:
        """A run of a comparison is a study that takes its tissue and frozen features from another."""
        self.path = path
        self._shared = shares_with or path
        self.config = path / CONFIG_NAME
        self.entries = path / "slides.csv"
        self.verdicts = path / "verdicts"
        self.runs = path / "comparisons" / "runs"
        self.contact_sheets = path / "contact-sheets"
        self.tissue = TissueStore(self._shared)
        self._failures = path / "failures.json"
        self._sources = self._shared / "sources.json"
        self._lock = path / ".lock"

    def features(self, encoder_key: str, *, frozen: bool) -> Path:
        return (self._shared if frozen else self.path) / "features" / encoder_key

    def round(self, number: int) -> RoundFolder:
        return RoundFolder(self.path / "rounds" / str(number), number)

    def finished_rounds(self) -> list[RoundFolder]:
        return list(takewhile(lambda folder: folder.finished, map(self.round, count())))

    def read_failures(self) -> dict[str, dict[str, str]]:
        """By stage, then by slide: what went wrong the last time that it was tried."""
        return json.loads(self._failures.read_bytes()) if self._failures.exists() else {}

    def write_failures(self, failures: dict[str, dict[str, str]]) -> None:
        write_text(self._failures, json.dumps(failures, indent=1))

    def read_sources(self) -> dict[str, str]:
        """A digest of each slide's file, as it was when last opened for work."""
        return json.loads(self._sources.read_bytes()) if self._sources.exists() else {}

    def write_sources(self, sources: dict[str, str]) -> None:
        write_text(self._sources, json.dumps(sources, indent=1))

    def discard_rounds(self, first: int) -> None:
        """Remove round `first` and all after it, latest first, so that a crash leaves no gap."""
        started = list(takewhile(lambda folder: folder.path.exists(), map(self.round, count(first))))
        for folder in reversed(started):
            self.discard_features(folder)
            shutil.rmtree(rename(folder.path, folder.path.with_name(temporary_name())))

    def discard_features(self, folder: RoundFolder) -> None:
        """Remove the features of the encoder that a round tuned, if it tuned one."""
        if (tuning := folder.read_tuning()) and not tuning.quick:
            shutil.rmtree(self.features(tuning.encoder_key, frozen=False), ignore_errors=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Held while rounds are made. The system releases it if the process dies."""
        lock = FileLock(self._lock)
        try:
            lock.acquire(timeout=1)  # Long enough to outlast another process's look at `busy`.
        except Timeout:
            raise HcftError(f"{self.path}: another process is already running this study.") from None
        try:
            self._sweep()
            yield
        finally:
            lock.release()

    def stamp(self) -> tuple[object, ...]:
        """Changes whenever the settings, slides, masks or rounds do, and is quick to take."""
        watched = [
            self.config,
            self.entries,
            self._failures,
            self._sources,
            self.path / "masks",
            *self.path.glob("rounds/[0-9]*"),
        ]
        return (self.busy, *((path.name, path.stat().st_mtime_ns) for path in watched if path.exists()))

    @property
    def busy(self) -> bool:
        try:
            with FileLock(self._lock, timeout=0):
                return False
        except OSError as error:  # A read-only copy cannot be locked, and so cannot be running.
            return isinstance(error, Timeout)

    def _sweep(self) -> None:
        """Delete what killed processes were writing. Recent files may belong to a live one."""
        ours = (self.path / name for name in ("features", "rounds", "tissue"))
        for path in [path for folder in ours for path in folder.rglob(f".*{UNFINISHED_SUFFIX}")]:
            with suppress(OSError):
                if path.is_dir():
                    shutil.rmtree(path)
                elif time.time() - path.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                    path.unlink()
