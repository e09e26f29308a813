"""Activations, arithmetic, copies, casts and lookups against torch."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from support.steps import EPS, assert_within, run, spaced
from torch.testing import assert_close

from dnnl_ops.native import elementwise as native
from dnnl_ops.native.elementwise import (
    IDENTITY,
    TYPES,
    Activation,
    Function,
    MapOperation,
    Operation,
    full_rank,
)
from dnnl_ops.native.steps import Status

pytestmark = pytest.mark.usefixtures("isa")

SPECIAL = torch.tensor([0.0, -0.0, math.nan, math.inf, -math.inf, 1e-40, 88.5, -88.5, 3e38, -3e38])


def strides(tensor, shape):
    return full_rank(tensor.expand(shape).stride())


def assert_equal(result, expected):
    assert_close(result, expected, rtol=0, atol=0, equal_nan=True)


def elementwise(operation, x, extra=None, activation=IDENTITY, entry=native.ELEMENTWISE):
    """`extra` stacks the operation's other operands."""
    shape = x.shape if extra is None else torch.broadcast_shapes(x.shape, extra.shape[1:])
    target = spaced(torch.zeros(shape))
    problem = native.Elementwise(
        *(operation, 0 if extra is None else extra.stride(0), activation, full_rank(shape, 1)),
        *(strides(each, shape) for each in (x, target, x if extra is None else extra[0])),
    )
    return run(entry, problem, [x, target, extra], 1)


ACTIVATIONS = {
    Activation(Function.CLAMP, -1.0, 6.0): lambda x: x.clamp(-1, 6),
    Activation(Function.LEAKY_RELU, 0.25): lambda x: F.leaky_relu(x, 0.25),
    Activation(Function.HARDSWISH): lambda x: x * F.hardsigmoid(x),
    Activation(Function.HARDSIGMOID): F.hardsigmoid,
    Activation(Function.SIGMOID): torch.sigmoid,
    Activation(Function.SILU): F.silu,
    Activation(Function.TANH): torch.tanh,
    Activation(Function.GELU): lambda x: x * torch.special.ndtr(x),
    Activation(Function.GELU_TANH): lambda x: F.gelu(x, approximate="tanh"),
    Activation(Function.ELU, 1.5): lambda x: F.elu(x, 1.5),
    Activation(Function.MISH): F.mish,
    Activation(Function.EXP): torch.exp,
    Activation(Function.LOG): torch.log,
    Activation(Function.SQRT): torch.sqrt,
    Activation(Function.RSQRT): torch.rsqrt,
    Activation(Function.RECIPROCAL): torch.reciprocal,
    Activation(Function.SQUARE): torch.square,
    Activation(Function.ABS): torch.abs,
    Activation(Function.NEG): torch.neg,
    Activation(Function.ERF): torch.erf,
    Activation(Function.QUICK_GELU, 1.75): lambda x: x * torch.sigmoid(1.75 * x),
    Activation(Function.SOFTPLUS, 2.0, 20.0): lambda x: F.softplus(x, 2, 20),
}


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=lambda activation: activation.function.name)
def test_activations(activation):
    powers = torch.logspace(-37, 38, 2000)
    x = torch.cat([SPECIAL, torch.linspace(-12, 12, 20_001), torch.linspace(-110, 110, 999), powers, -powers])
    exact = ACTIVATIONS[activation](x.double())
    # In their lower tails, these are as exact as torch's: relative to the input.
    tailed = activation.function in (Function.GELU, Function.GELU_TANH, Function.QUICK_GELU)
    bound = 3 * EPS * exact.abs() + (EPS * x.abs().clamp(max=6) if tailed else 0) + 1e-36
    assert_within(elementwise(Operation.COPY, x, activation=activation), exact, bound)


OPERATIONS = {
    Operation.ADD: lambda x, extra: x + extra[0],
    Operation.SUBTRACT: lambda x, extra: x - extra[0],
    Operation.MULTIPLY: lambda x, extra: x * extra[0],
    Operation.DIVIDE: lambda x, extra: x / extra[0],
    Operation.AFFINE: lambda x, extra: x * extra[0] + extra[1],
    Operation.PRELU: lambda x, extra: x.where(x > 0, x * extra[0]),
    Operation.NORMALIZE: lambda x, extra: (x - extra[2]) * extra[0] + extra[1],
}


