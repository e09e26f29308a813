"""oneDNN 3.x's C API, as far as pooling needs it."""

import ctypes
import mmap
import os
import weakref
from collections.abc import Sequence
from ctypes import byref, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from typing import Any, NamedTuple

import torch

from dnnl_ops.installation import load_library, native_directory
from dnnl_ops.native import Declined

# From dnnl_types.h.
DATA_TYPES = {torch.float32: 3, torch.int8: 5, torch.uint8: 6}
MAX, AVERAGE_WITH_PADDING, AVERAGE_WITHOUT_PADDING = 0x1FF, 0x2FF, 0x3FF
SRC, DST, WORKSPACE, SCRATCHPAD, DIFF_SRC, DIFF_DST = 1, 17, 64, 80, 129, 145
_TRAINING, _INFERENCE = 64, 96
_CPU = _IN_ORDER = _USER_SCRATCHPAD = 1
_UNIMPLEMENTED = 3
_QUERY_ARGUMENT = 255
_ROOM_BYTES = 64 << 20  # The library maps 47 MiB, and a primitive's code 256 KiB for each kernel.


class _Argument(ctypes.Structure):
    _fields_ = (("kind", c_int), ("memory", c_void_p))


class Pooling(NamedTuple):
    """One pooling primitive, in oneDNN's terms: dilation counts from zero."""

    algorithm: int
    dtype: torch.dtype
    source: tuple[tuple[int, ...], tuple[int, ...]]  # sizes and strides
    target: tuple[tuple[int, ...], tuple[int, ...]]
    stride: tuple[int, ...]
    kernel: tuple[int, ...]
    dilation: tuple[int, ...]
    padding_before: tuple[int, ...]
    padding_after: tuple[int, ...]


def _path() -> str:
    if named := os.environ.get("DNNL_OPS_LIBRARY"):
        return named
    private = native_directory() / "onednn" / "libdnnl_ops_onednn.so"
    if not private.exists():
        raise FileNotFoundError("this build of dnnl-ops has none: name a libdnnl 3.x in DNNL_OPS_LIBRARY")
    return str(private)


def _version(library: ctypes.CDLL) -> tuple[int, ...]:
    library.dnnl_version.restype = ctypes.POINTER(c_int * 3)
    return tuple(library.dnnl_version().contents)


@cache
def _load() -> ctypes.CDLL | str:
    """The library, or why there is none."""
    try:
        library = load_library(_path())
        if (major := _version(library)[0]) != 3:
            return f"{_path()} is oneDNN {major}.x, and 3.x is needed"
        library.dnnl_primitive_desc_query_md.restype = c_void_p
        library.dnnl_memory_desc_get_size.restype = c_size_t
        library.dnnl_memory_set_data_handle.argtypes = [c_void_p, c_void_p]
        # Its own cache would keep 1,024 primitives, of up to 70 KB each, after ours has dropped them.
        library.dnnl_set_primitive_cache_capacity(0)
    except (OSError, AttributeError, ImportError) as error:
        return f"oneDNN did not load: {error}"
    return library


def require_room() -> None:
    """oneDNN crashes if it is refused memory while it loads or generates code, as under `ulimit -v`."""
    try:
        mmap.mmap(-1, _ROOM_BYTES, mmap.MAP_PRIVATE).close()
    except OSError:
        raise Declined("too little memory is left for oneDNN: raise the process's limit") from None


def library() -> ctypes.CDLL:
    """Call this before making each primitive. Raises Declined if there is no library, or no room."""
    if not _load.cache_info().currsize:
        require_room()
    loaded = _load()
    if isinstance(loaded, str):
        raise Declined(loaded)
    require_room()
    return loaded


def version() -> str:
    return ".".join(map(str, _version(library())))


def _check(status: int, function: str) -> None:
    if status:
        raise RuntimeError(f"oneDNN's {function} failed with status {status}")


def _dims(values: Sequence[int]) -> "ctypes.Array[c_int64]":
    return (c_int64 * 12)(*values)


def _destroy(handles: list[tuple[Any, c_void_p]]) -> None:
    for destroy, handle in reversed(handles):
        destroy(handle)


class Primitive:
    """A primitive with its own stream, memory objects and scratchpad. Only one thread may use it.

    `kind` is "inference", "training" (forward, with a workspace) or "backward". `arguments` names the
    buffers that `run` is given, in order.
    """

    def __init__(self, pooling: Pooling, kind: str, arguments: Sequence[int]) -> None:
        self._library = library()
        self._handles: list[tuple[Any, c_void_p]] = []
        weakref.finalize(self, _destroy, self._handles).atexit = False

        engine = self._create("engine", "engine_create", _CPU, c_size_t(0))
        self._stream = self._create("stream", "stream_create", engine, _IN_ORDER)
        descriptor = self._describe(pooling, kind, engine)
        self._primitive = self._create("primitive", "primitive_create", descriptor)

        self._memories: list[c_void_p] = []
        self.bytes: dict[int, int] = {}
        for argument in (*arguments, SCRATCHPAD):
            layout = c_void_p(
                self._library.dnnl_primitive_desc_query_md(descriptor, _QUERY_ARGUMENT, argument)
            )
            self.bytes[argument] = self._library.dnnl_memory_desc_get_size(layout)
            self._memories.append(self._create("memory", "memory_create", layout, engine, None))
        self._arguments = (_Argument * len(self.bytes))(*map(_Argument, self.bytes, self._memories))

    def _create(self, kind: str, function: str, *args: Any) -> c_void_p:
        handle = c_void_p()
        status = getattr(self._library, f"dnnl_{function}")(byref(handle), *args)
        if status == _UNIMPLEMENTED:
            raise Declined("oneDNN has no implementation for this call")
        _check(status, function)
        self._handles.append((getattr(self._library, f"dnnl_{kind}_destroy"), handle))
        return handle

    def _describe(self, pooling: Pooling, kind: str, engine: c_void_p) -> c_void_p:
        # The library's own scratchpad is shared between threads, which silently corrupts results.
        attributes = self._create("primitive_attr", "primitive_attr_create")
        _check(self._library.dnnl_primitive_attr_set_scratchpad_mode(attributes, _USER_SCRATCHPAD), "set-up")
        data_type = DATA_TYPES[pooling.dtype]
        layouts = [
            self._create(
                "memory_desc",
                "memory_desc_create_with_strides",
                len(sizes),
                _dims(sizes),
                data_type,
                _dims(strides),
            )
            for sizes, strides in (pooling.source, pooling.target)
        ]
        problem = (pooling.algorithm, *layouts, *map(_dims, pooling[4:]))
        mode = _INFERENCE if kind == "inference" else _TRAINING
        forward = self._create(
            "primitive_desc", "pooling_forward_primitive_desc_create", engine, mode, *problem, attributes
        )
        if kind != "backward":
            return forward
        return self._create(
            "primitive_desc", "pooling_backward_primitive_desc_create", engine, *problem, forward, attributes
        )

    def run(self, *buffers: torch.Tensor) -> None:
        library = self._library
        if size := self.bytes[SCRATCHPAD]:
            buffers = (*buffers, buffers[0].new_empty(size, dtype=torch.uint8))
        for memory, buffer in zip(self._memories, buffers):  # noqa: B905 (the scratchpad may be absent)
            _check(library.dnnl_memory_set_data_handle(memory, buffer.data_ptr()), "memory_set_data_handle")
        status = library.dnnl_primitive_execute(self._primitive, self._stream, len(buffers), self._arguments)
        _check(status or library.dnnl_stream_wait(self._stream), "primitive_execute")
