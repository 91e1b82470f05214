"""A child process, and the pipes through which it and its parent send each other pickled messages.

`multiprocessing` is not used because it runs the user's main script again in the child.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, BinaryIO, cast

_PIPE_BYTES = 2**20


class PipeClosedError(Exception):
    """The process at the other end is gone."""


class Channel:
    """One end of a pair of pipes."""

    def __init__(self, incoming: BinaryIO, outgoing: BinaryIO) -> None:
        self._incoming, self._outgoing = incoming, outgoing

    def send(self, message: object, raw: memoryview | bytes = b"") -> None:
        """`raw` follows the message unpickled, for `receive_raw`."""
        pickled = pickle.dumps(message)
        try:
            self._outgoing.write(pickled)
            self._outgoing.write(raw)
            self._outgoing.flush()
        except (OSError, ValueError) as error:  # ValueError if this end has been closed.
            raise PipeClosedError from error

    def receive(self) -> Any:
        try:
            return pickle.load(self._incoming)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            raise PipeClosedError from error

    def receive_raw(self, buffer: memoryview) -> None:
        """Fill `buffer` straight from the pipe. A process pool would copy the bytes three times."""
        if self._incoming.readinto(buffer) != buffer.nbytes:  # type: ignore[attr-defined]
            raise PipeClosedError


class ChildProcess(Channel):
    """Calls `serve`, a module's function, in a new process, and gives it the other end of this channel.

    A `detached` child is out of reach of Ctrl+C, which is then for its parent to handle.
    """

    def __init__(
        self, serve: Callable[[Channel], None], environment: Mapping[str, str] = {}, *, detached: bool = False
    ) -> None:
        program = (
            f"from {__name__} import channel_to_parent; channel = channel_to_parent(); "
            f"from {serve.__module__} import {serve.__name__} as serve; serve(channel)"
        )
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # Buffered, whatever Python prints as it starts comes out too late to be taken for a message.
            env={**os.environ, "PYTHONUNBUFFERED": "", **environment},
            start_new_session=detached,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0) if detached else 0,
        )
        self.pid = self._process.pid
        super().__init__(cast(BinaryIO, self._process.stdout), cast(BinaryIO, self._process.stdin))
        if sys.platform == "linux":
            import fcntl

            with suppress(PermissionError):  # Each user has a quota.
                fcntl.fcntl(self._incoming, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        """Close the pipes, and wait for the process to end."""
        with suppress(OSError), self._process:
            pass


def channel_to_parent() -> Channel:
    """In the child, take the pipes away from standard input and output."""
    channel = Channel(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # Whatever a library prints must not enter the channel.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # On Windows, a read pending on stdin blocks imports.
    return channel
