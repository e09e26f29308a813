"""`dnnl-ops info`, and importing the package."""

import os
import re
import subprocess
import sys

import pytest
import torch

import dnnl_ops
from dnnl_ops import system, versions
from dnnl_ops.native import library as simd


def info(**environment):
    command = [sys.executable, "-m", "dnnl_ops", "info"]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=600)


def test_info(onednn_library):
    done = info(DNNL_OPS_ISA="baseline", OMP_NUM_THREADS="1", DNNL_OPS_AUTO_DNNL="0")
    assert (done.returncode, done.stderr) == (0, "")
    facts = dict(re.split(r"\s{2,}", line, maxsplit=1) for line in done.stdout.splitlines())
    assert (facts["dnnl-ops"], facts["torch"]) == (dnnl_ops.__version__, torch.__version__)
    assert (facts["threads"], facts["auto_dnnl"]) == ("1", "off")
    assert facts["instruction set"].startswith("baseline")
    assert facts["simd"] == "works (baseline)" and facts["onednn"].startswith("works (oneDNN 3.")
    assert facts["cpu"] and facts["dpcpp"]


def test_a_bad_variable_gets_one_line():
    done = info(DNNL_OPS_ISA="sse")
    assert done.returncode == 1
    assert done.stderr == "dnnl-ops: DNNL_OPS_ISA is 'sse', but must be one of: baseline, avx2, avx512\n"


def test_without_the_kernels_stock_serves_and_info_says_why(monkeypatch, tmp_path, fresh_routes):
    monkeypatch.setattr(simd, "native_directory", lambda: tmp_path)
    monkeypatch.setattr(simd, "_load", simd._load.__wrapped__)
    monkeypatch.setattr(simd, "_best", simd._best.__wrapped__)
    monkeypatch.setattr(simd, "instruction_sets", simd.instruction_sets.__wrapped__)
    facts = system.describe()
    assert facts["simd"].startswith("unavailable: the SIMD kernels did not load")
    assert facts["instruction set"] == "unknown"
    assert dnnl_ops.functional.max_pool2d(torch.ones(8, 64, 64), 2).sum() == 8 * 32 * 32


def test_importing_the_package_loads_nothing(python):
    assert (
        python("import sys, dnnl_ops; print('torch' in sys.modules, 'patch' in dir(dnnl_ops))")
        == "False True\n"
    )


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'patched'"):
        dnnl_ops.patched()


@pytest.mark.parametrize(
    ("feature", "use"),
    [('patch(level="aten")', lambda: dnnl_ops.patch("aten")), ("the dpcpp device", dnnl_ops.device)],
)
def test_an_older_torch_is_told_so_in_one_line(feature, use, monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.8.0+cpu")
    with pytest.raises(RuntimeError) as raised:
        use()
    assert str(raised.value) == f"{feature} needs torch 2.13 or newer, and this is torch 2.8.0+cpu"


def test_a_prerelease_counts_as_its_version(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.13.0a0+git1234")
    assert versions.require_torch("anything") is None
