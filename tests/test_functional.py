"""Stock's answers and stock's errors, for every kind of input and every way to spell an argument."""

import inspect
import itertools
import math
import mmap
import pickle

import numpy as np
import pytest
import torch
from support.calls import EVERYDAY, FLOATS
from support.oracle import Call, assert_same, channels_last, check, engines, parts
from torch.testing import assert_close

import dnnl_ops
from dnnl_ops import functional
from dnnl_ops.engines import stock
from dnnl_ops.versions import torch_is_old

INF, NAN = math.inf, math.nan
CEIL, INDICES, REFLECT = {"ceil_mode": True}, {"return_indices": True}, {"mode": "reflect"}


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape)))


def filled(value, *shape, dtype=torch.float32):
    return torch.full(shape, value, dtype=dtype)


def sprinkled(value, *shape):
    return noise(*shape).masked_fill(noise(*shape).flip(-1) > 1, value)


# Inputs of the kinds that pooling implementations tend to get wrong.
AWKWARD = {
    "overhang stays out of the divisor": (Call("avg_pool2d", (3, 2), CEIL), noise(2, 3, 6, 8)),
    "padding counts, overhang not": (Call("avg_pool2d", (3, 2, 1), CEIL), filled(1, 2, 3, 6, 8)),
    "neither counts": (Call("avg_pool2d", (3, 2, 1, True, False)), noise(2, 3, 6, 8)),
    "a fixed divisor on clipped windows": (Call("avg_pool2d", (3, 2, 1, True, True, 5)), noise(2, 3, 6, 8)),
    "a negative divisor": (Call("avg_pool3d", (2,), {"divisor_override": -3}), noise(2, 3, 4, 4, 6)),
    "no window starts in the far padding": (Call("avg_pool2d", (2, 2, 1), CEIL), noise(1, 2, 7, 5)),
    "a window larger than the input": (Call("max_pool2d", (5, 3), CEIL), noise(1, 2, 4, 3)),
    "all NaN": (Call("max_pool2d", (2,)), filled(NAN, 1, 2, 4, 6)),
    "some NaN": (Call("max_pool2d", (3, 2, 1)), sprinkled(NAN, 1, 19, 8, 9)),
    "some NaN, with indices": (Call("max_pool2d", (3, 2, 1), INDICES), sprinkled(NAN, 1, 19, 8, 9)),
    "all -inf": (Call("max_pool2d", (2,)), filled(-INF, 1, 2, 4, 6)),
    "-inf beside padding": (Call("max_pool2d", (3, 2, 1)), filled(-INF, 1, 19, 5, 7)),
    "-inf beside padding, with indices": (Call("max_pool2d", (3, 2, 1), INDICES), filled(-INF, 1, 19, 5, 7)),
    "-inf in 3-D channels_last": (
        Call("max_pool3d", (2,), INDICES),
        channels_last(filled(-INF, 1, 19, 4, 4, 6)),
    ),
    "ties": (Call("max_pool2d", (3, 2, 1)), noise(1, 19, 7, 9).sign()),
    "ties, with indices": (Call("max_pool2d", (3, 2, 1), INDICES), noise(1, 19, 7, 9).sign()),
    "dilation, padding and ceil_mode": (Call("max_pool2d", (3, 2, 1, 2), CEIL), noise(1, 3, 12, 11)),
    "a window wholly in padding": (Call("max_pool2d", (2, 1, 1, 3), INDICES), noise(1, 2, 2, 7)),
    "a channels_last byte image": (
        Call("max_pool2d", (2,)),
        channels_last((noise(1, 3, 32, 32) * 40).abs().byte()),
    ),
    "negative bytes": (
        Call("max_pool2d", (3, 1, 1)),
        channels_last(-1 - (noise(2, 5, 6, 6) * 9).abs().char()),
    ),
    "one channel, adaptive": (
        Call("adaptive_max_pool2d", ((2, 3),), INDICES),
        channels_last(noise(3, 1, 5, 7)),
    ),
    "one channel": (Call("avg_pool2d", (2,)), noise(3, 1, 6, 6).clone(memory_format=torch.channels_last)),
    "a stepped view with an offset": (Call("avg_pool2d", (2,)), noise(2, 7, 11, 15)[:, 1::2, 3:, ::2]),
    "an expanded view": (Call("max_pool2d", (2,), INDICES), noise(1, 1, 6, 1).expand(2, 3, 6, 4)),
    "transposed, wide window": (Call("max_pool2d", (7,), INDICES), noise(1, 3, 21, 14).mT),
    "transposed, 2x2": (Call("max_pool2d", (2,), INDICES), noise(1, 3, 12, 8).mT),
    "a long bfloat16 sum": (
        Call("adaptive_avg_pool3d", (2,)),
        filled(1, 1, 2, 16, 32, 32, dtype=torch.bfloat16),
    ),
    "past float16, 3-D": (
        Call("adaptive_avg_pool3d", (2,)),
        filled(100, 1, 2, 16, 32, 32, dtype=torch.float16),
    ),
    "past float16, adaptive": (
        Call("adaptive_avg_pool2d", (2,)),
        filled(100, 1, 2, 64, 64, dtype=torch.float16),
    ),
    "past float16": (Call("avg_pool2d", (32,)), filled(100, 1, 2, 64, 64, dtype=torch.float16)),
    "bfloat16 avg_pool3d": (Call("avg_pool3d", (2,)), noise(1, 2, 4, 4, 6).bfloat16()),
    "uneven windows": (Call("adaptive_avg_pool2d", ((6, 4),)), noise(1, 3, 14, 11)),
    "None, and a side that grows": (Call("adaptive_avg_pool2d", ((None, 7),)), noise(1, 3, 5, 3)),
    "a size of zero": (Call("adaptive_avg_pool2d", ((0, 2),)), noise(1, 3, 4, 4)),
    "an empty batch": (Call("max_pool2d", (2,)), noise(0, 3, 6, 6)),
    "crop and reflect": (Call("pad", ((-2, 1, 3, -1),), REFLECT), noise(1, 2, 6, 5)),
    "reflect channels_last": (Call("pad", ((2, 1, 1, 2),), REFLECT), channels_last(noise(2, 3, 6, 5))),
    "a window of one cell": (Call("max_pool2d", (1,)), noise(1, 2, 4, 4)),
    "an unchanged size": (Call("adaptive_avg_pool2d", (4,)), noise(1, 2, 4, 4)),
    "no padding": (Call("pad", ((0, 0, 0, 0),), REFLECT), noise(1, 2, 4, 4)),
}


