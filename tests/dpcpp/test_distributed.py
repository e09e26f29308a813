"""DistributedDataParallel and the collectives, in two processes on loopback."""

import os
from functools import partial

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook


class Branches(nn.Module):
    def __init__(self, sparse):
        super().__init__()
        self.embedding = nn.Embedding(9, 4, sparse=sparse)
        self.norm = nn.BatchNorm1d(4)
        self.heads = nn.ModuleList(nn.Linear(4, 1) for _ in range(3))

    def forward(self, tokens, heads):
        x = self.norm(self.embedding(tokens))
        return sum(self.heads[head](x) for head in heads)


def train(device, sparse=False, hook=None, **options):
    model = Branches(sparse).to(device)  # each process starts with other weights
    parallel = nn.parallel.DistributedDataParallel(model, **options)
    if hook:
        parallel.register_comm_hook(None, hook)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    heads = [dist.get_rank()] if options.get("find_unused_parameters") else [0, 1, 2]
    for _ in range(3):
        optimizer.zero_grad()
        parallel(torch.randint(9, (5,), device=device), heads).square().mean().backward()
        optimizer.step()
    assert (model.heads[2].weight.grad is None) == (2 not in heads)
    return list(model.state_dict().values())


def collectives(device):
    summed, sent, mine = (torch.rand(4, device=device) for _ in range(3))
    gathered, whole = [torch.empty_like(mine) for _ in range(2)], mine.new_empty(8)
    dist.all_reduce(summed, async_op=True).wait()
    dist.all_gather(gathered, mine)
    dist.all_to_all_single(whole, mine.repeat(2))
    dist.broadcast(mine, 1)
    (dist.recv if dist.get_rank() else dist.send)(sent, 1 - dist.get_rank())
    objects = [None, None]
    dist.all_gather_object(objects, summed + dist.get_rank())
    dist.barrier()
    return [summed, sent, mine, whole, *gathered, *objects]


PIECES = [
    collectives,
    train,
    partial(train, find_unused_parameters=True),
    partial(train, find_unused_parameters=True, gradient_as_bucket_view=True),
    partial(train, static_graph=True),
    partial(train, sparse=True),
    partial(train, hook=fp16_compress_hook),
]


def compare_devices(rank, dpcpp, meeting_place):
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group(init_method=meeting_place.as_uri(), rank=rank, world_size=2)
    for piece in PIECES:
        results = []
        for device in ("cpu", dpcpp):
            torch.manual_seed(rank)
            results.append(piece(device))
        assert {tensor.device for tensor in results[1]} == {dpcpp}, piece
        torch.testing.assert_close(results[1], results[0], rtol=0, atol=0, check_device=False)
    dist.destroy_process_group()
    os.write(1, b"agrees with CPU\n")


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_each_piece_gives_cpus_bits_in_every_process(dpcpp, tmp_path, capfd):
    torch.multiprocessing.start_processes(
        compare_devices, (dpcpp, tmp_path / "store"), 2, start_method="fork"
    )
    out, err = capfd.readouterr()
    assert out.count("agrees with CPU") == 2 and "Time stats" not in err
