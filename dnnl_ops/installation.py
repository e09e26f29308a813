"""Finds and loads the files that the installer built or copied."""

import ctypes
import os
from functools import cache
from importlib import import_module
from importlib.metadata import distribution
from pathlib import Path


def native_directory() -> Path:
    """The libraries and the device's sources.

    Asked of the installer's records, not of `__file__`: Python started in a checkout imports the
    checkout's package, which holds nothing built.
    """
    return Path(str(distribution("dnnl-ops").locate_file("dnnl_ops/_native")))


def load_library(path: Path | str) -> ctypes.CDLL:
    """Load a library so that it runs on torch's OpenMP threads. Raises OSError if it does not load."""
    _expose_openmp()
    return ctypes.CDLL(str(path))


@cache
def _expose_openmp() -> None:
    """Our libraries look for OpenMP in the global scope, where not every torch puts its runtime."""
    import_module("torch")
    process = ctypes.CDLL(None)
    if hasattr(process, "GOMP_parallel"):
        return
    runtime = "libgomp.so.1"  # for a torch that was built without OpenMP
    if function := getattr(ctypes.CDLL("libtorch_cpu.so", os.RTLD_NOLOAD), "GOMP_parallel", None):
        found = (ctypes.c_char_p * 4)()  # a Dl_info, which starts with the file's name
        ctypes.CDLL("libdl.so.2").dladdr(function, found)
        runtime = os.fsdecode(found[0] or runtime)
    ctypes.CDLL(runtime, os.RTLD_GLOBAL)