@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_inputs(kind, device):
    call, input = AWKWARD[kind]
    moved = input.new_empty(input.untyped_storage().nbytes() // input.element_size()).set_(
        input.untyped_storage()
    )
    input = moved.to(device).as_strided(input.shape, input.stride(), input.storage_offset())
    trains = input.is_floating_point() and kind != "a size of zero"  # Stock refuses that one's backward.
    for engine, backward in itertools.product(("auto", "simd"), {False, trains}):
        check(call, input, engine, backward)
    if input.dtype == torch.float32 and kind not in (
        "a window wholly in padding",
        "-inf in 3-D channels_last",
    ):
        check(call, input, "onednn", trains)


@pytest.mark.parametrize("name", EVERYDAY)
def test_every_dtype_and_layout_runs_on_the_simd_engine(name, device):
    call, shape = EVERYDAY[name]
    dtypes = FLOATS if "avg" in name else (*FLOATS, torch.uint8, torch.int8)
    for dtype in dtypes:
        input = (noise(*shape) * 30).to(device, dtype)
        for laid_out in (input, channels_last(input), input[0], channels_last(input)[0]):
            check(call, laid_out)


def outcome(function, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except Exception as error:
        return error


def assert_as_stock(call, input):
    """The same error, or the same result. Returns the report, or None if there was an error."""
    expected = outcome(call.stock, input)
    with dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        ours = outcome(call.ours, input)
    if isinstance(expected, Exception):
        assert type(ours) is type(expected), (call, input.shape, expected)
        # Python's own message for a bad argument of a builtin lists the arguments as they were passed.
        assert isinstance(ours, TypeError) or str(ours) == str(expected), call
        return None
    assert not isinstance(ours, Exception), (call, ours)
    assert_close(ours, expected, equal_nan=True, msg=lambda text: f"{call}: {text}")
    return report


@pytest.mark.parametrize(
    "dtype", [torch.int16, torch.int32, torch.int64, torch.bool, torch.complex64], ids=str
)
def test_other_dtypes_go_to_stock_with_the_reason(dtype):
    answered = 0
    for call, shape in EVERYDAY.values():
        input = (-1 - 20 * noise(*shape).abs()).to(dtype)
        for laid_out in (input, channels_last(input)):
            if report := assert_as_stock(call, laid_out):
                assert [(row.engine, row.reason.partition(":")[0]) for row in report.rows] == [
                    ("stock", f"no SIMD kernel for {dtype}")
                ]
                answered += 1
    assert answered or dtype is torch.bool


@pytest.mark.parametrize("name", EVERYDAY)
def test_empty_tensors(name):
    call, shape = EVERYDAY[name]
    for dim, batched in itertools.product(range(len(shape)), (True, False)):
        input = torch.empty(*shape[:dim], 0, *shape[dim + 1 :], requires_grad=True)
        input = input if batched or dim == 0 else input[0]
        if assert_as_stock(call, input) and dim == 0:
            assert torch.autograd.grad(call.ours(input).sum(), input)[0].shape == input.shape


def spellings(rank):
    good = [
        2,
        (2,),
        [2],
        (2,) * rank,
        [1, 2, 1][:rank],
        torch.Size([2] * rank),
        np.int64(2),
        (np.int32(2),) * rank,
    ]
    tensors = [
        torch.tensor(2),
        (torch.tensor(2),) * rank,
        torch.tensor([2] * rank),
        (torch.tensor(2.0),) * rank,
    ]
    bad = [
        0,
        -1,
        9,
        2.0,
        (2.0,) * rank,
        True,
        (True,) * rank,
        "2",
        (2,) * (rank + 1),
        (2, 2),
        range(1, rank + 1),
    ]
    return [
        *good,
        *tensors,
        *bad,
        1,
        (),
        [],
        None,
        (None,) * rank,
        np.array([2] * rank),
        2**31,
        2**32 + 2,
        2**64,
    ]


@pytest.mark.parametrize("name", [name for name in EVERYDAY if "pad" not in name])
def test_every_spelling_of_an_argument(name):
    rank = int(name[-2])
    input = noise(2, 3, *(6, 7, 8)[:rank])
    parameters = list(inspect.signature(getattr(functional, name)).parameters)[1:]
    usual = {"output_size": 3} if "adaptive" in name else {"kernel_size": 4}
    for parameter, value in itertools.product(sorted(set(parameters) - {"out"}), [*spellings(rank), False]):
        huge = isinstance(value, int) and value >= 2**31  # Left to stock, which takes a few of these.
        if huge and (parameter == "output_size" or (name, parameter) == ("max_pool1d", "kernel_size")):
            continue  # Stock would run out of memory, or count through the window for minutes.
        call = Call(name, (), usual | {parameter: value})
        report = assert_as_stock(call, input)
        misread = isinstance(value, torch.Tensor) and torch_is_old()
        if report and parts(call.stock(input))[0].numel() and not (huge or misread):
            assert engines(report) == {"simd"}, (call, str(report))


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_every_spelling_of_a_padding(rank):
    for dims, pad in itertools.product(range(1, 7), [*spellings(2 * rank), (-3,) * 2 * rank, (0, 6) * rank]):
        input = noise(*[2, 3, 2][: max(dims - 3, 0)], *(6, 6, 6)[:dims])
        report = assert_as_stock(Call("pad", (pad,), REFLECT), input)
        if report and Call("pad", (pad,), REFLECT).stock(input).numel():
            assert engines(report) == {"simd"}, (pad, str(report))
    input = noise(2, 3, *(6, 6, 6)[:rank])
    for mode, value in itertools.product(
        ("reflect", "replicate", "constant", "circular", "other", None, []), (None, 0, 1.5, "0")
    ):
        assert_as_stock(Call("pad", ((1, 2) * rank, mode, value)), input)


def test_small_windows_on_small_sides_are_valid_just_where_stock_says():
    compared = 0
    for size, kernel, stride, padding, ceil_mode in itertools.product(
        (1, 2, 4), (1, 2, 3, 5), (1, 3), (0, 1, 2), (False, True)
    ):
        for rank in (1, 2, 3):
            input, args = noise(2, *[size] * rank), (kernel, stride, padding)
            calls = [Call(f"max_pool{rank}d", (*args, dilation, ceil_mode)) for dilation in (1, 2)]
            for call in (*calls, Call(f"avg_pool{rank}d", (*args, ceil_mode))):
                if report := assert_as_stock(call, input):
                    assert engines(report) == {"simd"} or not call.stock(input).numel(), call
                    compared += 1
    assert compared > 400


def test_small_paddings_are_valid_just_where_stock_says():
    for rank, before, after in itertools.product((1, 2, 3), range(-5, 5), range(-5, 5)):
        call, input = Call("pad", ((before, after, 0, 1, 0, 0)[: 2 * rank],), REFLECT), noise(2, *[3] * rank)
        if (report := assert_as_stock(call, input)) and call.stock(input).numel():
            assert engines(report) == {"simd"}, call
            check(call, input)


@pytest.mark.parametrize(
    "input", [None, 3.0, [[1.0, 2.0]], np.ones((1, 4, 4))], ids=lambda value: type(value).__name__
)
def test_an_input_that_is_no_tensor(input):
    for call, _ in EVERYDAY.values():
        expected = outcome(call.stock, input)
        with dnnl_ops.record(), pytest.raises(type(expected)):
            call.ours(input)


@pytest.mark.parametrize(
    ("name", "input", "args"),
    [
        ("lp_pool1d", noise(1, 2, 12), (3, 2)),  # NaN for a negative sum
        ("lp_pool2d", noise(1, 2, 4, 4), (1.5, 2)),  # NaN for a negative cell
        ("lp_pool2d", noise(1, 2, 4, 4), (INF, 2)),
        ("lp_pool2d", torch.zeros(1, 2, 4, 4), (2, 2)),  # a gradient of 0, not NaN
        ("lp_pool3d", noise(1, 2, 4, 4, 6), (2, 2, 1)),
        ("local_response_norm", noise(2, 5, 6), (3,)),
    ],
    ids=lambda value: "" if isinstance(value, torch.Tensor) else str(value),
)
def test_what_is_built_on_pooling_needs_no_patch(name, input, args):
    leaf = input.clone().requires_grad_()
    with dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        output = getattr(functional, name)(leaf, *args)
        gradient = torch.autograd.grad(output.sum(), leaf)
    expected = getattr(torch.nn.functional, name)(leaf, *args)
    assert_close((output, gradient), (expected, torch.autograd.grad(expected.sum(), leaf)), equal_nan=True)
    assert engines(report) == {"simd"}


@pytest.mark.parametrize("patched", [False, True])
def test_the_functions_compile_whole(patched):
    def model(x):
        x = functional.local_response_norm(functional.lp_pool2d(x, 2, 2), 2)
        x = functional.reflection_pad2d(functional.pad(x, (1, 1, 1, 1), "reflect"), 1)
        return functional.adaptive_max_pool2d(functional.max_pool2d(x, 2), 2, return_indices=True)

    input = noise(2, 3, 8, 8)
    torch.compiler.reset()
    if patched:
        dnnl_ops.patch()
    assert_close(torch.compile(model, fullgraph=True, backend="eager")(input), model(input))


def test_our_indices_in_stocks_unpooling(level):
    input = noise(1, 2, 5, 5)
    input[..., 3, 3] = 9
    unpool = torch.nn.functional.max_unpool2d
    expected = unpool(*torch.nn.functional.max_pool2d(input, 2, return_indices=True), 2, output_size=(5, 5))
    with dnnl_ops.patch(level), dnnl_ops.options(engine="simd"):
        values, indices = functional.max_pool2d(input, 2, return_indices=True)
        assert_same(unpool(values, indices, 2, output_size=(5, 5)), expected)
        for wrong in (indices, torch.full_like(indices, 2**32 + 2)):  # Neither fits the 4x4 that it guesses.
            with pytest.raises(RuntimeError, match="invalid max index"):
                unpool(values, wrong, 2)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_reflection_pad_by_name(rank):
    input, function = noise(2, 3, *(4, 5, 6)[:rank]), getattr(functional, f"reflection_pad{rank}d")
    with dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        assert_same(function(input, 2), stock.FUNCTIONS["pad"](input, (2,) * 2 * rank, "reflect"))
        assert_same(function(input, (-1, 3) * rank), stock.FUNCTIONS["pad"](input, (-1, 3) * rank, "reflect"))
        with pytest.raises(RuntimeError, match="Padding size should be less"):
            function(input, 6)
    assert engines(report) == {"simd"}


def test_signatures_are_stocks():
    def described(function):
        return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]

    for name in ("pad", "adaptive_avg_pool2d", "max_pool2d_with_indices", "adaptive_max_pool3d_with_indices"):
        assert described(getattr(functional, name)) == described(stock.FUNCTIONS[name])


