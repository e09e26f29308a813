"""DataLoader workers, shared memory, fork and exit."""

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset


@pytest.mark.filterwarnings("ignore:'pin_memory' argument")
@pytest.mark.parametrize("pin_memory", [False, True])
def test_data_loader_workers_send_batches(device, pin_memory):
    data = torch.arange(24.0).view(12, 2)
    loader = DataLoader(TensorDataset(data.to(device)), 4, num_workers=2, pin_memory=pin_memory, timeout=300)
    batches = [batch for (batch,) in loader]
    assert {batch.device for batch in batches} == {device}
    assert torch.equal(torch.cat(batches).cpu(), data)


def test_fork_spawn_shared_memory_and_exit(python):
    printed = python("""
        import torch, dnnl_ops
        import torch.multiprocessing as mp

        def train(weight, view):
            torch.set_num_threads(1)
            torch.nn.functional.max_pool2d(weight, 2).sum().backward()
            with torch.no_grad():
                weight += weight.grad
            assert view.untyped_storage() is weight.untyped_storage()

        if __name__ == "__main__":
            weight = torch.arange(4.0, device=dnnl_ops.device()).view(1, 2, 2).clone().requires_grad_()
            weight.register_hook(torch.utils.hooks.unserializable_hook(lambda gradient: gradient))
            weight.sum().backward()
            weight.grad, view = None, weight.detach()[0]
            print(weight.is_shared(), weight.share_memory_().is_shared())
            for method in ("fork", "spawn"):
                child = mp.get_context(method).Process(target=train, args=(weight, view))
                child.start()
                child.join()
                print(child.exitcode, view.tolist())
            left_over = torch.ones(1 << 20, device="dpcpp").pin_memory, weight * 2, torch.Generator("dpcpp")
    """)
    assert printed.splitlines() == ["False True", "0 [[0.0, 1.0], [2.0, 4.0]]", "0 [[0.0, 1.0], [2.0, 5.0]]"]
