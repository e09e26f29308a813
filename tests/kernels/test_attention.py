"""Attention against its definition, around the sizes of its blocks, with each kind of mask."""

import math

import pytest
import torch
from support.steps import EPS, assert_within, run, spaced

from dnnl_ops.native import attention as native
from dnnl_ops.native.elementwise import TYPES

pytestmark = pytest.mark.usefixtures("isa")

LEAST = torch.finfo(torch.float32).min
# Heads, key heads, queries, keys, width, value width.
SHAPES = [
    (1, 1, 1, 1, 1, 1),
    (3, 3, 1, 37, 64, 64),
    (9, 3, 1, 530, 32, 48),
    (8, 1, 1, 17, 16, 16),
    (2, 1, 3, 64, 80, 144),
    (2, 2, 5, 9, 5, 3),
    (2, 2, 7, 7, 32, 32),
    (4, 2, 33, 65, 26, 70),
    (1, 1, 97, 97, 136, 16),
    (1, 1, 200, 1030, 16, 16),
]
each_shape = pytest.mark.parametrize("shape", SHAPES, ids=str)


def operands_of(shape, batch=2):
    heads, key_heads, queries, keys, width, value_width = shape
    sizes = (queries, heads, width), (keys, key_heads, width), (keys, key_heads, value_width)
    return [spaced(torch.randn(batch, *size)).transpose(1, 2) for size in sizes]


def check(
    query, key, value, addends=(), conditions=(), comparisons=(), live=(None, None), rounds=False, **options
):
    (batch, heads, queries, width), (_, key_heads, keys, value_width) = query.shape, value.shape
    pairs, scale = (batch, heads, queries, keys), width**-0.5

    def two(items):
        return [*items, None, None][:2]

    def strides(tensor):
        return (0,) * 4 if tensor is None else tensor.expand(pairs).stride()

    masks, compared = (
        [*two(addends), *two(conditions)],
        [each or (None, None, 0) for each in two(comparisons)],
    )
    ordered = [native.Comparison(strides(left), strides(right), offset) for left, right, offset in compared]
    mask = native.Mask(*map(strides, masks), *ordered, **options)
    tensors = [query, key, value, spaced(torch.full((batch, heads, queries, value_width), 7.0))]
    sizes = batch, heads, key_heads, queries, keys, width, value_width
    problem = native.Attention(
        *sizes, *(tensor.stride()[:3] for tensor in tensors), scale, mask, TYPES[key.dtype], rounds
    )
    result = run(native.ATTENTION, problem, [*tensors, *masks, *compared[0][:2], *compared[1][:2], *live], 3)

    query, key, value = (x.bfloat16() if rounds else x for x in (query, key, value))
    query, key, value = (x.double().repeat_interleave(heads // x.shape[1], 1) for x in (query, key, value))
    allowed = torch.ones(pairs, dtype=torch.bool).tril(0 if mask.causal else keys)
    for condition in [*conditions, *(left <= right + offset for left, right, offset in comparisons)]:
        allowed &= condition
    scores = query @ key.mT * scale + sum(addends)
    scores = scores.where(allowed, mask.fill if mask.fill_replaces else scores + mask.fill)
    if live[1] is not None:
        scores = scores.where(live[1][:, None, None], -math.inf)
        key, value = (x.where(live[1][:, None, :, None], 0) for x in (key, value))
    weights = scores.softmax(-1)
    if mask.empty_is_zero:
        weights[scores.isneginf().all(-1)] = 0
    exact = weights @ value
    if live[0] is not None:
        exact = exact.where(live[0][:, None, :, None], 7)
    # An error in a score is a relative one in its weight.
    score_error = (query.abs() @ key.abs().mT * scale).nan_to_num(0, 0).amax(-1, keepdim=True) * 2
    share = (8 + score_error) * EPS + rounds * 2**-8  # It rounds the weights too.
    assert_within(result, exact, share * (weights @ value.abs()).nan_to_num(0))


@each_shape
@pytest.mark.parametrize("causal", [False, True])
def test_plain_and_causal(shape, causal):
    check(*operands_of(shape), causal=causal)


@each_shape
@pytest.mark.parametrize(
    "options",
    [{}, {"empty_is_zero": False}, {"fill": LEAST}, {"fill": -1e4, "fill_replaces": True}, {"fill": -2.0}],
    ids=str,
)
def test_padding_and_rows_that_see_nothing(shape, options):
    queries, keys = shape[2:4]
    padding = torch.arange(keys) >= torch.tensor([keys // 3, keys]).view(2, 1, 1, 1)
    check(*operands_of(shape), conditions=[padding, torch.rand(keys, queries).T < 0.9], **options)


@each_shape
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_narrow_keys_and_values(shape, dtype):
    query, key, value = operands_of(shape)
    check(query, spaced(key.to(dtype)), value.to(dtype), conditions=[torch.arange(shape[3]) >= shape[3] // 3])


@each_shape
def test_products_in_bfloat16(shape):
    query, key, value = operands_of(shape)
    check(query, key, value, rounds=True)
    check(query, key.bfloat16(), value.bfloat16(), rounds=True, causal=True)
    check(query, key, value, rounds=True, conditions=[torch.arange(shape[3]) >= shape[3] // 3], fill=LEAST)
    live = torch.rand(2, shape[3]) < 0.6
    key.transpose(1, 2)[~live] = value.transpose(1, 2)[~live] = math.nan
    check(query, key, value, rounds=True, live=(None, live))
    query[0, 0, 0, 0] = key[1, 0, 0, 0] = value[1, -1, -1, -1] = math.nan
    check(query, key, value, rounds=True)


@each_shape
def test_addends(shape):
    heads, _, queries, keys, *_ = shape
    padding = torch.zeros(2, 1, 1, keys).masked_fill(torch.arange(keys) > keys // 2, LEAST)
    padding[0] = -math.inf
    check(*operands_of(shape), addends=[torch.randn(keys, queries, heads).permute(2, 1, 0), padding])
    check(*operands_of(shape), addends=[torch.randn(queries, keys)], causal=True, fill=LEAST)


@each_shape
def test_a_sliding_window_by_comparisons(shape):
    queries, keys = shape[2:4]
    rows, columns = torch.arange(queries)[:, None] + keys - queries, torch.arange(keys)
    check(*operands_of(shape), comparisons=[(columns, rows, 0), (rows, columns, 40)])


@each_shape
@pytest.mark.parametrize("holes", [False, True])
def test_dead_rows_are_not_read(shape, holes):
    query, key, value = operands_of(shape, batch=3)
    live = []
    for size in shape[2:4]:
        ends = torch.tensor([[0], [size], [size // 2 + 1]])
        live.append(
            torch.rand(3, size) < 0.6
            if holes
            else (torch.arange(size) < ends) & (torch.arange(size) >= size // 5)
        )
    for tensor, flags in (query, live[0]), (key, live[1]), (value, live[1]):
        tensor.transpose(1, 2)[~flags] = math.nan
    check(query, key, value, live=live)
    check(query, key, value, live=live, causal=True, addends=[torch.randn(shape[3])])


@each_shape
@pytest.mark.parametrize("operand", range(3))
def test_nan_shows_through_a_mask(shape, operand):
    operands = operands_of(shape)
    operands[operand][0, 0, -1, 0] = math.nan
    check(*operands, conditions=[torch.arange(shape[3]) <= shape[3] // 2])


@each_shape
def test_scores_far_apart(shape):
    query, key, value = operands_of(shape)
    check(query * 30, key * torch.linspace(0, 3, shape[3])[:, None], value, causal=True, fill=-100.0)
