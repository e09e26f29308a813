import pytest
import torch
from torch import permute_copy, slice_copy
from torch.export import Dim

aten = torch.ops.aten
DIMS = (3, 0, 1, 2)
both_forms = pytest.mark.parametrize(
    ("permute", "cut", "swapped"),
    [
        (aten.permute, aten.slice, ["slice", "permute"]),
        (permute_copy, slice_copy, ["slice_copy", "permute_copy"]),
    ],
)


@both_forms
def test_swaps_off_dimension_0(rewrite, x, permute, cut, swapped):
    graph = rewrite(lambda x: cut(permute(x, DIMS), -2, 1, None, 1), x)
    assert graph.ops == swapped
    assert graph.arguments(swapped[0])[:2] == (1, 1)


@both_forms
@pytest.mark.parametrize("dim", [0, -4])
def test_on_dimension_0_needs_more_than_twice_the_elements(rewrite, x, permute, cut, swapped, dim):
    assert rewrite(lambda x: cut(permute(x, DIMS), dim, 0, 4), x).ops == swapped
    assert not rewrite(lambda x: cut(permute(x, DIMS), dim, 0, 5), x).counts


def test_mixed_forms(rewrite, x):
    assert rewrite(lambda x: slice_copy(x.permute(DIMS), 1, 1), x).ops == ["slice", "permute_copy"]
    assert rewrite(lambda x: permute_copy(x, DIMS)[:2], x).ops == ["slice", "permute_copy"]
    assert rewrite(lambda x: permute_copy(x, DIMS)[:, 1:].sum(1), x).ops == ["slice", "permute_copy", "sum"]


def test_writes_through_the_view_still_reach_the_input(rewrite, x):
    assert rewrite(lambda x: x.permute(DIMS)[:, 1:].zero_(), x).ops == ["slice", "permute", "zero_"]


def test_symbolic_sizes(rewrite, x):
    graph = rewrite(lambda x: x.permute(DIMS)[:4], x, dynamic=[{0: Dim("n")}])
    assert graph.ops == ["slice", "permute"]
    graph.check(x[:3])
    assert not rewrite(lambda x: x.permute(DIMS)[:4], x, dynamic=[{3: Dim("w", min=5)}]).counts


def writes_to_a_result_that_would_become_a_view(x):
    y = permute_copy(x, DIMS)[:, 1:]
    y.contiguous().zero_()
    return y.sum()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ((y := x.permute(DIMS))[:, 1:], y),
        lambda x: permute_copy(x, DIMS)[:, 1:],
        lambda x: torch.rand_like(permute_copy(x, DIMS)[:, 1:]),
        writes_to_a_result_that_would_become_a_view,
    ],
)
def test_refusals(rewrite, x, function):
    assert not rewrite(function, x).counts