def test_the_functions_pickle():
    for name in (*stock.FUNCTIONS, "reflection_pad2d", "lp_pool2d", "local_response_norm"):
        assert pickle.loads(pickle.dumps(getattr(functional, name))) is getattr(functional, name)


def huge_zeros(*shape):
    """Pages that are only read are all the same page, so this takes no memory."""
    return torch.frombuffer(mmap.mmap(-1, math.prod(shape), mmap.MAP_PRIVATE), dtype=torch.uint8).view(shape)


@pytest.mark.parametrize("last", [False, True], ids=["contiguous", "channels_last"])
def test_more_than_2_to_the_31_cells(last):
    # The stride skips most of the input, which keeps the test quick.
    input = huge_zeros(1, 8192, 8192, 33).movedim(-1, 1) if last else huge_zeros(1, 33, 8192, 8192)
    input[0, -1, -1, -1] = 7
    with dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        values, indices = functional.max_pool2d(input, 2, 2730, return_indices=True)
        assert_same(functional.max_pool2d(input, 2, 2730), values)
    assert engines(report) == {"simd"}
    assert (values.sum(), values[0, -1, -1, -1], indices[0, -1, -1, -1]) == (7, 7, 8192**2 - 1)


def test_a_plane_of_2_to_the_31_cells_goes_to_stock(engine):
    input = huge_zeros(1, 1, 2**16, 2**15)
    with dnnl_ops.record() as report:
        assert functional.max_pool2d(input, 1, 2**14).shape == (1, 1, 4, 2)
    assert engines(report) == {"stock"}
