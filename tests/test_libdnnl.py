"""Without a oneDNN library, everything works on the other engines."""

import ctypes.util
from pathlib import Path

import pytest
import torch
from support.oracle import Call, channels_last, check, engines

from dnnl_ops import system
from dnnl_ops.native import libdnnl


@pytest.fixture(autouse=True)
def load_anew(fresh_routes):
    libdnnl._load.cache_clear()
    yield
    libdnnl._load.cache_clear()


@pytest.fixture(params=["not installed", "no such file", "another library"])
def why_missing(request, monkeypatch, tmp_path):
    if request.param == "not installed":
        monkeypatch.delenv("DNNL_OPS_LIBRARY", raising=False)
        monkeypatch.setattr(libdnnl, "native_directory", lambda: tmp_path)
        return "name a libdnnl 3.x in DNNL_OPS_LIBRARY"
    if request.param == "no such file":
        monkeypatch.setenv("DNNL_OPS_LIBRARY", str(tmp_path / "absent.so"))
        return "absent.so"
    monkeypatch.setenv("DNNL_OPS_LIBRARY", ctypes.util.find_library("m"))
    return "dnnl_version"


def test_the_named_engine_hands_over_to_stock_and_says_why(why_missing):
    (row,) = check(Call("avg_pool2d", (2,)), torch.randn(1, 3, 8, 8), "onednn").rows
    assert row.engine == "stock"
    assert why_missing in row.reason


def test_auto_serves_on_the_simd_kernels(why_missing):
    """With a library, auto would give this average to oneDNN."""
    input = channels_last(torch.randn(4, 64, 48, 48))
    for name in ("avg_pool2d", "max_pool2d"):
        assert engines(check(Call(name, (2,)), input, "auto")) == {"simd"}


def test_info_says_why(why_missing):
    facts = system.describe()
    assert facts["onednn"].startswith("unavailable") and why_missing in facts["onednn"]
    assert facts["simd"].startswith("works")


def test_the_variable_names_the_library(onednn_library, monkeypatch, tmp_path):
    ours = Path(libdnnl._path())
    for file in ours.parent.iterdir():  # It finds what it links to beside itself.
        (tmp_path / ("mine.so" if file == ours else file.name)).symlink_to(file)
    monkeypatch.setenv("DNNL_OPS_LIBRARY", str(tmp_path / "mine.so"))
    libdnnl._load.cache_clear()
    assert "mine.so" in repr(libdnnl.library())
    assert libdnnl.version().startswith("3.")


def test_another_major_version_is_refused(onednn_library, monkeypatch):
    monkeypatch.setattr(libdnnl, "_version", lambda library: (2, 7, 0))
    libdnnl._load.cache_clear()
    assert "is oneDNN 2.x, and 3.x is needed" in system.describe()["onednn"]


def test_a_tight_address_space_costs_only_onednn(onednn_library, python):
    printed = python("""
        import os, resource
        import torch, dnnl_ops

        x = torch.randn(1, 16, 16, 16)
        expected = torch.nn.functional.avg_pool2d(x, 2)

        def pool(engine):
            with dnnl_ops.options(engine=engine), dnnl_ops.record() as report:
                assert torch.allclose(dnnl_ops.functional.avg_pool2d(x, 2), expected, atol=1e-6)
            return report.rows[0]

        def with_room(kib):
            if child := os.fork():
                assert os.waitpid(child, 0)[1] == 0
                return
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + kib * 1024, resource.RLIM_INFINITY))
            row = pool("onednn")
            print(row.engine, "too little memory" in row.reason, flush=True)
            os._exit(0)

        pool("simd")
        gaps = [bytes(60_000) for _ in range(8)][::2]  # Small tensors then need no new pages.
        for kib in (1024, 48_000, 200_000):
            with_room(kib)
        dnnl_ops.native.libdnnl.library()
        for kib in (64, 128, 100_000):
            with_room(kib)
    """)
    assert printed.splitlines() == ["stock True", "stock True", "onednn False"] * 2
