"""Each pooling kernel by name, and the rare cases that the kernels only notice and then put right."""

import math
import random

import pytest
import torch
from support.calls import FLOATS, values
from support.oracle import Call, assert_same, channels_last, check, engines

import dnnl_ops
from dnnl_ops import environment
from dnnl_ops.engines.simd import pooling

pytestmark = pytest.mark.usefixtures("isa")

NCHW, NHWC = torch.clone, channels_last
# The kernels that a call takes going forward and backward, the call, its input's shape, and the layout.
CASES = [
    ("copy", "copy", Call("adaptive_avg_pool2d", (7,)), (2, 5, 7, 7), NCHW),
    ("global", "broadcast", Call("adaptive_avg_pool2d", (1,)), (2, 19, 9, 11), NCHW),
    ("global", "scatter", Call("adaptive_max_pool2d", (1,)), (1, 2, 99, 111), NCHW),
    ("nonoverlapping", "nonoverlapping_backward", Call("max_pool2d", (2,)), (2, 3, 6, 70), NCHW),
    ("nonoverlapping", "nonoverlapping_backward", Call("max_pool2d", (2,)), (2, 3, 14, 14), NCHW),
    ("nonoverlapping", "nonoverlapping_backward", Call("avg_pool2d", (4,)), (2, 3, 8, 140), NCHW),
    ("nhwc_small", "nhwc_gather", Call("max_pool2d", (3, 2, 1)), (2, 70, 9, 9), NHWC),
    ("nhwc_small", "nhwc_small", Call("avg_pool2d", (3, 1, 1)), (2, 70, 9, 9), NHWC),
    ("nhwc_large", "broadcast", Call("adaptive_avg_pool2d", (1,)), (2, 70, 9, 9), NHWC),
    ("nhwc_large", "nhwc_small", Call("adaptive_avg_pool2d", ((2, 3),)), (1, 300, 11, 13), NHWC),
    ("nhwc_large", "broadcast", Call("adaptive_avg_pool2d", (1,)), (2, 3, 31, 29), NHWC),
    ("long_windows", "scatter", Call("adaptive_max_pool1d", (3,)), (2, 3, 1000), NCHW),
    ("long_windows", "width_upsample", Call("adaptive_avg_pool2d", (2,)), (1, 2, 141, 601), NCHW),
    ("planes_in_lanes", "scatter_runs", Call("max_pool2d", (5, 1, 2)), (1, 35, 10, 10), NCHW),
    ("nhwc_small", "nhwc_small", Call("avg_pool2d", (3, 2, 1, True, False)), (2, 70, 10, 12), NHWC),
    ("window3x3", "gather_rows", Call("max_pool2d", (3, 2, 1)), (2, 3, 21, 71), NCHW),
    ("window3x3", "window3x3", Call("avg_pool2d", (3, 1, 1)), (2, 3, 21, 71), NCHW),
    ("window3x3", "scatter", Call("max_pool3d", (3, 2), {"ceil_mode": True}), (1, 2, 6, 10, 140), NCHW),
    ("window3x3", "width_upsample", Call("avg_pool2d", (3, 2, 1)), (2, 3, 21, 141), NCHW),
    ("sliding", "sliding", Call("avg_pool2d", (11, 1, 5)), (1, 2, 40, 71), NCHW),
    ("sliding", "scatter_runs", Call("max_pool2d", (31, 1, 15)), (1, 1, 35, 600), NCHW),
    ("sliding", "width_stride1", Call("avg_pool1d", (25, 1, 12, False, False)), (2, 9, 150), NCHW),
    ("width_stride1", "width_stride1", Call("avg_pool2d", (35, 1, 5)), (1, 2, 40, 71), NCHW),
    ("width_stride2", "width_upsample", Call("avg_pool2d", (5, 2, 2)), (1, 2, 20, 141), NCHW),
    ("width_windows", "scatter", Call("max_pool2d", (7, 5)), (1, 2, 20, 241), NCHW),
    ("width_dilated", "scatter", Call("max_pool1d", (3, 3, 1, 2)), (1, 2, 241), NCHW),
    ("width_few_channels", "scatter", Call("max_pool2d", (3, 2, 1)), (1, 3, 20, 41), NHWC),
    ("width_pixels", "nhwc_gather", Call("max_pool2d", (5, 2, 2)), (1, 37, 60, 41), NHWC),
    ("scalar", "scatter", Call("max_pool1d", (2, 1, 0, 1_100_000)), (1, 1, 1_100_009), NCHW),
]
# Not in the baseline build on x86, which leaves their calls to the others.
SPECIAL = {
    "nonoverlapping",
    "nonoverlapping_backward",
    "planes_in_lanes",
    "window3x3",
    "gather_rows",
    "scatter_runs",
    "sliding",
    "width_few_channels",
}


@pytest.fixture
def kernels(monkeypatch):
    """The names of the kernels that run, in order."""
    ran, prepare = [], pooling.prepare

    def noting(task):
        kernel = prepare(task)
        return kernel._replace(run=lambda *args: (ran.append(pooling.kernel_name(task)), kernel.run(*args)))

    monkeypatch.setitem(dnnl_ops.engines.simd._PREPARE, "pooling", noting)
    return ran


