"""Reading slides' patches ahead of their use, fast enough to feed a GPU.

Threads wait for each other between tiles, so beyond a few, each has a process of its own that reads for it.
If such a process cannot start, or its first block differs from a thread's, the threads read by themselves.
"""

import logging
import os
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import count, groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_hcft.errors import SlideError
from napari_hcft.execution.pipes import Channel, ChildProcess, PipeClosedError
from napari_hcft.slides.grid import Grid
from napari_hcft.slides.opening import open_slide
from napari_hcft.slides.slide import Coords, Damage, Pixels, Slide, neighbourhoods, room

MOST_THREADS = 2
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


class _ProcessesUnusableError(Exception):
    """The fault is with the reader processes, and not with a slide."""


class Readers:
    def __init__(self, count: int, allocate: Callable[[tuple[int, ...]], Pixels] = room) -> None:
        self.failure: str | None = None
        """Why reader processes gave way to threads, if they did."""
        self._allocate = allocate
        self._most_ahead = count + count // 2
        self._wants_processes = count > MOST_THREADS
        self._readers: defaultdict[int, _Reader] = defaultdict(_Reader)
        self._processes: defaultdict[int, _ReaderProcess] = defaultdict(_ReaderProcess)
        self._checked = False
        self._checking = threading.Lock()
        self._pool = ThreadPoolExecutor(count)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        for reader in self._readers.values():
            reader.close()
        for process in self._processes.values():
            process.close()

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
        thread, pixels = threading.get_ident(), self._allocate(request.shape)
        if self._wants_processes and not self.failure:
            try:
                damaged = self._processes[thread].read(request, pixels)
                self._check_first_block(request, pixels)
                if not self.failure:
                    return Block(rows, pixels, damaged)
            except _ProcessesUnusableError as error:
                with self._checking:
                    self._give_way(str(error))
        return Block(rows, pixels, self._readers[thread].read(request, pixels))

    def _check_first_block(self, request: _Request, pixels: Pixels) -> None:
        """Other blocks wait for the answer. A process has survived this one, so a thread may read it."""
        with self._checking:
            if self._checked:
                return
            plain = room(request.shape)
            with closing(_Reader()) as reader:
                reader.read(request, plain)
            self._checked = True
            if not np.array_equal(pixels, plain):
                self._give_way("their pixels differ from a thread's")

    def _give_way(self, cause: str) -> None:
        if not self.failure:
            self.failure = cause
            logging.getLogger(__name__).warning(
                "Not using reader processes (%s). Going on with threads.", cause
            )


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
    """Started when first needed, and again after it has died."""

    def __init__(self) -> None:
        self._child: ChildProcess | None = None

    def read(self, request: _Request, pixels: Pixels) -> Damage:
        child = self._child or self._start()
        try:
            child.send(request)
            if isinstance(reply := child.receive(), SlideError):
                raise reply
            child.receive_raw(pixels.data)
        except PipeClosedError:
            self.close()
            raise SlideError(
                request.path, "the process that read it died. It may be damaged, or memory short."
            ) from None
        return reply

    def close(self) -> None:
        if self._child:
            self._child.kill()
            self._child.close()
            self._child = None

    def _start(self) -> ChildProcess:
        environment = {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OMP_NUM_THREADS": "1"}
        try:
            self._child = ChildProcess(serve, environment, detached=True)
            self._child.receive()
        except (OSError, PipeClosedError) as error:
            self.close()
            raise _ProcessesUnusableError(str(error) or "one ended as it started") from error
        return self._child


def serve(parent: Channel) -> None:
    """A reader process's life. It ends when its parent's does."""
    reader, pixels = _Reader(), room((0,))
    with suppress(PipeClosedError):
        parent.send("ready")
        while request := parent.receive():
            if pixels.shape != request.shape:
                pixels = room(request.shape)
            try:
                parent.send(reader.read(request, pixels), pixels.data)
            except SlideError as error:
                parent.send(error)
