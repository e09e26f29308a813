"""Keeps forked children from hanging.

GNU OpenMP's threads do not survive a fork, but its record of them does, and a child that starts a parallel
region waits for them for ever. We use threads where PyTorch uses none, so a program that forks safely without
us may not with us. The cure is to end the forking thread's team first: each process then starts a new one.
"""

import ctypes
import os
from contextlib import suppress
from pathlib import Path

_SOFT_PAUSE = 1
_FORKED_WITHOUT_EXEC = 0x40  # of the flags in /proc/PID/stat


def _forked_from_openmp() -> bool:
    """Whether this process may have inherited a team, in a fork that came before this module did."""
    with suppress(OSError):
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
        if flags & _FORKED_WITHOUT_EXEC:
            return b"/libgomp" in Path(f"/proc/{os.getppid()}/maps").read_bytes()
    return False


team_is_lost = _forked_from_openmp()  # If so, our kernels must stay on one thread.
_team_survived = False


def _before() -> None:
    global _team_survived
    _team_survived = False
    if team_is_lost:  # Ending it would wait for the lost threads.
        return
    # torch loads its runtime into the global scope, which is where our libraries find it.
    for name in (None, "libgomp.so.1"):
        with suppress(OSError):
            runtime = ctypes.CDLL(name, os.RTLD_NOLOAD)
            if hasattr(runtime, "GOMP_parallel"):
                pause = getattr(runtime, "omp_pause_resource_all", None)  # from GCC 9
                _team_survived = pause is None or pause(_SOFT_PAUSE) != 0
                return


def _in_child() -> None:
    global team_is_lost
    team_is_lost = team_is_lost or _team_survived


os.register_at_fork(before=_before, after_in_child=_in_child)
