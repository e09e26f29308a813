import pytest
import torch
from torch.export import Dim


@pytest.mark.parametrize(
    ("function", "keepdim"),
    [
        (lambda x: x.mean((2, 3), True).view(4, 6), False),
        (lambda x: x.mean((2, 3), True).flatten(1), False),
        (lambda x: x.mean((2, 3), True).squeeze(), False),
        (lambda x: x.mean((-1, 2), True).squeeze(3).squeeze(2), False),
        (lambda x: torch.squeeze_copy(x.mean((2, 3), True), (2, 3)), False),
        (lambda x: torch.view_copy(x.mean((2, 3), True), (4, -1)), False),
        (lambda x: x.mean((2, 3)).reshape(4, 6, 1, 1), True),
        (lambda x: x.mean((2, 3))[:, :, None, None], True),
        (lambda x: torch.unsqueeze_copy(x.mean((2, 3)), 2).unsqueeze(-1), True),
    ],
)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_becomes_one_mean(rewrite, x, function, keepdim, layout):
    graph = rewrite(function, x.contiguous(memory_format=layout))
    assert graph.ops == ["mean"]
    assert graph.arguments("mean") == ([2, 3], keepdim)


def test_keeps_the_dtype(rewrite, x):
    assert rewrite(lambda x: x.mean(dtype=torch.float64).view(1, 1, 1, 1), x).ops == ["mean"]


def test_symbolic_batch(rewrite, x):
    graph = rewrite(lambda x: x.mean((2, 3), True).view(x.shape[0], -1), x, dynamic=[{0: Dim("n")}])
    assert graph.ops == ["mean"]
    graph.check(x[:1])


def test_leaves_a_squeeze_that_may_drop_a_symbolic_batch(rewrite, x):
    graph = rewrite(lambda x: x.mean((2, 3), True).squeeze(), x, dynamic=[{0: Dim("n")}])
    assert not graph.counts


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.mean((2, 3), True).view(6, 4),
        lambda x: x.mean((2, 3), True).view(24),
        lambda x: x.mean((2, 3), True).squeeze(3),
        lambda x: x.mean(1).unsqueeze(0),
        lambda x: ((y := x.mean(1)).unsqueeze(1), y),
    ],
)
def test_refusals(rewrite, x, function):
    assert not rewrite(function, x).counts
