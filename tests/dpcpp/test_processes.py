"""DataLoader workers, shared memory, fork, exit, and DistributedDataParallel."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

EXAMPLE = Path(__file__).parents[2] / "examples" / "train.py"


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
            left_at_exit = torch.ones(1 << 20, device="dpcpp").pin_memory, weight * 2, torch.Generator("dpcpp")
    """)
    assert printed.splitlines() == ["False True", "0 [[0.0, 1.0], [2.0, 4.0]]", "0 [[0.0, 1.0], [2.0, 5.0]]"]


def launch(*command, processes=0):
    torchrun = ["-m", "torch.distributed.run", f"--nproc-per-node={processes}", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    done = subprocess.run(
        [sys.executable, *(torchrun if processes else []), *command],
        env=os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0 and "Time stats" not in done.stderr, done.stderr
    return done.stdout


def test_two_processes_on_the_device_reach_stock_cpus_losses():
    stock = launch(EXAMPLE, "--device=cpu", "--epochs=3")
    ours = launch(EXAMPLE, "--device=dpcpp", "--epochs=3", processes=2)
    expected, got = ([float(loss) for loss in re.findall(r"loss (\S+)", text)] for text in (stock, ours))
    assert len(expected) == 3 and expected[-1] < expected[0] / 2
    assert got == pytest.approx(expected, rel=1e-3)
    assert re.search(r"max_pool2d +backward .* (simd|onednn)", ours) and "max_pool2d" not in stock


def test_distributed_data_parallel_and_collectives():
    printed = launch(Path(__file__).with_name("distributed_program.py"), processes=2)
    assert printed.count("agrees with CPU") == 2
