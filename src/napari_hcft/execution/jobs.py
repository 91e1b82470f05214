"""Running a function in a process of its own, so that a window stays live whatever befalls the work."""

import logging
import os
import pickle
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from typing import Any

import psutil

from napari_hcft.errors import HcftError
from napari_hcft.execution.pipes import Channel, ChildProcess, PipeClosedError
from napari_hcft.progress import Progress

_SECONDS_BETWEEN_PROGRESS = 0.1


@dataclass(frozen=True)
class Ended:
    """A job's last message."""

    result: Any = None
    error: str = ""
    cancelled: bool = False
    warnings: tuple[str, ...] = ()

    @property
    def complaint(self) -> str:
        return self.error or "\n".join(self.warnings)


class Job:
    """Calls `work(progress=...)` in a new process. `work` must pickle.

    `listen` is called from a thread with what `work` reports, and last with one `Ended`.
    """

    def __init__(
        self, work: Callable[..., Any], listen: Callable[[Any], None], *, urgent: bool = False
    ) -> None:
        request = pickle.dumps((work, urgent))  # Here, so that the caller hears if it cannot be pickled.
        self._cancelled = False
        self._request_sent = threading.Event()
        self._process = ChildProcess(serve)
        threading.Thread(target=self._relay, args=(request, listen), daemon=True).start()

    @property
    def pid(self) -> int:
        return self._process.pid

    def tell(self, message: object) -> None:
        """From now on, `progress` returns this to `work`."""
        self._request_sent.wait()
        with suppress(PipeClosedError):  # The job has just ended.
            self._process.send(message)

    def cancel(self) -> None:
        """Stop at once. This is safe, since every file is written whole or not at all."""
        self._cancelled = True
        self._process.kill()

    def _relay(self, request: bytes, listen: Callable[[Any], None]) -> None:
        ended = None
        with suppress(PipeClosedError), closing(self._process):
            try:
                self._process.send(request)
            finally:
                self._request_sent.set()
            while not isinstance(message := self._process.receive(), Ended):
                listen(message)
            ended = message
        died = "The worker was stopped from outside, perhaps for lack of memory. Finished work is saved."
        listen(ended or (Ended(cancelled=True) if self._cancelled else Ended(error=died)))


def serve(parent: Channel) -> None:
    """The child's side. It ends as soon as the parent is gone."""
    work, urgent = pickle.loads(parent.receive())
    if not urgent:
        if sys.platform == "win32":
            psutil.Process().nice(psutil.BELOW_NORMAL_PRIORITY_CLASS)
        else:
            os.nice(10)
    sent_at, told = 0.0, None

    def listen() -> None:
        nonlocal told
        with suppress(PipeClosedError):
            while True:
                told = parent.receive()
        os._exit(0)

    def report(news: object) -> object:
        nonlocal sent_at
        if not isinstance(news, Progress) or news.finished:
            parent.send(news)
        elif time.monotonic() - sent_at > _SECONDS_BETWEEN_PROGRESS:
            sent_at = time.monotonic()
            parent.send(news)
        return told

    threading.Thread(target=listen).start()
    heard = BufferingHandler(sys.maxsize)
    logging.getLogger("napari_hcft").handlers = [heard, logging.StreamHandler()]
    try:
        result = work(progress=report)
        parent.send(
            Ended(result, warnings=tuple(dict.fromkeys(record.getMessage() for record in heard.buffer)))
        )
    except (HcftError, OSError) as error:
        parent.send(Ended(error=str(error)))
    except Exception as error:
        traceback.print_exc()
        parent.send(
            Ended(error=f"Something unexpected went wrong ({error!r}). The terminal has the details.")
        )
    finally:
        os._exit(0)
