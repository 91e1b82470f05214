"""Where everything in a study lives."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from napari_hcft.errors import HcftError
from napari_hcft.files import UNFINISHED_SUFFIX, rename, temporary_name
from napari_hcft.finding import CONFIG_NAME
from napari_hcft.store.rounds import RoundFolder, RoundKind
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
        self.packs = path / "packs"
        self.failures = path / "failures.json"
        self.runs = path / "comparisons" / "runs"
        self.exports = path / "exports"
        self.contact_sheets = path / "contact-sheets"
        self.lock = path / ".lock"
        self.tissue = TissueStore(self._shared)
        self.sources = self._shared / "sources.json"
        self.format_1_slides = self._shared / "verdicts" / "format-1-slides.json"

    def features(self, encoder_key: str, *, frozen: bool) -> Path:
        return (self._shared if frozen else self.path) / "features" / encoder_key

    def round(self, number: int) -> RoundFolder:
        return RoundFolder(self.path / "rounds" / str(number), number)

    def rounds(self) -> list[RoundFolder]:
        """Every round that has a folder, finished or not, in order."""
        names = (path.name for path in self.path.glob("rounds/*/"))
        return [self.round(number) for number in sorted(int(name) for name in names if name.isdecimal())]

    def discard_rounds(self, first: int) -> None:
        """Remove round `first` and all after it, latest first, so that a crash leaves no gap."""
        for folder in reversed(self.rounds()):
            if folder.number >= first:
                self.discard_round(folder)

    def discard_round(self, folder: RoundFolder) -> None:
        if folder.path.exists():
            self.discard_features(folder)
            shutil.rmtree(rename(folder.path, folder.path.with_name(temporary_name())))

    def discard_features(self, folder: RoundFolder) -> None:
        """Remove the features of the encoder that a round tuned, if it tuned one."""
        plan, record = folder.find_plan(), folder.find_record()
        tuning = record.tuning if record else folder.read_tuning()
        if plan and plan.kind == RoundKind.FULL and tuning:
            shutil.rmtree(self.features(tuning.encoder_key, frozen=False), ignore_errors=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Held while rounds or scores are made. The system releases it if the process dies."""
        lock = FileLock(self.lock)
        try:
            lock.acquire(timeout=1)  # Long enough to outlast another process's look at `busy`.
        except Timeout:
            raise StudyBusy(
                f"{self.path}: another process is already running this study. "
                f"If none is, on any machine that shares the folder, delete {self.lock}."
            ) from None
        try:
            self._sweep()
            yield
        finally:
            lock.release()

    @property
    def busy(self) -> bool:
        try:
            with FileLock(self.lock, timeout=0):
                return False
        except OSError as error:  # A read-only copy cannot be locked, and so cannot be running.
            return isinstance(error, Timeout)

    def inputs_stamp(self) -> tuple[object, ...]:
        """Changes whenever the settings, the slides' table or the masks do, and is quick to take."""
        return _stamp(self.config, self.entries, self.tissue.painted_folder)

    def stamp(self) -> tuple[object, ...]:
        """Also changes with the rounds, the slides' known files, and when a verdict is undone."""
        results = _stamp(self.failures, self.sources, self.verdicts, *(each.path for each in self.rounds()))
        return (self.busy, *self.inputs_stamp(), *results)

    def _sweep(self) -> None:
        """Delete what killed processes were writing. Recent files may belong to a live one."""
        ours = (self.path / name for name in ("features", "rounds", "tissue"))
        for path in [path for folder in ours for path in folder.rglob(f".*{UNFINISHED_SUFFIX}")]:
            with suppress(OSError):
                if path.is_dir():
                    shutil.rmtree(path)
                elif time.time() - path.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                    path.unlink()


class StudyBusy(HcftError):
    """Another process holds the study's lock."""


def _stamp(*paths: Path) -> tuple[object, ...]:
    return tuple((path.name, path.stat().st_mtime_ns) for path in paths if path.exists())
