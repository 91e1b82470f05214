"""Work off the main thread, with its result delivered on it."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from qtpy.QtCore import QObject, Qt, Signal

from napari_hcft.errors import HcftError
from napari_hcft.execution.jobs import Ended, Job

Result = TypeVar("Result")


class Background(QObject):
    """One thread, so that work is done in the order given. What was given is finished even at exit."""

    failed = Signal(str)
    _done = Signal(object, object, object)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._thread = ThreadPoolExecutor(1)
        self._latest: dict[str, Future[Any]] = {}
        self._pending = 0
        self._done.connect(self._deliver, Qt.ConnectionType.QueuedConnection)

    @property
    def idle(self) -> bool:
        return not self._pending

    def run(
        self, work: Callable[[], Result], then: Callable[[Result], object] | None = None, *, topic: str = ""
    ) -> None:
        """Newer work on the same `topic` replaces older."""

        def announce(future: Future[Result]) -> None:
            with suppress(RuntimeError):  # The dock was closed meanwhile.
                self._done.emit(future, then, topic)

        self.forget(topic)
        future = self._thread.submit(work)
        if topic:
            self._latest[topic] = future
        self._pending += 1
        future.add_done_callback(announce)

    def awaits(self, topic: str) -> bool:
        return topic in self._latest

    def forget(self, topic: str) -> None:
        if future := self._latest.pop(topic, None):
            future.cancel()

    def _deliver(self, future: Future[Any], then: Callable[[Any], object] | None, topic: str) -> None:
        self._pending -= 1
        if topic:
            if self._latest.get(topic) is not future:
                return
            del self._latest[topic]
        try:
            result = future.result()
        except (HcftError, OSError) as error:
            self.failed.emit(str(error))
        else:
            if then:
                then(result)


def _cancel_all(jobs: dict[object, Job], *_: object) -> None:
    for job in jobs.values():
        job.cancel()


class Worker(QObject):
    """One job at a time, in a process of its own. The job ends when this object does."""

    started = Signal()
    message = Signal(object)
    ended = Signal(object)
    _heard = Signal(object, object)

    def __init__(self, parent: QObject, *, urgent: bool = False) -> None:
        super().__init__(parent)
        self._urgent = urgent
        self._jobs: dict[object, Job] = {}
        self._heard.connect(self._on_heard)
        self.destroyed.connect(partial(_cancel_all, self._jobs))

    @property
    def job(self) -> Job | None:
        return next(iter(self._jobs.values()), None)

    def start(self, work: Callable[..., Any], *, urgent: bool = False) -> None:
        self.abandon()
        token = object()

        def listen(message: object) -> None:
            with suppress(RuntimeError):  # The window was closed meanwhile.
                self._heard.emit(token, message)

        self._jobs[token] = Job(work, listen, urgent=urgent or self._urgent)
        self.started.emit()

    def cancel(self) -> None:
        """Stop the job. `ended` follows."""
        _cancel_all(self._jobs)

    def abandon(self) -> None:
        """Stop the job, and hear no more of it."""
        self.cancel()
        self._jobs.clear()

    def _on_heard(self, token: object, message: object) -> None:
        if token not in self._jobs:
            return
        if isinstance(message, Ended):
            self._jobs.clear()
            self.ended.emit(message)
        else:
            self.message.emit(message)
