"""Device tensors between processes, as for CPU: from DataLoader workers, in queues, by `share_memory_()`.

torch shares CPU storages only. So a shared device storage borrows the bytes of a shared CPU storage,
its host, and the host is what travels.
"""

from multiprocessing.reduction import ForkingPickler
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import torch
from torch import UntypedStorage
from torch.multiprocessing.reductions import reduce_storage

from dnnl_ops.dpcpp import NAME, device

_stock_share_memory = UntypedStorage.share_memory_
_stock_is_shared = UntypedStorage.is_shared
_hosts: WeakKeyDictionary[UntypedStorage, UntypedStorage] = WeakKeyDictionary()
# By the host's address, so that tensors which shared a storage still do when they arrive.
_guests: WeakValueDictionary[int, UntypedStorage] = WeakValueDictionary()


def install() -> None:
    UntypedStorage.share_memory_ = _share_memory  # type: ignore[method-assign]
    UntypedStorage.is_shared = _is_shared  # type: ignore[method-assign, assignment]
    ForkingPickler.register(UntypedStorage, _reduce)


def _is_shared(storage: UntypedStorage) -> bool:
    if storage.device.type != NAME:
        return _stock_is_shared(storage)
    return storage in _hosts and _hosts[storage].data_ptr() == storage.data_ptr()


def _share_memory(storage: UntypedStorage) -> UntypedStorage:
    if storage.device.type != NAME:
        return _stock_share_memory(storage)
    if not _is_shared(storage):
        _move_into(storage, storage.cpu().share_memory_())
    return storage


def _reduce(storage: UntypedStorage) -> tuple[Any, ...]:
    if storage.device.type != NAME:
        return reduce_storage(storage)
    return _rebuild, (_hosts[_share_memory(storage)],)


def _rebuild(host: UntypedStorage) -> UntypedStorage:
    storage = _guests.get(host.data_ptr())
    if storage is None or _hosts[storage] is not host or not _is_shared(storage):
        storage = UntypedStorage(0, device=device())
        _move_into(storage, host)
    return storage


def _move_into(storage: UntypedStorage, host: UntypedStorage) -> None:
    guest, lender = (torch.empty(0, dtype=torch.uint8, device=s.device).set_(s) for s in (storage, host))
    torch.ops.dpcpp.move_into(guest, lender)
    _hosts[storage] = host
    _guests[host.data_ptr()] = storage
