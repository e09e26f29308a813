"""keep_memory(): have glibc keep freed blocks, so that the next large tensor pays no page faults."""

import ctypes
import warnings

# mallopt's parameters, from malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_SETTINGS = {
    _M_MMAP_MAX: 0,  # A block with a mapping of its own is unmapped when it is freed.
    _M_TRIM_THRESHOLD: -1,  # The heap's free end is never given back.
}


def keep_memory() -> None:
    """From now on, freed CPU memory stays with this process for reuse, instead of going back to the system.

    Large tensors then stop paying a page fault for every 4 KiB. The process stays at its peak size until it
    ends. This cannot be undone, and forked children inherit it. Outside the main thread, it holds for
    tensors under 64 MiB.
    """
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt is None or not all(mallopt(parameter, value) for parameter, value in _SETTINGS.items()):
        warnings.warn("keep_memory() has no effect: it needs glibc's malloc", RuntimeWarning, stacklevel=2)
