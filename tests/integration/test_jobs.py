"""Work in a process of its own."""

import importlib
import os
from functools import partial
from queue import SimpleQueue

import pytest

from napari_hcft.execution.jobs import Ended, Job

WORK = """
import logging, os, time

print("Printed on import.", flush=True)

def echo(ballast, progress):
    os.write(1, b"Printed by a library.")
    logging.getLogger("napari_hcft").warning("A warning.")
    while (told := progress("waiting")) is None:
        time.sleep(0.01)
    return told, len(ballast)
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    (tmp_path / "job_work.py").write_text(WORK)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    messages = SimpleQueue()
    work = partial(importlib.import_module("job_work").echo, bytes(2**21))  # More than a pipe holds.
    return lambda: (Job(work, messages.put, urgent=True), iter(lambda: messages.get(timeout=120), None))


def ending(messages):
    return next(message for message in messages if isinstance(message, Ended))


def test_a_job_hears_what_it_is_told_at_once_whatever_it_prints(start):
    job, messages = start()
    job.tell("hello")
    assert ending(messages) == Ended(("hello", 2**21), warnings=("A warning.",))
    job.tell("too late")


def test_a_cancelled_job_says_so(start):
    job, messages = start()
    assert next(messages) == "waiting"
    job.cancel()
    assert ending(messages) == Ended(cancelled=True)
