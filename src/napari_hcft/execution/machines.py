"""Where work runs: in this process, in one process per GPU of this machine, or on a dask cluster."""

import logging
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, CancelledError, Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Self, TypeVar

from napari_hcft.errors import HcftError, SlideError
from napari_hcft.execution.batch import Outcome
from napari_hcft.progress import Progress, Reporter, Stage
from napari_hcft.settings import listed

if TYPE_CHECKING:
    from napari_hcft.models.device import Device

Result = TypeVar("Result")
Task = Callable[[str], Result]
"""Takes the name of the device to use. It must pickle."""

_CONNECT_SECONDS = 15
# A worker with several threads must not run two tasks at once: they share a device and a random state.
_ONE_TASK = threading.Lock()


class Machines:
    def __init__(self, device: str = "auto") -> None:
        """This process alone, which opens no socket. `open` gives the others."""
        self.scheduler: str | None = None
        self._names = [device]
        self._submit: Callable[[Task[Any]], Future[Any]] | None = None

    @classmethod
    @contextmanager
    def open(
        cls, device: str = "auto", scheduler: str | None = None, shared: Path | None = None
    ) -> Iterator[Self]:
        """`shared` is a folder that a cluster's workers must be able to see."""
        names = listed(device) or ["auto"]
        if scheduler and (len(names) > 1 or names == ["all"]):
            raise HcftError("With a scheduler, start one worker per GPU, and leave the device at auto.")
        if names == ["all"]:
            from napari_hcft.models.gpus import cuda_names

            names = cuda_names() or ["auto"]
        machines = cls(names[0])
        with ExitStack() as stack:
            if scheduler:
                machines.scheduler = scheduler
                machines._submit = stack.enter_context(_cluster(scheduler, names[0], shared))
            elif len(names) > 1:
                machines._names = names
                machines.check()
                machines._submit = stack.enter_context(_processes(names))
            yield machines

    def __str__(self) -> str:
        if self.scheduler:
            return f"{self.device}, with the workers of {self.scheduler}"
        if len(self._names) > 1:
            return f"{self.device}, and {len(self._names) - 1} more"
        return str(self.device)

    @property
    def name(self) -> str:
        """Of this process's device."""
        return self._names[0]

    @cached_property
    def device(self) -> "Device":
        """This process's. Asking for it loads torch."""
        from napari_hcft.models.device import choose_device

        return choose_device(self.name)

    @property
    def has_workers(self) -> bool:
        return self._submit is not None

    def check(self) -> None:
        """Raise unless every device is there. Only this process's own is opened."""
        from napari_hcft.models.device import candidates, choose_device

        choose_device(self.name)
        for name in self._names[1:]:
            candidates(name)

    def hand_out(
        self,
        tasks: Mapping[str, Task[Result]],
        stage: Stage,
        report: Reporter,
        weight: Callable[[str], float] = lambda name: 1,
    ) -> Outcome[str, Result]:
        """Have the workers do the tasks, the heaviest first. Results are in the order of `tasks`."""
        assert self._submit
        futures = {name: self._submit(tasks[name]) for name in sorted(tasks, key=weight, reverse=True)}
        names, done, total = {future: name for name, future in futures.items()}, 0.0, sum(map(weight, tasks))
        outcome: Outcome[str, Result] = Outcome()
        try:
            if tasks:
                report(Progress(stage, 0, total))
            for future in as_completed(names):
                try:
                    future.result()
                except SlideError as error:
                    outcome.failures[names[future]] = error
                except _lost_workers() as error:
                    raise HcftError(
                        f"The workers were lost at {names[future]}, perhaps for lack of memory. "
                        "Finished work is saved."
                    ) from error
                done += weight(names[future])
                report(Progress(stage, done, total))
        finally:
            for future in names:
                future.cancel()
        outcome.results = {name: futures[name].result() for name in tasks if name not in outcome.failures}
        return outcome


def _lost_workers() -> tuple[type[BaseException], ...]:
    from distributed import KilledWorker

    return BrokenExecutor, KilledWorker, CancelledError


@contextmanager
def _cluster(address: str, device: str, shared: Path | None) -> Iterator[Callable[[Task[Any]], Future[Any]]]:
    """If a worker dies, dask gives its task to another. TLS is set up in dask's own configuration."""
    from distributed import Client

    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise HcftError(f"{address}: no dask scheduler could be reached there ({error}).") from error
    with client:
        if not client.nthreads():
            logging.getLogger(__name__).warning("%s has no worker yet. Waiting for one.", address)
        executor = client.get_executor(pure=False)

        def submit(task: Task[Any]) -> Future[Any]:
            if client.status != "running":
                raise HcftError(f"{address}: the scheduler is gone. Finished work is saved.")
            return executor.submit(_on_worker, task, device, shared)

        yield submit


def _on_worker(task: Task[Result], device: str, shared: Path | None) -> Result:
    if shared and not shared.exists():
        raise HcftError(f"{shared}: a worker cannot see this folder. All must have it at the same path.")
    with _ONE_TASK:
        return task(device)


@contextmanager
def _processes(names: list[str]) -> Iterator[Callable[[Task[Any]], Future[Any]]]:
    """One process per device, reached through pipes. loky does not run the user's script again in them."""
    from loky import ProcessPoolExecutor, cpu_count

    # Or each would read with every core.
    share = {"LOKY_MAX_CPU_COUNT": str(max(1, cpu_count() // len(names)))}
    pools = [
        ProcessPoolExecutor(1, initializer=_die_with, initargs=(os.getpid(),), env=share | _only_gpu(name))
        for name in names
    ]
    idle: SimpleQueue[tuple[Any, str]] = SimpleQueue()
    for worker in zip(pools, names, strict=True):
        idle.put(worker)

    def relay(task: Task[Result]) -> Result:
        pool, name = idle.get()
        try:
            return pool.submit(_on_own_device, task, name).result()
        finally:
            idle.put((pool, name))

    with ThreadPoolExecutor(len(names)) as relays:
        try:
            yield lambda task: relays.submit(relay, task)
        finally:
            for pool in pools:
                pool.shutdown(kill_workers=True)


def _only_gpu(name: str) -> dict[str, str]:
    """The environment in which a process sees no GPU but this one, and so takes no memory on another."""
    if not name.startswith("cuda:"):
        return {}
    # AMD's variable outranks NVIDIA's. Where a scheduler has set either, "cuda:1" is the second in its list.
    variable = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in os.environ else "CUDA_VISIBLE_DEVICES"
    index, visible = name.removeprefix("cuda:"), listed(os.environ.get(variable, ""))
    return {variable: visible[int(index)] if visible else index}


def _on_own_device(task: Task[Result], name: str) -> Result:
    if not name.startswith("cuda:"):
        return task(name)
    from napari_hcft.models.device import choose_device

    try:
        choose_device("cuda")
    except HcftError as error:
        raise HcftError(
            f"Leave {name} out of --device. Its worker, which sees no other GPU, says: {error}"
        ) from None
    return task("cuda")


def _die_with(parent: int) -> None:
    import psutil

    def watch() -> None:
        psutil.Process(parent).wait()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
