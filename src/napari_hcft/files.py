"""Writing files so that a crash never leaves half of one, and a spreadsheet never runs a cell."""

import csv
import errno
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from napari_hcft.errors import HcftError

PathLike = str | os.PathLike[str]

UNFINISHED_SUFFIX = ".unfinished"
# Separators, what Windows forbids, dots at either end, and the first letter of Windows's device names.
_UNSAFE_IN_NAMES = re.compile(
    r'[<>:"/\\|?*%\x00-\x1f]|^\.|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$)).', re.I
)
_PATIENCE_SECONDS = 3
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def temporary_name() -> str:
    return f".{secrets.token_hex(8)}{UNFINISHED_SUFFIX}"


def rename(old: Path, new: Path) -> Path:
    """Windows refuses while any program has either open, as the viewer may for a moment."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return old.replace(new)
        except PermissionError as error:
            if time.monotonic() > deadline:
                raise OSError(
                    error.errno, "Cannot write this. Is it open in another program?", str(new)
                ) from error
            time.sleep(0.02)


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which takes the name `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(temporary_name())
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        rename(temporary, path)
    except OSError as error:
        if error.errno in _NO_ROOM:
            raise OSError(error.errno, "There is no room left to write", str(path)) from error
        raise
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def writing_folder(path: Path) -> Iterator[Path]:
    """Like `writing`, for a folder. It must be new or empty, so that old files never mix with new."""
    path = path.resolve()
    if path.exists() and not path.is_dir():
        raise HcftError(f"{path}: is a file. Choose a new folder.")
    path.mkdir(parents=True, exist_ok=True)
    with _only_writer(path) as lock:
        for abandoned in path.glob(f".*{UNFINISHED_SUFFIX}"):
            if abandoned.is_dir():
                shutil.rmtree(abandoned)
        if any(child != lock for child in path.iterdir()):
            raise HcftError(f"{path}: is not empty. Choose a new folder.")
        temporary = path / temporary_name()
        temporary.mkdir()
        try:
            yield temporary
            # Files last, since one of them may list the rest.
            for child in sorted(temporary.iterdir(), key=lambda child: (child.is_file(), child.name)):
                rename(child, path / child.name)
        finally:
            shutil.rmtree(temporary)


@contextmanager
def _only_writer(folder: Path) -> Iterator[Path]:
    from filelock import FileLock, Timeout  # Slow to import, and help needs this module.

    path = folder / ".writing.lock"
    lock = FileLock(path)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise HcftError(f"{folder}: another export is being written there. Choose a new folder.") from None
    try:
        yield path
    finally:
        lock.release()
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with writing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def copy_file(source: Path, path: Path) -> None:
    with writing(path) as temporary:
        shutil.copyfile(source, temporary)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with writing(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(map(_protect_cell, header))
        table.writerows(map(_protect_cell, row) for row in rows)


def _protect_cell(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unprotect_cell(cell: str) -> str:
    """Drop the apostrophe that `write_csv` puts before text that looks like a formula."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def file_name(text: str) -> str:
    """Users' text as one harmless file name on any system. Different texts get different names."""
    return _UNSAFE_IN_NAMES.sub(lambda match: f"%{ord(match[0]):02X}", text)


def existing_folder(folder: PathLike | None) -> Path | None:
    """As a whole path, if one is given."""
    if folder and not Path(folder).is_dir():
        raise HcftError(f"{folder}: no such folder.")
    return Path(folder).resolve() if folder else None