@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda operation: operation.name)
@pytest.mark.parametrize(
    ("first", "second"), [((3, 5), (5,)), ((2, 3, 1), (3, 17)), ((2, 40, 260), (2, 1, 1)), ((9000,), (9000,))]
)
def test_arithmetic(operation, first, second):
    x, extra = torch.randn(first), torch.randn(3, *second)
    x.view(-1)[0] = math.nan
    expected = OPERATIONS[operation](x, extra)
    assert_close(elementwise(operation, x, extra), expected, equal_nan=True)
    assert_close(elementwise(operation, x, extra, Activation(Function.TANH)), expected.tanh(), equal_nan=True)


@pytest.mark.parametrize("shape", [(2, 2, 9), (2, 3, 13), (5, 2, 33), (1, 7, 5), (3, 70, 130)], ids=str)
def test_transpose(shape):
    x = torch.randn(shape).mT
    sizes, target = full_rank(x.shape, 1), torch.zeros(x.shape)
    problem = native.Elementwise(
        Operation.COPY, 0, IDENTITY, sizes, *(strides(t, x.shape) for t in (x, target))
    )
    assert_equal(run(native.TRANSPOSE, problem, [x, target], 1), x)


@pytest.mark.parametrize("width", [2, 14, 16, 34, 64])
def test_rotary(width):
    x, target = torch.randn(2, 30, 4, width).transpose(1, 2), spaced(torch.zeros(2, 4, 30, width))
    operands = [x, target, *torch.randn(2, 2, 1, 30, width)]
    problem = native.Rotary(x.shape, *(each.expand_as(x).stride()[:3] for each in operands))
    first, second = x.chunk(2, -1)
    expected = x * operands[2] + torch.cat([-second, first], -1) * operands[3]
    assert_close(run(native.ROTARY, problem, operands, 1), expected)


def mapped(operation, like, compute, *inputs, status=Status.DONE):
    """An input is a tensor, or the MapOperand of an absent one."""
    tensors = [x if isinstance(x, torch.Tensor) else None for x in inputs]
    described = [
        x if tensor is None else native.MapOperand(TYPES[x.dtype], strides(x, like.shape))
        for x, tensor in zip(inputs, tensors, strict=True)
    ]
    target = torch.zeros_like(like)
    layout = full_rank(like.shape, 1), TYPES[like.dtype], full_rank(target.stride())
    problem = native.Map(operation, TYPES[compute], *layout, *described)
    return run(native.MAP, problem, [target, *tensors, None, None][:4], 0, status)


MAPS = {
    MapOperation.ADD: torch.add,
    MapOperation.SUBTRACT: torch.sub,
    MapOperation.MULTIPLY: torch.mul,
    MapOperation.DIVIDE: lambda a, b: a.div(b, rounding_mode=None if a.is_floating_point() else "trunc"),
    MapOperation.FLOOR_DIVIDE: torch.floor_divide,
    MapOperation.REMAINDER: torch.remainder,
    MapOperation.MINIMUM: torch.minimum,
    MapOperation.MAXIMUM: torch.maximum,
    MapOperation.POW: torch.pow,
    MapOperation.ABS: lambda a, _: a.abs(),
    MapOperation.NEG: lambda a, _: -a,
    MapOperation.EQUAL: torch.eq,
    MapOperation.NOT_EQUAL: torch.ne,
    MapOperation.LESS: torch.lt,
    MapOperation.LESS_EQUAL: torch.le,
    MapOperation.AND: torch.logical_and,
    MapOperation.OR: torch.logical_or,
    MapOperation.NOT: lambda a, _: a.logical_not(),
    MapOperation.SIN: lambda a, _: a.sin(),
    MapOperation.COS: lambda a, _: a.cos(),
    MapOperation.LOG: lambda a, _: a.log(),
}


