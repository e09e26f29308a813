"""Lets a cache of keys and values grow in place, so that a new token does not copy all the earlier ones."""

import threading

import torch
from torch import Tensor

from dnnl_ops.torch_private.shortcuts import on_same_storage
from dnnl_ops.torch_private.storage import owners


class _Thread(threading.local):
    def __init__(self) -> None:
        self.sharing: list[tuple[Tensor, torch.UntypedStorage]] = []


_this_thread = _Thread()


def extended(past: Tensor, length: int) -> Tensor:
    """A tensor that begins with `past`, and is `length` long in its last dimension but one."""
    batch, heads, old, width = past.shape
    shape, strides, storage = (batch, heads, length, width), past.stride(), past.untyped_storage()
    room = strides[1] // width
    is_dense = strides == (heads * room * width, room * width, width, 1)
    if (
        room >= length
        and is_dense
        and storage.nbytes() == batch * strides[0] * past.itemsize
        and storage.resizable()
    ):
        longer = on_same_storage(past, shape, strides, 0)
        if owners(storage) == 2 and not (past.storage_offset() or storage.is_shared()):
            _this_thread.sharing.append((longer, storage))  # Nothing else can see the rows that it gains.
            return longer
    whole = past.new_empty(batch, heads, length + length // 4 + 64, width)
    whole[:, :, :old] = past
    whole[:, :, old:] = 0  # Saving a tensor saves its whole storage.
    return on_same_storage(whole, shape, whole.stride(), 0)


def settle() -> None:
    """After a forward.

    If the program has kept a shorter tensor, the longer one moves to memory of its own.
    """
    sharing = _this_thread.sharing
    while sharing:
        tensor, storage = sharing.pop()
        if owners(storage) > 1:
            tensor.set_(tensor.clone())  # type: ignore[call-overload]
