import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

both_forms = pytest.mark.parametrize("permute", [torch.permute, torch.permute_copy])


@both_forms
def test_drops_the_permute_when_the_remaining_dimensions_keep_their_order(rewrite, x, permute):
    graph = rewrite(lambda x: F.gelu(permute(x, (0, 3, 1, 2)).relu() * 2).mean((2, -1)), x)
    assert graph.ops == ["relu", "mul", "gelu", "mean"]
    assert graph.arguments("mean") == ([1, 2], False)
    assert graph.counts == {"permute_mean": 1}


@both_forms
@pytest.mark.parametrize("keepdim", [False, True])
def test_moves_the_permute_behind_the_mean_otherwise(rewrite, x, permute, keepdim):
    graph = rewrite(lambda x: permute(x, (3, 1, 0, 2)).tanh().mean(1, keepdim), x)
    behind = ["permute", "clone"] if permute is torch.permute else ["permute_copy"]
    assert graph.ops == ["tanh", "mean", *behind]


def test_copies_the_result_only_where_its_strides_show(rewrite, x):
    graph = rewrite(lambda x: x.permute(3, 1, 0, 2).mean(1).sin().sum(0), x)
    assert graph.ops == ["mean", "permute", "sin", "sum"]
    graph = rewrite(lambda x: x.permute(3, 1, 0, 2).mean(1).sin().view(-1), x)
    assert graph.ops == ["mean", "permute", "clone", "sin", "view"]


def test_keepdim_puts_the_ones_where_they_were(rewrite, x):
    graph = rewrite(lambda x: x.permute(0, 3, 1, 2).mean((2, 3), keepdim=True), x)
    assert graph.ops == ["mean", "unsqueeze", "unsqueeze"]
    assert rewrite(lambda x: x.transpose(2, 3).mean((2, 3), keepdim=True), x).ops == ["mean"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.permute(3, 2, 1, 0).mean(),
        lambda x: x.permute(3, 2, 1, 0).mean(None, keepdim=True),
        lambda x: x.transpose(1, -1).mean((1, 2), dtype=torch.float64),
        lambda x: x.permute(0, 3, 1, 2).contiguous().mean((2, 3)),
    ],
)
def test_other_spellings(rewrite, x, function):
    assert rewrite(function, x).ops == ["mean"]


def test_follows_a_decomposed_activation(rewrite, x):
    def swish(x):
        y = x.permute(0, 3, 1, 2)
        return (y * y.sigmoid()).mean((2, 3))

    assert rewrite(swish, x).ops == ["sigmoid", "mul", "mean"]


def test_symbolic_sizes(rewrite, x):
    graph = rewrite(lambda x: x.permute(3, 1, 0, 2).relu().mean(1), x, dynamic=[[Dim.DYNAMIC] * 4])
    assert graph.ops == ["relu", "mean", "permute", "clone"]
    graph.check(torch.randn(3, 2, 7, 5))


def mutates_the_source(x):
    y = x.permute(0, 3, 1, 2).relu()
    x.add_(1)
    return y.mean((2, 3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ((y := x.permute(0, 3, 1, 2)).relu().mean((2, 3)), y),
        lambda x: ((y := x.permute(0, 3, 1, 2).relu()).mean((2, 3)), y.sum()),
        lambda x: x.permute(0, 3, 1, 2).relu_().mean((2, 3)),
        lambda x: F.dropout(x.permute(0, 3, 1, 2)).mean((2, 3)),
        lambda x: F.rrelu(x.permute(0, 3, 1, 2), training=True).mean((2, 3)),
        lambda x: torch.rand_like(x.permute(0, 3, 1, 2)).mean((2, 3)),
        lambda x: x.permute(0, 3, 1, 2).softmax(1).mean((2, 3)),
        lambda x: (x.permute(0, 3, 1, 2) * torch.arange(8)).mean((2, 3)),
        mutates_the_source,
    ],
)
def test_refusals(rewrite, x, function):
    assert not rewrite(function, x).counts
