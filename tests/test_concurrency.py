"""Threads, forks and thread counts."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support.calls import EVERYDAY
from support.oracle import assert_same, channels_last, engines
from torch.testing import assert_close

import dnnl_ops
from dnnl_ops.routing import cache

POOLS = [EVERYDAY[name][0] for name in ("max_pool2d", "avg_pool2d")]


def train(function, input):
    leaf = input.detach().requires_grad_()
    output = function(leaf)
    return output.detach(), *torch.autograd.grad(output, leaf, output.detach())


def test_eight_threads_at_once(engine, level, monkeypatch):
    monkeypatch.setattr(cache, "CAPACITY", 3)  # Routes come and go under the threads' feet.
    inputs = [[make(torch.randn(2, 19, 24, 24)) for make in (torch.clone, channels_last)] for _ in range(8)]
    expected = [[train(call.stock, input) for call in POOLS for input in own] for own in inputs]
    start = threading.Barrier(8)

    def work(own):
        start.wait()
        with dnnl_ops.options(engine=engine, strict=True):
            functions = [call.stock if level == "aten" else call.ours for call in POOLS]
            return [[train(function, input) for function in functions for input in own] for _ in range(10)]

    with dnnl_ops.patch(level), dnnl_ops.record() as report, ThreadPoolExecutor(8) as threads:
        results = list(threads.map(work, inputs))
    assert_close(results, [[answer] * 10 for answer in expected])
    assert sum(row.calls for row in report.rows) == 8 * 10 * 4 * 2
    assert {row.engine for row in report.rows if row.op == "avg_pool2d"} == {engine}


def test_the_thread_count_may_change_between_calls(engine):
    input = torch.randn(4, 19, 40, 40)
    for call in POOLS:
        expected = train(call.stock, input)
        for threads in (2, 1, 5, 2):
            torch.set_num_threads(threads)
            with dnnl_ops.record() as report:
                assert_close(train(call.ours, input), expected)
            assert engines(report) == {engine}


@pytest.mark.parametrize("setting", ["auto", "onednn", "simd"])
def test_the_same_bits_in_every_run_and_if_asked_at_any_thread_count(setting):
    def bits(threads):
        torch.set_num_threads(threads)
        with dnnl_ops.options(engine=setting):
            return [train(call.ours, input) for call, input in samples]

    samples = []
    for call, (_, _, *sides) in EVERYDAY.values():
        input = torch.randn(3, 67, *[side * 2 for side in sides])
        samples += [(call, input), (call, channels_last(input))]
    assert_close(bits(2), bits(2), rtol=0, atol=0)
    torch.use_deterministic_algorithms(True)
    try:
        assert_close(bits(1), bits(3), rtol=0, atol=0)
    finally:
        torch.use_deterministic_algorithms(False)


class Pooled(torch.utils.data.Dataset):
    def __init__(self, images, engine):
        self.images, self.engine = images, engine

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        with dnnl_ops.options(engine=self.engine, strict=True), dnnl_ops.record() as report:
            return POOLS[0].ours(self.images[index]), engines(report).pop()


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_forked_dataloader_workers_after_the_parent_has_pooled(engine):
    torch.set_num_threads(2)
    dataset = Pooled(torch.randn(4, 32, 96, 96), engine)
    assert dataset[0][1] == engine
    loader = torch.utils.data.DataLoader(
        dataset, 2, num_workers=2, multiprocessing_context="fork", timeout=300
    )
    outputs, used = zip(*loader, strict=True)
    assert_same(torch.cat(outputs), POOLS[0].stock(dataset.images))
    assert {name for batch in used for name in batch} == {engine}
