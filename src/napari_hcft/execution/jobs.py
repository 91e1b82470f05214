"""Running a function in a process of its own, so that a window stays live whatever befalls the work.

`multiprocessing` is not used because it runs the user's main script again in the child.
"""

import logging
import os
import pickle
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from typing import Any

import psutil

from napari_hcft.errors import HcftError
from napari_hcft.progress import Progress

_SECONDS_BETWEEN_PROGRESS = 0.1
_COMMAND = "from napari_hcft.execution.jobs import serve; serve()"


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
        request = pickle.dumps((work, urgent))
        self._cancelled = False
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _COMMAND], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        threading.Thread(target=self._relay, args=(request, listen), daemon=True).start()

    @property
    def pid(self) -> int:
        return self._process.pid

    def tell(self, message: object) -> None:
        """From now on, `progress` returns this to `work`."""
        with suppress(OSError, ValueError):  # The job has just ended.
            assert self._process.stdin
            pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()

    def cancel(self) -> None:
        """Stop at once. This is safe, since every file is written whole or not at all."""
        self._cancelled = True
        self._process.kill()

    def _relay(self, request: bytes, listen: Callable[[Any], None]) -> None:
        ended = None
        with suppress(EOFError, OSError, pickle.UnpicklingError), self._process as process:
            assert process.stdin
            assert process.stdout
            process.stdin.write(request)
            process.stdin.flush()
            while not isinstance(message := pickle.load(process.stdout), Ended):
                listen(message)
            ended = message
        died = "The worker was stopped from outside, perhaps for lack of memory. Finished work is saved."
        listen(ended or (Ended(cancelled=True) if self._cancelled else Ended(error=died)))


def serve() -> None:
    """The child's side. It ends as soon as the parent is gone."""
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must not enter the channel.
    inbox = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # On Windows, a read pending on stdin blocks imports.
    work, urgent = pickle.load(inbox)
    if not urgent:
        if sys.platform == "win32":
            psutil.Process().nice(psutil.BELOW_NORMAL_PRIORITY_CLASS)
        else:
            os.nice(10)
    sent_at, told = 0.0, None

    def listen() -> None:
        nonlocal told
        with suppress(EOFError):
            while True:
                told = pickle.load(inbox)
        os._exit(0)

    def send(message: object) -> None:
        pickle.dump(message, channel)
        channel.flush()

    def report(news: object) -> object:
        nonlocal sent_at
        if not isinstance(news, Progress) or news.finished:
            send(news)
        elif time.monotonic() - sent_at > _SECONDS_BETWEEN_PROGRESS:
            sent_at = time.monotonic()
            send(news)
        return told

    threading.Thread(target=listen).start()
    heard = BufferingHandler(sys.maxsize)
    logging.getLogger("napari_hcft").handlers = [heard, logging.StreamHandler()]
    try:
        result = work(progress=report)
        send(Ended(result, warnings=tuple(dict.fromkeys(record.getMessage() for record in heard.buffer))))
    except (HcftError, OSError) as error:
        send(Ended(error=str(error)))
    except Exception as error:
        traceback.print_exc()
        send(Ended(error=f"Something unexpected went wrong ({error!r}). The terminal has the details."))
    finally:
        os._exit(0)
