"""oneDNN 3.x's C API, as far as pooling and convolutions need it."""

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
WEIGHTS, BIAS = 33, 41
_TRAINING, INFERENCE = 64, 96
_CPU = _IN_ORDER = _USER_SCRATCHPAD = 1
_UNIMPLEMENTED = 3
_QUERY_IMPLEMENTATION, _QUERY_ARGUMENT = 8, 255
_ANY_FORMAT = 1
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


def _destroy(handles: list[tuple[Any, c_void_p]]) -> None:
    for destroy, handle in reversed(handles):
        destroy(handle)


class Owner:
    """Makes oneDNN's objects, and destroys them when it is itself dropped."""

    def __init__(self) -> None:
        self.library = library()
        self._handles: list[tuple[Any, c_void_p]] = []
        weakref.finalize(self, _destroy, self._handles).atexit = False
        self.engine = self.create("engine", "engine_create", _CPU, c_size_t(0))
        # The library's own scratchpad is shared between threads, which silently corrupts results.
        self.attributes = self.create("primitive_attr", "primitive_attr_create")
        _check(
            self.library.dnnl_primitive_attr_set_scratchpad_mode(self.attributes, _USER_SCRATCHPAD), "set-up"
        )

    def create(self, kind: str, function: str, *args: Any) -> c_void_p:
        """A tuple among the arguments is a dnnl_dims_t."""
        handle = c_void_p()
        args = tuple((c_int64 * 12)(*arg) if isinstance(arg, tuple) else arg for arg in args)
        status = getattr(self.library, f"dnnl_{function}")(byref(handle), *args)
        if status == _UNIMPLEMENTED:
            raise Declined("oneDNN has no implementation for this call")
        _check(status, function)
        self._handles.append((getattr(self.library, f"dnnl_{kind}_destroy"), handle))
        return handle

    def layout(
        self, sizes: Sequence[int], strides: Sequence[int] | None, dtype: torch.dtype = torch.float32
    ) -> c_void_p:
        """A memory descriptor. Without strides, the primitive chooses."""
        how, order = ("tag", _ANY_FORMAT) if strides is None else ("strides", tuple(strides))
        return self.create(
            "memory_desc",
            f"memory_desc_create_with_{how}",
            len(sizes),
            tuple(sizes),
            DATA_TYPES[dtype],
            order,
        )

    def describe(self, primitive: str, *args: Any) -> c_void_p:
        return self.create("primitive_desc", f"{primitive}_primitive_desc_create", *args, self.attributes)

    def layout_of(self, descriptor: c_void_p, argument: int) -> c_void_p:
        return c_void_p(self.library.dnnl_primitive_desc_query_md(descriptor, _QUERY_ARGUMENT, argument))

    def implementation(self, descriptor: c_void_p) -> str:
        name = ctypes.c_char_p()
        _check(
            self.library.dnnl_primitive_desc_query(descriptor, _QUERY_IMPLEMENTATION, 0, byref(name)), "query"
        )
        return (name.value or b"").decode()


class Primitive(Owner):
    """A pooling primitive with its own stream, memory objects and scratchpad. Only one thread may use it.

    `kind` is "inference", "training" (forward, with a workspace) or "backward". `arguments` names the
    buffers that `run` is given, in order.
    """

    def __init__(self, pooling: Pooling, kind: str, arguments: Sequence[int]) -> None:
        super().__init__()
        self._stream = self.create("stream", "stream_create", self.engine, _IN_ORDER)
        layouts = [self.layout(*tensor, pooling.dtype) for tensor in (pooling.source, pooling.target)]
        problem = (pooling.algorithm, *layouts, *pooling[4:])
        mode = INFERENCE if kind == "inference" else _TRAINING
        descriptor = self.describe("pooling_forward", self.engine, mode, *problem)
        if kind == "backward":
            descriptor = self.describe("pooling_backward", self.engine, *problem, descriptor)
        self._primitive = self.create("primitive", "primitive_create", descriptor)

        self._memories: list[c_void_p] = []
        self.bytes: dict[int, int] = {}
        for argument in (*arguments, SCRATCHPAD):
            layout = self.layout_of(descriptor, argument)
            self.bytes[argument] = self.library.dnnl_memory_desc_get_size(layout)
            self._memories.append(self.create("memory", "memory_create", layout, self.engine, None))
        self._arguments = (_Argument * len(self.bytes))(*map(_Argument, self.bytes, self._memories))

    def run(self, *buffers: torch.Tensor) -> None:
        library = self.library
        if size := self.bytes[SCRATCHPAD]:
            buffers = (*buffers, buffers[0].new_empty(size, dtype=torch.uint8))
        for memory, buffer in zip(self._memories, buffers):  # noqa: B905 (the scratchpad may be absent)
            _check(library.dnnl_memory_set_data_handle(memory, buffer.data_ptr()), "memory_set_data_handle")
        status = library.dnnl_primitive_execute(self._primitive, self._stream, len(buffers), self._arguments)
        _check(status or library.dnnl_stream_wait(self._stream), "primitive_execute")
