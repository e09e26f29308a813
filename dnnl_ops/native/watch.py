"""The Python side of kernels/watch.h."""

import ctypes
from array import array
from collections.abc import Callable, Iterable
from functools import cache

from dnnl_ops.native import library, threads


@cache
def _unchanged(owner: ctypes.CDLL) -> Callable[..., int]:
    """It keeps the GIL, so that Python frees nothing that it is reading."""
    form = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int64, ctypes.c_char_p)
    return form(("dnnl_ops_unchanged", owner))


class Snapshot:
    """What some spans of memory hold now. Each is an address and a length."""

    def __init__(self, spans: Iterable[tuple[int, int]] = (), parts: Iterable["Snapshot"] = ()) -> None:
        self._spans, saved = array("q"), []
        for span in spans:
            self._spans.extend(span)
            saved.append(ctypes.string_at(*span))
        for part in parts:
            self._spans.extend(part._spans)
            saved.append(part._saved)
        self._saved: bytes = b"".join(saved)
        self._compare = _unchanged(library.library())
        self._arguments = self._spans.buffer_info()[0], len(self._spans) // 2, self._saved

    def holds(self) -> bool:
        return bool(self._compare(*self._arguments))


def digest(address: int, length: int) -> int:
    function = library.library().dnnl_ops_digest
    function.restype = ctypes.c_uint64
    return int(function(ctypes.c_void_p(address), ctypes.c_int64(length), threads()))