def test_the_cases_name_every_kernel():
    assert {name for case in CASES for name in case[:2]} == set(pooling.kernel_names())


@pytest.mark.parametrize(
    ("forward", "backward", "call", "shape", "arrange"), CASES, ids=[f"{c[0]}-{c[1]}" for c in CASES]
)
def test_each_kernel(forward, backward, call, shape, arrange, kernels):
    rng = random.Random(0)
    check(call, arrange(torch.randn(shape)))
    for ran, expected in zip(kernels, (forward, backward), strict=True):
        assert ran == expected or (expected in SPECIAL and environment.ISA_CEILING == "baseline")
    if math.prod(shape) < 1e6:
        for dtype in FLOATS:
            check(call, arrange(values(rng, shape, dtype)))
            check(call, arrange(values(rng, shape, dtype)), backward=False)


def views(tensor):
    """Copies of the tensor that lie in larger ones, whose other elements would spoil any result."""
    for arrange in (NCHW, NHWC):
        for dim, step in ((0, 2), (1, 1), (1, 2), (-2, 1), (-1, 1), (-1, 2)):
            shape, index = list(tensor.shape), [slice(None)] * tensor.dim()
            shape[dim], index[dim] = shape[dim] * step + 1, slice(1, None, step)
            yield arrange(torch.full(shape, math.nan, dtype=tensor.dtype))[tuple(index)].copy_(tensor)
    yield tensor.mT.contiguous().mT
    yield tensor[:1].expand(3, *tensor.shape[1:])


@pytest.mark.parametrize(
    ("call", "shape"), [case[2:4] for case in CASES[:-1]], ids=[case[0] for case in CASES[:-1]]
)
def test_views_are_read_in_place(call, shape, monkeypatch):
    sources, entry = [], pooling.entry
    monkeypatch.setattr(
        pooling, "entry", lambda name: lambda *args: sources.append(args[1]) or entry(name)(*args)
    )
    for view in views(torch.randn(shape)):
        check(call, view, backward=False)
        assert sources.pop() == view.data_ptr()


@pytest.mark.parametrize("arrange", [NCHW, NHWC])
@pytest.mark.parametrize(("kernel", "stride"), [(2, 2), (3, 2), (3, 1), (5, 3), (7, 1)])
def test_the_gradient_follows_indices_outside_their_windows(kernel, stride, arrange, recent_torch):
    input = arrange(torch.randn(2, 19, 30, 70))
    output, own = torch.nn.functional.max_pool2d(input, kernel, stride, return_indices=True)
    grad = torch.randint_like(output, -9, 9)
    one_astray = own.clone()
    one_astray[1, -1, -1, -1] = 0
    for indices in (own.flip(-1), own.roll(1, -2), torch.randint_like(own, 30 * 70), one_astray):
        args = grad, input, [kernel] * 2, [stride] * 2, [0, 0], [1, 1], False, indices
        with dnnl_ops.patch(level="aten"), dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
            ours = torch.ops.aten.max_pool2d_with_indices_backward(*args)
        assert engines(report) == {"simd"}
        assert_same(ours, torch.ops.aten.max_pool2d_with_indices_backward(*args))


@pytest.mark.parametrize(("call", "shape", "arrange"), [case[2:] for case in CASES if "avg" in case[2].name])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_an_average_of_huge_values_does_not_overflow(call, shape, arrange, dtype):
    signs = torch.randn(shape).sign()
    for input in (signs * 3e38, signs.abs() * -3e38):
        check(call, arrange(input.to(dtype)), grad=torch.tensor(1e38))


@pytest.mark.parametrize("arrange", [NCHW, NHWC])
def test_every_thread_flushes_denormals_if_the_caller_does(arrange):
    torch.set_num_threads(2)
    input = arrange(torch.full((4, 32, 32, 32), 2.0**-140))
    with dnnl_ops.options(engine="simd"):
        before = dnnl_ops.functional.avg_pool2d(
            input, 2
        )  # The team exists from here on, with the old setting.
        if not torch.set_flush_denormal(True):
            pytest.skip("this CPU cannot flush denormals")
        try:
            flushed = dnnl_ops.functional.avg_pool2d(input, 2)
        finally:
            torch.set_flush_denormal(False)
        after = dnnl_ops.functional.avg_pool2d(input, 2)
    assert not flushed.view(torch.int32).any()
    assert before.eq(2.0**-140).all() and after.eq(2.0**-140).all()


@pytest.mark.parametrize(("call", "shape", "arrange"), [case[2:] for case in CASES[:-1]])
def test_each_kernel_gives_the_same_bits_on_any_team(call, shape, arrange):
    batch = max(shape[0], 30_000 // math.prod(shape[1:]) + 1)  # enough work for a team of threads
    input, results = arrange(torch.randn(batch, *shape[1:])).requires_grad_(), []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        with dnnl_ops.options(engine="simd"):
            output = call.ours(input)
            results.append((output, *torch.autograd.grad(output, input, output)))
    assert all(map(torch.equal, *results))
