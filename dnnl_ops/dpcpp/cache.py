"""Keeps the compiled runtime, one for each torch and each set of sources."""

import fcntl
import hashlib
import logging
import os
import shutil
import tempfile
from pathlib import Path

import torch

from dnnl_ops.dpcpp.compiler import GET_A_COMPILER, compile_runtime, find_compiler, library_name
from dnnl_ops.environment import cache_directory
from dnnl_ops.versions import require_torch

_LOG = logging.getLogger("dnnl_ops")
_SEAL_BYTES = hashlib.sha256().digest_size


def runtime_library() -> Path:
    """The path of the runtime, which is built now if no cache holds it."""
    require_torch("the dpcpp device")
    if built := _find_built():
        return built
    compiler = find_compiler()
    if compiler is None:
        raise RuntimeError(
            f"The dpcpp device is compiled on first use, and there is no C++ compiler: {GET_A_COMPILER}. "
            "For an image without one, run `dnnl-ops build` while making it. "
            "dnnl_ops.patch() needs no compiler."
        )
    try:
        return _build_in(cache_directory(), compiler)
    except OSError as error:
        spare = _spare_directory()
        _LOG.warning(
            "Cannot keep the dpcpp runtime in %s (%s), so it goes to %s. "
            "Set DNNL_OPS_CACHE_DIR to a writable directory.",
            cache_directory(),
            error.strerror,
            spare,
        )
    spare.mkdir(mode=0o700, exist_ok=True)
    if not _is_private(spare):
        raise RuntimeError(
            f"Other users can write to {spare}, so the dpcpp runtime cannot go there. "
            "Set DNNL_OPS_CACHE_DIR to a writable directory."
        )
    return _build_in(spare, compiler)


def describe() -> str:
    """One line on whether the device can be used. Builds nothing."""
    try:
        require_torch("the dpcpp device")
    except RuntimeError as error:
        return str(error)
    if built := _find_built():
        return f"built ({built})"
    if compiler := find_compiler():
        return f"not built yet: first use or `dnnl-ops build` compiles it with {compiler[0]}"
    return f"cannot be built: {GET_A_COMPILER}"


def _spare_directory() -> Path:
    return Path(tempfile.gettempdir(), f"dnnl-ops-{os.getuid()}")


def _is_private(directory: Path) -> bool:
    """Whether only this user can have put code there."""
    found = directory.lstat()
    return found.st_uid == os.getuid() and not found.st_mode & 0o022


def _is_whole(library: Path) -> bool:
    """A library ends with the hash of the rest of it: loading a damaged one would crash the process."""
    try:
        content = library.read_bytes()
    except OSError:
        return False
    return hashlib.sha256(content[:-_SEAL_BYTES]).digest() == content[-_SEAL_BYTES:]


def _find_built() -> Path | None:
    name = library_name()
    if _is_whole(library := cache_directory() / name):
        return library
    if not _can_write(cache_directory()):
        library = _spare_directory() / name
        if _is_whole(library) and _is_private(library.parent):
            return library
    return None


def _can_write(directory: Path) -> bool:
    try:
        nearest = next(path for path in (directory, *directory.parents) if path.exists())
        with tempfile.TemporaryFile(dir=nearest):
            return True
    except OSError:
        return False


def _build_in(directory: Path, compiler: list[str]) -> Path:
    """The lock dies with its process, and the library gets its name only when it is whole."""
    library = directory / library_name()
    directory.mkdir(parents=True, exist_ok=True)
    with open(library.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _is_whole(library):
            return library
        prefix = f"{library.stem}.building-"
        for abandoned in directory.glob(f"{prefix}*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        _LOG.warning("Building the dpcpp runtime for torch %s. This happens once.", torch.__version__)
        with tempfile.TemporaryDirectory(prefix=prefix, dir=directory) as scratch:
            output = Path(scratch, library.name)
            compile_runtime(compiler, output)
            content = output.read_bytes()
            output.write_bytes(content + hashlib.sha256(content).digest())
            output.replace(library)
    return library
