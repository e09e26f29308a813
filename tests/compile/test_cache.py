"""A second process finds what the first one compiled, unless something that shapes the graph has changed."""

import ast
import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import dnnl_ops
from dnnl_ops.compile import backend

pytestmark = pytest.mark.usefixtures("fresh_compiler")

PROGRAM = """
    import torch
    import torch.nn.functional as F
    from torch._dynamo.utils import counters

    def function(x):
        return F.avg_pool2d(F.max_pool2d(x, 2), 2), F.max_pool1d(x[0], 2)

    x = torch.randn(2, 3, 12, 12, requires_grad=True)
    fast = torch.compile(function, backend="dnnl")  # found by name, with no import
    outputs = fast(x)
    torch.autograd.grad(outputs[0].sum(), x)
    torch.testing.assert_close(outputs, function(x))

    import dnnl_ops

    with dnnl_ops.record() as report:
        fast(x)
    print({**counters["aot_autograd"], **counters["inductor"], "ours": len(report.rows)})
"""


def test_the_second_process_hits_both_caches(python, tmp_path):
    settings = {
        "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache"),
        "TORCHINDUCTOR_VEC_ISA_OK": "0",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
    }
    first, second = (ast.literal_eval(python(PROGRAM, **settings)) for _ in range(2))
    assert (first["autograd_cache_miss"], first["fxgraph_cache_miss"]) == (1, 2)
    assert (second["autograd_cache_hit"], second["fxgraph_cache_hit"]) == (1, 2)
    assert not [name for name in second if "miss" in name or "bypass" in name]
    assert first["ours"] == second["ours"] == 3


def test_the_key_follows_our_code_and_the_settings(monkeypatch, tmp_path):
    from torch._dynamo.utils import counters

    def function(x):
        return F.max_pool2d(x, 6)  # Inductor calls aten for this, and so compiles no C++.

    def compile_anew(name="dnnl", **options):
        torch.compiler.reset()
        counters.clear()
        with dnnl_ops.record() as report:
            torch.testing.assert_close(torch.compile(function, backend=name, options=options)(x), function(x))
        assert len(report.rows) == (name == "dnnl")
        return counters["aot_autograd"]["autograd_cache_hit"], counters["inductor"]["fxgraph_cache_hit"]

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    x, hits, misses = torch.randn(2, 3, 12, 12), (1, 1), (0, 0)
    assert [compile_anew(name) for name in ["dnnl", "inductor"] * 2] == [misses, misses, hits, hits]
    assert compile_anew(epilogue_fusion=False) == misses

    edited = shutil.copytree(
        Path(dnnl_ops.__file__).parent, tmp_path / "edited", ignore=lambda *_: ["_native"]
    )
    monkeypatch.setattr(dnnl_ops, "__file__", str(edited / "__init__.py"))
    monkeypatch.setattr(backend, "_source_hash", backend._source_hash.__wrapped__)
    assert compile_anew() == hits
    with open(edited / "passes" / "mean_view.py", "a") as file:
        file.write("# edited\n")
    assert compile_anew() == misses
