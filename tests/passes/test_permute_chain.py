import pytest
import torch
from torch import cat, permute_copy, slice_copy
from torch.export import Dim

DIMS, BACK = (3, 0, 1, 2), (1, 2, 3, 0)


def ends(y, dim, count, cut=slice_copy):
    return cat([cut(y, dim, 0, count), cut(y, dim, -count)], dim)


def test_keeps_a_permute_that_puts_a_large_chain_on_dimension_0(rewrite, x):
    assert not rewrite(lambda x: ends(permute_copy(x, DIMS), 0, 4), x).counts


def test_moves_it_behind_a_small_chain(rewrite, x):
    graph = rewrite(lambda x: ends(permute_copy(x, DIMS), 0, 1), x)
    assert graph.ops == ["slice_copy", "slice_copy", "cat", "permute_copy"]
    assert graph.arguments("cat") == (3,)


def test_off_dimension_0_it_goes_where_the_tensor_is_smaller(rewrite, x):
    assert rewrite(lambda x: ends(permute_copy(x, DIMS), 2, 2), x).ops[-1] == "permute_copy"
    assert not rewrite(lambda x: ends(permute_copy(x, DIMS), 2, 4), x).counts


def test_cancels_it_against_its_inverse(rewrite, x):
    graph = rewrite(lambda x: permute_copy(ends(permute_copy(x, DIMS), 0, 4), BACK), x)
    assert graph.ops == ["slice_copy", "slice_copy", "cat"]


def test_keeps_both_where_a_long_chain_is_free_between_them(rewrite, x):
    def function(x):
        y = permute_copy(x, DIMS)
        return permute_copy(ends(ends(y, 0, 9), 0, 8), BACK)

    assert not rewrite(function, x).counts


def test_a_view_in_front_costs_nothing_and_stays(rewrite, x):
    assert not rewrite(lambda x: ends(x.permute(DIMS), 0, 1, torch.ops.aten.slice), x).counts


def test_contiguous_counts_as_a_copy(rewrite, x):
    def function(x):
        y = x.permute(DIMS).contiguous()
        return cat([y[6:], y[:6]]).permute(BACK).contiguous()

    assert rewrite(function, x).ops == ["slice", "slice", "cat"]
    graph = rewrite(lambda x: ends(x.permute(DIMS).contiguous(), 0, 1, torch.ops.aten.slice), x)
    assert graph.ops == ["slice", "slice", "cat", "permute", "clone"]


def test_several_permutes_in_front(rewrite, x):
    def shift(state, new):
        joined = cat([permute_copy(state, DIMS), permute_copy(new, DIMS)])
        return permute_copy(slice_copy(joined, 0, 2), BACK)

    assert rewrite(shift, x, x[..., :2] + 1).ops == ["cat", "slice_copy"]


def test_an_operand_from_elsewhere_gets_the_inverse_permute(rewrite, x):
    graph = rewrite(
        lambda x, y: permute_copy(cat([permute_copy(x, DIMS), y]), BACK), x, torch.randn(1, 4, 6, 8)
    )
    assert graph.ops == ["permute_copy", "cat"]


def test_cancelled_pairs_keep_their_aliasing(rewrite, x):
    assert rewrite(lambda x: permute_copy(permute_copy(x, DIMS), BACK), x).ops == ["clone"]
    assert rewrite(lambda x: x.permute(DIMS).permute(BACK), x).ops == ["alias"]
    assert rewrite(lambda x: x.permute(DIMS)[1:].permute(BACK), x).ops == ["slice"]


def test_symbolic_sizes(rewrite, x):
    def function(x):
        return ends(permute_copy(x, DIMS), 0, 1)

    graph = rewrite(function, x, dynamic=[{0: Dim("n")}])
    assert graph.ops[-1] == "permute_copy"
    graph.check(x[:3])
    assert not rewrite(function, x, dynamic=[{3: Dim("w", min=3)}]).counts


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (ends(y := permute_copy(x, DIMS), 0, 1), y),
        lambda x: ends(permute_copy(x, DIMS).add_(1), 0, 1),
        lambda x: cat([permute_copy(x, DIMS), torch.empty(0)])[:1],
        lambda x: ends(x.permute(DIMS), 1, 1, torch.ops.aten.slice).permute(
            BACK
        ),  # The strides would change.
    ],
)
def test_refusals(rewrite, x, function):
    assert not rewrite(function, x).counts
