"""What users stored with a release opens and works. make.py wrote the files."""

import pickle
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from support.oracle import parts

import dnnl_ops

HERE = Path(__file__).parent


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_an_optimized_model_gives_the_original_s_answer(release):
    fast, input, expected = torch.load(HERE / f"optimized-{release}.pt", weights_only=False)
    assert type(fast) is torch.nn.Sequential
    with torch.no_grad(), dnnl_ops.record() as report:
        for _ in range(2):
            torch.testing.assert_close(fast(input), expected)
    assert report.rows, "it is no longer optimized"
    torch.testing.assert_close(pickle.loads(pickle.dumps(fast))(input), expected)


@pytest.mark.parametrize("patched", [False, True])
@pytest.mark.parametrize("taken", ["before", "during", "ours"])
def test_stored_functions_pool_and_pad(taken, patched):
    input = torch.randn(1, 8, 64, 64)
    pooled, padded = F.max_pool2d(input, 2), F.pad(input, (1, 2, 0, 3), "reflect")
    if patched:
        dnnl_ops.patch()
    holder = pickle.loads((HERE / "functions-0.1.pickle").read_bytes())
    with dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        assert torch.equal(parts(getattr(holder, f"pool_{taken}")(input, 2))[0], pooled)
        assert torch.equal(getattr(holder, f"pad_{taken}")(input, (1, 2, 0, 3), "reflect"), padded)
    is_ours = taken == "ours" or (patched and taken == "during")
    assert [row.engine for row in report.rows] == ["simd", "simd"] * is_ours
