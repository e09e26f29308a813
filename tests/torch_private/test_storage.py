import torch

from dnnl_ops.native.watch import Snapshot, digest
from dnnl_ops.torch_private import shortcuts, storage


def test_this_torch_shows_each_kind_of_change():
    assert storage.can_watch()


def test_reading_keeps_the_protection_and_writing_ends_it():
    tensor = torch.ones(4, 4)
    address = tensor.data_ptr()
    assert storage.protect(tensor)
    snapshot = Snapshot(storage.spans(tensor))
    assert (tensor @ tensor).sum() == 64 and storage.address(tensor) == address and snapshot.holds()
    tensor.data.add_(1)
    assert not snapshot.holds() and not storage.is_protected(tensor) and tensor.data_ptr() == address
    assert storage.protect(tensor) and not snapshot.holds()


def test_memory_that_something_else_can_reach_is_not_protected():
    tensor = torch.ones(4, 4)
    other = shortcuts.on_same_storage(tensor, (2, 4), (8, 1), 0)
    assert storage.owners(tensor.untyped_storage()) == 2 and not storage.protect(tensor)
    del tensor
    assert storage.is_sole_owner(other)
    assert not storage.protect(torch.ones(4).share_memory_()) and not storage.protect(
        torch.from_numpy(other.numpy())
    )


def test_a_digest_sees_any_one_bit_on_any_number_of_threads():
    data = torch.zeros(600_003, dtype=torch.uint8)
    seen = {digest(data.data_ptr(), len(data))}
    for at in (0, 31, 32, 300_000, 599_999, 600_002):
        data[at] ^= 128
        seen.add(digest(data.data_ptr(), len(data)))
    torch.set_num_threads(3)
    assert digest(data.data_ptr(), len(data)) in seen and len(seen) == 7
