import random

import pytest
import torch
from torch import slice_copy
from torch.export import Dim

aten = torch.ops.aten


def test_a_whole_cascade_becomes_one_slice(rewrite):
    graph = rewrite(lambda x: x[2:][:-3][1::2][-10:-1:3], torch.arange(50.0))
    assert graph.ops == ["slice"]
    assert graph.counts == {"slice_cascade": 3}


def test_one_dimension_spelled_two_ways(rewrite, x):
    graph = rewrite(lambda x: slice_copy(slice_copy(x, 3, 1, None), -1, None, -2), x)
    assert graph.ops == ["slice_copy"]
    assert graph.arguments("slice_copy") == (3, 1, 8, 1)


@pytest.mark.parametrize("op", [aten.slice.Tensor, aten.slice_copy.Tensor])
def test_random_bounds(rewrite, op):
    rng = random.Random(0)

    def bounds():
        start, end = (rng.choice([None, rng.randint(-6, 6), rng.randint(-30, 30)]) for _ in range(2))
        return start, end, rng.randint(1, 3)

    pairs = [(bounds(), bounds()) for _ in range(150)]
    graph = rewrite(
        lambda x: [op(op(x, 0, *first), 0, *second) for first, second in pairs],
        torch.arange(21.0),
        export=False,
    )
    assert len(graph.ops) == len(pairs)


def test_mixed_forms_stay_a_copy(rewrite, x):
    assert rewrite(lambda x: slice_copy(x[:, 1:], 1, 2), x).ops == ["slice_copy"]
    assert rewrite(lambda x: slice_copy(x, 1, 1)[:, 2:].sum(0), x).ops == ["slice_copy", "sum"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[1:][2:],
        lambda x: x[1:-1][2:-2],
        lambda x: x[:-1][:3],
        lambda x: x[-8:][1:4],
        lambda x: x[2:][-3:],
        lambda x: x[1::2][1:-1],
        lambda x: x[:10][-4:],
    ],
)
def test_symbolic_size(rewrite, function):
    graph = rewrite(function, torch.arange(20.0), dynamic=[{0: Dim.DYNAMIC(min=12)}])
    assert graph.ops == ["slice"]
    for size in (12, 13, 37):
        graph.check(torch.arange(float(size)))


@pytest.mark.parametrize("function", [lambda x: x[::2][-3:], lambda x: x[: x.shape[0] // 2][1:]])
def test_leaves_bounds_that_depend_on_a_symbolic_size(rewrite, function):
    assert not rewrite(function, torch.arange(20.0), dynamic=[{0: Dim.DYNAMIC(min=12)}]).counts


def test_sees_through_slices_of_a_whole_dimension(rewrite, x):
    assert rewrite(lambda x: x[:, 1:][:, 1:], x, dynamic=[{0: Dim("n")}]).ops == ["slice"]


def mutates_between(x):
    y = slice_copy(x, 0, 1)
    x.zero_()
    return slice_copy(y, 0, 1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[1:, 1:],
        lambda x: ((y := x[1:])[1:], y),
        lambda x: slice_copy(x, 1, 1)[:, 2:],  # A merged copy would have other strides.
        lambda x: slice_copy(x, 0, 1)[1:].as_strided((5,), (1,), 0),
        mutates_between,
    ],
)
def test_refusals(rewrite, x, function):
    assert not rewrite(function, x).counts
