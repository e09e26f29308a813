"""The switch, the options and the environment variables."""

import asyncio
import runpy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support.oracle import assert_same

import dnnl_ops
from dnnl_ops import environment as environment_module
from dnnl_ops import functional
from dnnl_ops.native import library
from dnnl_ops.routing import settings


def engine_used():
    with dnnl_ops.record() as report:
        functional.avg_pool2d(torch.ones(4, 3, 64, 64), 2)
    return report.rows[0].engine


def in_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_the_switch_covers_every_thread():
    assert dnnl_ops.get_auto_dnnl() is True
    dnnl_ops.disable_auto_dnnl()
    assert dnnl_ops.get_auto_dnnl() is False
    assert engine_used() == in_another_thread(engine_used) == "stock"
    dnnl_ops.enable_auto_dnnl()
    assert "stock" not in (engine_used(), in_another_thread(engine_used))


def test_switched_off_is_stock_to_the_bit(level, device):
    input = torch.randn(2, 3, 40, 40, requires_grad=True)

    def run(device):
        output = torch.nn.functional.avg_pool2d(input.to(device), 7, 2)
        return output, *torch.autograd.grad(output, input, output)

    expected = run("cpu")
    dnnl_ops.disable_auto_dnnl()
    with dnnl_ops.patch(level), dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        for ours, stock in zip(run(device), expected, strict=True):
            assert_same(ours, stock)
    assert {(row.engine, row.reason) for row in report.rows} == {
        ("stock", "auto_dnnl is switched off: call enable_auto_dnnl()")
    }


def test_options_nest_and_are_restored(onednn_library):
    with dnnl_ops.options(engine="simd"):
        with pytest.raises(KeyError), dnnl_ops.options(engine="onednn"), dnnl_ops.options(strict=False):
            assert (engine_used(), settings.current().strict) == ("onednn", False)
            raise KeyError
        assert (engine_used(), settings.current().strict) == ("simd", True)


def test_options_belong_to_their_thread(onednn_library):
    usual = engine_used()
    other = "simd" if usual == "onednn" else "onednn"
    with dnnl_ops.options(engine=other):
        assert (engine_used(), in_another_thread(engine_used)) == (other, usual)


def test_options_cover_backward(engine, device):
    output = functional.avg_pool2d(torch.ones(1, 3, 8, 8, device=device, requires_grad=True), 2)
    with dnnl_ops.record() as report:
        output.sum().backward()
    assert [(row.direction, row.engine) for row in report.rows] == [("backward", engine)]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"engine": "stock"}, "engine is 'stock', but must be one of: auto, onednn, simd"),
        ({"engine": "simd", "strict": "no"}, "strict is 'no', but must be True or False"),
    ],
)
def test_a_bad_option_changes_nothing(bad, message):
    with pytest.raises(ValueError, match=message), dnnl_ops.options(**bad):
        pass
    assert (settings.current().engine, settings.current().strict) == ("auto", True)


def settings_under(monkeypatch, **environment):
    for name in ("AUTO_DNNL", "ENGINE", "ISA"):
        monkeypatch.setenv(f"DNNL_OPS_{name}", environment.get(name, ""))
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", environment.get("ATEN", ""))
    found = runpy.run_path(environment_module.__file__)
    return found["AUTO_DNNL"], found["ENGINE"], found["ISA_CEILING"]


def test_the_environment_sets_the_defaults(monkeypatch):
    assert settings_under(monkeypatch) == (True, "auto", "avx512")
    assert settings_under(monkeypatch, AUTO_DNNL="0", ENGINE="onednn", ISA="avx2") == (
        False,
        "onednn",
        "avx2",
    )


@pytest.mark.parametrize(
    ("name", "good"),
    [("AUTO_DNNL", "0, 1"), ("ENGINE", "auto, onednn, simd"), ("ISA", "baseline, avx2, avx512")],
)
def test_a_bad_variable_lists_the_good_values(monkeypatch, name, good):
    with pytest.raises(ValueError, match=f"DNNL_OPS_{name} is 'fast', but must be one of: {good}"):
        settings_under(monkeypatch, **{name: "fast"})


@pytest.mark.parametrize(
    ("torchs", "ours", "ceiling"),
    [
        ("default", "", "baseline"),
        ("avx2", "", "avx2"),
        ("avx2", "baseline", "baseline"),
        ("avx512", "avx2", "avx2"),
    ],
)
def test_torchs_ceiling_on_the_instruction_set_holds_for_us(monkeypatch, torchs, ours, ceiling):
    assert settings_under(monkeypatch, ATEN=torchs, ISA=ours)[2] == ceiling


def test_a_missing_library_drops_one_level(monkeypatch):
    def load(isa):
        if isa == "avx512":
            raise OSError("no such file")

    monkeypatch.setattr(library, "instruction_sets", lambda: environment_module.INSTRUCTION_SETS)
    monkeypatch.setattr(library, "_load", load)
    assert library._best.__wrapped__("avx512") == "avx2"


def test_options_belong_to_their_asyncio_task():
    async def task(engine, turns):
        with dnnl_ops.options(engine=engine):
            for _ in range(turns):
                await asyncio.sleep(0)
            return settings.current().engine

    async def both():
        return await asyncio.gather(task("onednn", 1), task("simd", 2)), settings.current().engine

    assert asyncio.run(both()) == (["onednn", "simd"], "auto")
    assert settings.current().engine == "auto"


def test_a_generators_options_end_with_its_block_in_any_order():
    def generator():
        with dnnl_ops.options(engine="onednn"):
            yield

    early = generator()
    next(early)
    with dnnl_ops.options(engine="simd"):
        early.close()
        assert settings.current().engine == "simd"
        late = generator()
        next(late)
    late.close()
    assert (settings.current().engine, settings.current().strict) == ("auto", True)
