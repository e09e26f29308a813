"""Lets a cache of keys and values grow in place, so that a new token does not copy all the earlier ones."""

import threading

from torch import Tensor

from dnnl_ops.inference.runtime.values import strides_in
from dnnl_ops.torch_private.storage import owners


class _Thread(threading.local):
    def __init__(self) -> None:
        self.sharing: list[Tensor] = []


_this_thread = _Thread()


def extended(past: Tensor, length: int) -> Tensor:
    """A tensor that begins with `past`, and is `length` long in its last dimension but one."""
    *outer, old, width = past.shape
    shape, strides, storage = (*outer, length, width), past.stride(), past.untyped_storage()
    room = strides[-3] // width
    if room >= length and strides == strides_in(range(past.ndim), (*outer, room, width)):
        is_ours = storage.resizable() and not storage.is_shared() and not past.storage_offset()
        if is_ours and storage.nbytes() == outer[0] * strides[0] * past.itemsize:
            longer = past.new_empty(0).set_(storage, 0, shape, strides)
            if owners(storage) == 2:  # So nothing else can see the rows that it gains.
                _this_thread.sharing.append(longer)
                return longer
    whole = past.new_empty(*outer, length + length // 4 + 64, width)
    whole[..., :old, :] = past
    whole[..., old:, :] = 0  # Saving a tensor saves its whole storage.
    return past.new_empty(0).set_(whole.untyped_storage(), 0, shape, whole.stride())


def settle() -> None:
    """After a forward.

    If the program has kept a shorter tensor, the longer one moves to memory of its own.
    """
    sharing = _this_thread.sharing
    while sharing:
        if owners((tensor := sharing.pop()).untyped_storage()) > 1:
            tensor.set_(tensor.clone())  # type: ignore[call-overload]
