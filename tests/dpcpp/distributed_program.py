"""Run by torchrun for test_processes.py: each piece gives the same on dpcpp as on CPU, in every process."""

from functools import partial

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook

import dnnl_ops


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

if __name__ == "__main__":
    dpcpp = dnnl_ops.device()
    dist.init_process_group()
    for piece in PIECES:
        results = []
        for device in ("cpu", dpcpp):
            torch.manual_seed(dist.get_rank())
            results.append(piece(device))
        assert {tensor.device for tensor in results[1]} == {dpcpp}, piece
        torch.testing.assert_close(results[1], results[0], rtol=0, atol=0, check_device=False)
    dist.destroy_process_group()
    print("agrees with CPU")
