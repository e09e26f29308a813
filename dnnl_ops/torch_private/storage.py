"""Ways to learn that a tensor may have changed, however that was done.

`_version` misses writes through `.data`, NumPy, DLPack and fused optimizers. All of those ask the storage for
a writable pointer, which ends its copy-on-write state. Everything else about a tensor lies in two C++
objects.
"""

import ctypes
from array import array
from functools import cache

import torch
from torch import Tensor

Span = tuple[int, int]  # an address, and a number of bytes

_HEADER = 16  # A virtual table, and the counts of references.
# Counts the times that a storage was protected, as it can be so again at the very same addresses.
_protections = array("q", bytes(8 * 4096))


def address(tensor: Tensor) -> int:
    """`data_ptr()`, for reading: it does not ask for a writable pointer."""
    return int(torch._C._data_address(tensor)) + int(tensor.storage_offset()) * tensor.element_size()  # type: ignore[attr-defined]


def is_protected(tensor: Tensor) -> bool:
    return bool(torch._C._is_cow_tensor(tensor))  # type: ignore[attr-defined]


def protect(tensor: Tensor) -> bool:
    """Make the storage copy-on-write, unless something may hold a pointer to it already.

    Nothing is ever copied.
    """
    if is_protected(tensor):
        return True
    if not (can_watch() and is_sole_owner(tensor)):
        return False
    return _protect(tensor)


def _protect(tensor: Tensor) -> bool:
    storage = tensor.untyped_storage()
    if storage.is_shared():
        return False
    try:
        with torch.no_grad():
            torch._lazy_clone(tensor)
    except RuntimeError:  # Its memory is another library's, or a file's.
        return False
    _protections[storage._cdata // 64 % len(_protections)] += 1
    return is_protected(tensor)


def release(tensor: Tensor) -> None:
    """End the protection while holding the GIL. Two threads that end it at once would crash."""
    tensor.data_ptr()


def is_sole_owner(tensor: Tensor) -> bool:
    """Whether no view, array or capsule shares the tensor's memory."""
    return bool(tensor._use_count() == 1 and owners(tensor.untyped_storage()) == 1)  # type: ignore[attr-defined]


def owners(storage: torch.UntypedStorage) -> int:
    """How many tensors use it."""
    return torch._C._storage_Use_Count(storage._cdata) - 1


def spans(tensor: Tensor) -> list[Span]:
    """Memory that stays the same while the tensor keeps its type, layout, storage and protection.

    Each span is valid while the tensor lives, and those before it have not changed.
    """
    link, tensor_bytes, storage_bytes = _object_layout()
    storage = tensor.untyped_storage()._cdata
    found = [
        (id(tensor) + object.__basicsize__ - 8, 8),
        (id(tensor) + link, 8),
        (tensor._cdata + _HEADER, tensor_bytes - _HEADER),
        (storage + _HEADER, storage_bytes - _HEADER),
        (_protections.buffer_info()[0] + storage // 64 % len(_protections) * 8, 8),
    ]
    return found


@cache
def _object_layout() -> tuple[int, int, int]:
    """Where a Python tensor points to its C++ object, and the sizes of that and of a storage's."""
    size_of = ctypes.CDLL(None).malloc_usable_size
    size_of.argtypes, size_of.restype = [ctypes.c_void_p], ctypes.c_size_t
    probes = [
        torch.empty(1, device="cpu") for _ in range(16)
    ]  # Now and then a block is larger than was asked.
    link = list((ctypes.c_size_t * (Tensor.__basicsize__ // 8)).from_address(id(probes[0]))).index(
        probes[0]._cdata
    )
    return (
        8 * link,
        min(size_of(x._cdata) for x in probes),
        min(size_of(x.untyped_storage()._cdata) for x in probes),
    )


@cache
def can_watch() -> bool:
    """Whether this torch shows each kind of change. If not, weights are read through on every call."""

    def shows(change: object) -> bool:
        tensor = torch.zeros(2, 2, device="cpu")
        if not (is_sole_owner(tensor) and _protect(tensor)):
            return False
        watched, storage = spans(tensor), tensor.untyped_storage()  # noqa: F841 (it must stay valid)
        before = [ctypes.string_at(*span) for span in watched]
        is_steady = float(tensor.sum()) == 0 and [ctypes.string_at(*span) for span in watched] == before
        kept = change(tensor)  # type: ignore[operator]
        has_changed = any(ctypes.string_at(*span) != old for span, old in zip(watched, before, strict=True))
        return is_steady and has_changed and (kept is None or not is_sole_owner(tensor))

    changes = [
        lambda x: x.data.add_(1),
        lambda x: x.numpy(),
        torch.to_dlpack,
        lambda x: setattr(x, "data", x.data.t()),
        lambda x: setattr(x, "data", x.data.view(torch.int32)),
        lambda x: setattr(x, "data", torch.ones(2, 2, device="cpu")),
    ]
    try:
        with torch.inference_mode(False):
            return all(map(shows, changes))
    except (AttributeError, ValueError):
        return False
