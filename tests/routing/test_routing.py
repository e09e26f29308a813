"""Any RuntimeError of an engine falls back to stock, is recorded, and is logged once."""

import importlib

import pytest
import torch
from support.calls import EVERYDAY
from support.oracle import assert_same, channels_last, engines, parts
from torch.testing import assert_close

import dnnl_ops
from dnnl_ops import functional
from dnnl_ops.engines import Kernel, simd
from dnnl_ops.native import libdnnl
from dnnl_ops.routing import execute


@pytest.fixture
def fail(monkeypatch, fresh_routes):
    """fail(*directions) makes the SIMD kernels raise, after they have spoilt their output."""
    execute._log_once.cache_clear()
    prepare = simd.prepare

    def start(*directions, error=RuntimeError):
        def broken(source, target, *_):
            target.fill_(99)
            raise error("out of luck\nwith a second line")

        def prepare_broken(task):
            return (
                Kernel(broken)
                if ("backward" if task.backward else "forward") in directions
                else prepare(task)
            )

        monkeypatch.setattr(simd, "prepare", prepare_broken)

    with dnnl_ops.options(engine="simd", strict=False):
        yield start


def train(function, input):
    leaf = input.detach().requires_grad_()
    result = function(leaf)
    output = parts(result)[0].relu_()
    return result, torch.autograd.grad(output, leaf, output.detach())


@pytest.mark.parametrize("directions", [("forward",), ("backward",), ("forward", "backward")], ids="+".join)
@pytest.mark.parametrize("entrance", ["eager", "aten"])
def test_a_failing_engine_falls_back(fail, directions, entrance, device, request):
    fail(*directions)
    samples = [
        (call, make(torch.randn(shape)))
        for call, shape in EVERYDAY.values()
        for make in (torch.clone, channels_last)
    ]
    expected = [train(call.stock, input) for call, input in samples]
    if entrance == "aten":
        request.getfixturevalue("recent_torch")
        dnnl_ops.patch("aten")
    for (call, input), answer in zip(samples, expected, strict=True):
        with dnnl_ops.record() as report:
            result = train(call.ours if entrance == "eager" else call.stock, input.to(device))
        assert_close(result, answer, check_device=False)
        assert result[0].device == result[1][0].device == device
        assert [(row.direction, row.engine, row.reason, row.calls) for row in report.rows] == [
            (
                direction,
                *(("stock", "simd failed: out of luck") if direction in directions else ("simd", "")),
                1,
            )
            for direction in ("forward", "backward")
        ]


def test_the_other_forms_fall_back_too(fail, recent_torch):
    importlib.import_module("dnnl_ops.library")
    fail("forward", "backward")
    input = torch.randn(2, 3, 8, 8)
    with dnnl_ops.record() as report:
        out = functional.avg_pool2d(input, 2, out=torch.empty(2, 3, 4, 4))
        result = train(lambda x: torch.ops.dnnl_ops.max_pool2d(x, 2), input)
        indexed = train(lambda x: functional.max_pool1d(x, 2, return_indices=True), input[0])
    assert_same(out, torch.nn.functional.avg_pool2d(input, 2))
    assert_close(result, train(lambda x: torch.max_pool2d(x, 2), input))
    assert_close(indexed, train(lambda x: torch.max_pool1d_with_indices(x, 2), input[0]))
    assert engines(report) == {"stock"}


@pytest.mark.parametrize("failing", ["inference", "backward"])
def test_a_failing_onednn_primitive_falls_back(failing, monkeypatch, onednn_library, device):
    run = libdnnl.Primitive.run

    def sometimes(self, *buffers):
        if (libdnnl.DIFF_SRC in self.bytes) == (failing == "backward"):
            libdnnl._check(5, "primitive_execute")
        run(self, *buffers)

    monkeypatch.setattr(libdnnl.Primitive, "run", sometimes)
    call, shape = EVERYDAY["max_pool2d"]
    input = torch.randn(shape)
    with dnnl_ops.options(engine="onednn", strict=False), dnnl_ops.record() as report:
        assert_close(train(call.ours, input.to(device)), train(call.stock, input), check_device=False)
    row = report.rows[failing == "backward"]
    assert (row.engine, row.reason) == (
        "stock",
        "onednn failed: oneDNN's primitive_execute failed with status 5",
    )


def test_a_cause_is_logged_once(fail, caplog):
    fail("forward")
    for size in (4, 4, 6):
        functional.max_pool1d(torch.ones(1, size), 2)
    assert [(entry.name, entry.levelname, entry.message) for entry in caplog.records] == [
        ("dnnl_ops", "WARNING", "simd failed: out of luck; falling back to stock torch")
    ]


def test_a_decline_is_not_logged_and_strict_does_not_expose_it(caplog):
    with dnnl_ops.options(engine="simd", strict=True), dnnl_ops.record() as report:
        functional.max_pool2d(torch.ones(1, 4, 4, dtype=torch.int64), 2)
    assert engines(report) == {"stock"} and not caplog.records


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_strict_raises_the_engines_error(fail, direction, level, device):
    fail(direction)
    with (
        dnnl_ops.patch(level),
        dnnl_ops.options(strict=True),
        pytest.raises(RuntimeError, match="out of luck"),
    ):
        train(torch.nn.AvgPool2d(2), torch.ones(1, 2, 4, 4, device=device))


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_no_other_error_is_swallowed(fail, error):
    fail("forward", error=error)
    with pytest.raises(error):
        functional.max_pool1d(torch.ones(1, 4), 2)


def test_routing_works_on_after_stock_has_raised(level):
    with dnnl_ops.patch(level), dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        for bad in (torch.ones(1, 1, 1), torch.ones(1, 4, 4, dtype=torch.bool)):
            with pytest.raises(RuntimeError):
                torch.nn.functional.avg_pool2d(bad, 2)
        torch.nn.functional.avg_pool2d(torch.ones(1, 4, 4), 2)
    assert [row.engine for row in report.rows] == ["simd"]