@pytest.mark.parametrize("operation", MAPS, ids=lambda operation: operation.name)
def test_maps(operation):
    reals = torch.cat([SPECIAL[:5], torch.arange(-9, 9) * 0.75])
    integers = torch.tensor([-(2**62) - 1, -7, -2, -1, 1, 2, 3, 7, 2**40 + 1])
    for values in [reals, integers][: 1 if operation >= MapOperation.SIN else 2]:
        a, b = torch.broadcast_tensors(values[:, None], values)
        expected = MAPS[operation](a, b)
        assert_close(mapped(operation, expected, a.dtype, a, b), expected, equal_nan=True)


@pytest.mark.parametrize(
    "operation", [MapOperation.DIVIDE, MapOperation.FLOOR_DIVIDE, MapOperation.REMAINDER]
)
def test_integer_divisions_that_would_trap(operation):
    least = torch.tensor([-(2**63)])
    mapped(operation, least, torch.int64, least, torch.tensor([0]), status=Status.OUT_OF_RANGE)
    expected = least * (operation is not MapOperation.REMAINDER)
    assert_equal(mapped(operation, least, torch.int64, least, torch.tensor([-1])), expected)


@pytest.mark.parametrize(("source", "target"), list(itertools.product(TYPES, TYPES)), ids=str)
def test_casts(source, target):
    x = (torch.rand(30, 530) * 200 * torch.randint(2, (530,))).to(source)
    if source.is_floating_point and (target.is_floating_point or target is torch.bool):
        x[0, : len(SPECIAL)] = x[0, -len(SPECIAL) :] = SPECIAL
    compute = torch.float32 if source.is_floating_point else torch.int64
    assert_equal(mapped(MapOperation.COPY, x.to(target), compute, x), x.to(target))


def test_where_with_a_scalar_and_an_iota():
    condition, iota = torch.rand(5, 600).T < 0.5, native.MapOperand(strides=full_rank((2, 1)), integer=-3)
    expected = (torch.arange(600.0)[:, None] * 2 + torch.arange(5) - 3).where(condition, -math.inf)
    scalar = native.MapOperand(real=-math.inf)
    assert_equal(mapped(MapOperation.WHERE, expected, torch.float32, condition, iota, scalar), expected)


def lookup(table, *indices, wraps=False, status=Status.DONE):
    """table[indices], for a table of three dimensions."""
    rest = table.shape[len(indices) :]
    shape = (*torch.broadcast_shapes(*(index.shape for index in indices)), *rest)
    target = table.new_zeros(shape)
    described = [
        native.Index(TYPES[index.dtype], strides(index[(..., *[None] * len(rest))], shape), size, step)
        for index, size, step in zip(indices, table.shape, table.stride(), strict=False)
    ]
    layout = full_rank(shape, 1), full_rank(table.stride()[len(indices) :]), full_rank(target.stride())
    problem = native.Gather(table.element_size(), wraps, *layout, *described)
    return run(native.GATHER, problem, [table, target, *indices, None][:4], 1, status)


@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, torch.float32, torch.int64])
def test_lookups(dtype):
    table = torch.randint(2 if dtype is torch.bool else 99, (11, 6, 70)).to(dtype)
    first, second = torch.randint(11, (3, 40)), torch.randint(-6, 6, (40,)).int()
    assert_equal(lookup(table, first), table[first])
    assert_equal(lookup(table.mT, first), table.mT[first])
    assert_equal(lookup(table, first, second, wraps=True), table[first, second])
    assert_equal(lookup(table[..., 0], first, second, wraps=True), table[first, second, 0])


@pytest.mark.parametrize(
    ("index", "wraps"), [(11, False), (-1, False), (11, True), (-12, True), (2**63 - 1, True)]
)
@pytest.mark.parametrize("shape", [(11,), (11, 4000)], ids=str)
def test_a_bad_index_is_reported(index, wraps, shape):
    lookup(torch.zeros(shape), torch.tensor([0] * 9 + [index]), wraps=wraps, status=Status.OUT_OF_RANGE)
