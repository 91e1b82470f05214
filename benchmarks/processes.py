"""Running each thing that is timed in a new process. For Linux."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HCFT = [sys.executable, "-m", "napari_hcft.cli"]


@dataclass(frozen=True)
class Run:
    seconds: float
    gigabytes: float
    output: str

    @property
    def result(self) -> Any:
        return json.loads(self.output.splitlines()[-1])


def measure(command: list[object], threads: int | None = None) -> Run:
    """From its start to its exit. With `threads`, it may use only that many cores."""
    cores = sorted(os.sched_getaffinity(0))[:threads]
    started = time.perf_counter()
    process = subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        cwd=Path(__file__).parent,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {command}")
    return Run(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9, output)


def call(python: object, function: str, *arguments: object, threads: int | None = None) -> Run:
    """Call "module.function" of this folder, which prints its result."""
    given = [str(each) if isinstance(each, Path) else each for each in arguments]
    code = f"import json, {function.split('.')[0]}; print(json.dumps({function}(*{given!r})))"
    return measure([python, "-c", code], threads)
