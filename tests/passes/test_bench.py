import pytest
import torch

from dnnl_ops.bench import passes


@pytest.mark.parametrize("case", passes.CASES, ids=str)
def test_each_measured_case_is_rewritten_by_its_pass(case):
    x = torch.randn(2, 8, 8, 20)
    for module in passes.exported(case, x).values():
        torch.testing.assert_close(module(x), case.function(x), check_stride=True)
