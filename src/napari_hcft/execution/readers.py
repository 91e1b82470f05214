"""Reading slides' patches ahead of their use, fast enough to feed a GPU.

Threads wait for each other between tiles, so beyond a few, each has a process of its own that reads for it.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_hcft.errors import SlideError
from napari_hcft.slides.grid import Grid
from napari_hcft.slides.opening import open_slide
from napari_hcft.slides.slide import Coords, Damage, Pixels, Slide, neighbourhoods, room

_MOST_THREADS = 2
_PIPE_BYTES = 2**20
# Buffered, whatever it prints as it starts comes out only once that cannot be taken for a reply.
_CHILD_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": ""}
_READINGS = count()


@dataclass(frozen=True)
class Block:
    rows: NDArray[np.intp]
    """Of the grid, in rising order."""
    pixels: Pixels
    damaged: Damage


@dataclass(frozen=True)
class _Request:
    reading: int
    """New each time a slide is asked for, since its file may have been replaced."""
    path: Path
    coords: Coords
    span: int
    size: int

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.coords), self.size, self.size, 3


class Readers:
    def __init__(self, count: int, allocate: Callable[[tuple[int, ...]], Pixels] = room) -> None:
        self._allocate, self._most_ahead = allocate, count + count // 2
        self._new_reader = _ReaderProcess if count > _MOST_THREADS else _Reader
        self._readers: dict[int, _Reader | _ReaderProcess] = {}
        self._pool = ThreadPoolExecutor(count)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        for reader in self._readers.values():
            reader.close()

    def stream(self, slides: Iterable[tuple[Path, Grid]]) -> Iterator[Iterator[Block]]:
        """Each slide's blocks in turn. The next slides are begun while the last blocks of one are in use."""
        for _, blocks in groupby(self._ahead(slides), lambda begun: begun[0]):
            yield (block.result() for _, block in blocks)

    def _ahead(self, slides: Iterable[tuple[Path, Grid]]) -> Iterator[tuple[int, Future[Block]]]:
        begun: deque[tuple[int, Future[Block]]] = deque()
        for (path, grid), reading in zip(slides, _READINGS, strict=False):
            for rows in neighbourhoods(grid.coords, grid.span, grid.size):
                request = _Request(reading, path, grid.coords[rows], grid.span, grid.size)
                begun.append((reading, self._pool.submit(self._read, rows, request)))
                if len(begun) > self._most_ahead:
                    yield begun[0]
                    begun.popleft()[1].cancel()  # It is unread only if its slide was given up.
        yield from begun

    def _read(self, rows: NDArray[np.intp], request: _Request) -> Block:
        if (thread := threading.get_ident()) not in self._readers:
            self._readers[thread] = self._new_reader()
        pixels = self._allocate(request.shape)
        return Block(rows, pixels, self._readers[thread].read(request, pixels))


class _Reader:
    """Keeps the last slide open."""

    def __init__(self) -> None:
        self._open: dict[int, Slide] = {}

    def read(self, request: _Request, pixels: Pixels) -> Damage:
        if request.reading not in self._open:
            self.close()
            self._open[request.reading] = open_slide(request.path)
        slide = self._open[request.reading]
        slide.damaged = set()
        slide.fill_patches(pixels, request.coords, request.span)
        return slide.damaged

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


class _ReaderProcess:
    """Pixels come through a pipe straight into their place, which a process pool would copy thrice."""

    def __init__(self) -> None:
        self._process = self._started()

    def read(self, request: _Request, pixels: Pixels) -> Damage:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests
        assert replies
        try:
            pickle.dump(request, requests)
            requests.flush()
            if isinstance(reply := pickle.load(replies), SlideError):
                raise reply
            if replies.readinto(pixels.data) == pixels.nbytes:  # type: ignore[attr-defined]
                return reply
        except (EOFError, OSError, pickle.UnpicklingError):
            pass
        self.close()
        self._process = self._started()
        raise SlideError(request.path, "the process that read it died. It may be damaged, or memory short.")

    def close(self) -> None:
        with suppress(OSError), self._process:
            self._process.kill()

    @staticmethod
    def _started() -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))} | _CHILD_ENVIRONMENT,
            # Out of reach of Ctrl+C, which is for its parent to handle.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        if sys.platform == "linux" and process.stdout:
            import fcntl

            with suppress(PermissionError):  # Each user has a quota.
                fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        return process


def serve() -> None:
    """A reader process's life. It ends when its parent's does."""
    reader, pixels = _Reader(), room((0,))
    with suppress(EOFError, OSError), os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)  # What a library prints must not be taken for pixels.
        while request := pickle.load(sys.stdin.buffer):
            if pixels.shape != request.shape:
                pixels = room(request.shape)
            try:
                pickle.dump(reader.read(request, pixels), replies)
                replies.write(pixels.data)
            except SlideError as error:
                pickle.dump(error, replies)
            replies.flush()
