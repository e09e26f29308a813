"""Contestants that live in another process, and still take their turns among ours."""

import atexit
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from dnnl_ops.bench.contest import CannotRun
from dnnl_ops.measure.text import first_line
from dnnl_ops.measure.timing import Contestant, wait_for_idle_threads

# The child imports from where its parent does.
START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"

# In the worker: the latest contestant under each name.
_hosted: dict[str, Contestant] = {}


class Worker:
    """A child process that calls the functions it is sent."""

    def __init__(self, command: Sequence[str] = ()) -> None:
        """`command` starts a process that calls `serve`. By default, that is this Python."""
        self._process = subprocess.Popen(
            command or [sys.executable, "-c", START, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the parent, which ends the child on its way out.
        )
        atexit.register(self.close)

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        atexit.unregister(self.close)

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        try:
            self._process.stdin.write(pickle.dumps((function, args)))
            self._process.stdin.flush()
            result, error = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            raise CannotRun(f"its process ended with status {self._process.wait()}") from None
        if error:
            raise CannotRun(error)
        return result

    def host(self, name: str, prepare: Callable[[], Contestant]) -> Contestant:
        """Set a contestant up over there, in place of the last one called `name`."""
        self.call(_prepare, name, prepare, torch.get_num_threads())
        return _Guest(self, name)


class _Guest(Contestant):
    def __init__(self, worker: Worker, name: str) -> None:
        super().__init__(partial(worker.call, _result, name))
        self._sample = partial(worker.call, _sample, name)

    def sample(self, seconds: float | None = None) -> float:
        wait_for_idle_threads()
        return self._sample(seconds)


def _prepare(name: str, prepare: Callable[[], Contestant], threads: int) -> None:
    _hosted.pop(name, None)
    torch.set_num_threads(threads)
    _hosted[name] = prepare()


def _result(name: str) -> Any:
    return _hosted[name].result()


def _sample(name: str, seconds: float | None) -> float:
    mean = _hosted[name].sample(seconds)
    wait_for_idle_threads()
    return mean


def serve() -> None:
    """The worker's main loop. When the parent ends, the end of its requests stops it with EOFError."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not mix with the replies.
    while True:
        function, args = pickle.load(sys.stdin.buffer)
        try:
            reply = pickle.dumps((function(*args), None))
        except Exception as error:
            reply = pickle.dumps((None, f"{type(error).__name__}: {first_line(error)}"))
        replies.write(reply)
        replies.flush()
