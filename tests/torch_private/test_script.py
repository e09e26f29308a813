import pytest
import torch

from dnnl_ops import functional


def calls_ours(x: torch.Tensor):
    x = functional.max_pool2d(x, [2, 2])  # a boolean dispatch
    x = functional.avg_pool2d(x, [2, 2])  # a builtin
    return functional.lp_pool2d(x, 2.0, [2, 2])  # a plain function


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_each_kind_of_function_is_scripted_as_stocks():
    scripted, input = torch.jit.script(calls_ours), torch.randn(1, 2, 8, 8)
    kinds = [node.kind() for node in scripted.inlined_graph.nodes()]
    assert {"aten::max_pool2d", "aten::avg_pool2d"} <= set(kinds) and "prim::PythonOp" not in kinds
    torch.testing.assert_close(scripted(input), calls_ours(input))
