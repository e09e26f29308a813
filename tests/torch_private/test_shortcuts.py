import pytest
import torch

from dnnl_ops.torch_private import shortcuts


@pytest.mark.parametrize("inference", [False, True])
def test_empty_on_cpu_makes_what_empty_strided_does(inference):
    def described(tensor):
        storage = tensor.untyped_storage()
        facts = tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.is_inference()
        return *facts, storage.nbytes(), storage.resizable()

    with torch.inference_mode(inference):
        ours = shortcuts.empty_on_cpu((2, 3), (1, 2), torch.int32)
        assert described(ours) == described(torch.empty_strided((2, 3), (1, 2), dtype=torch.int32))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_is_tracing():
    seen = [shortcuts.is_tracing()]
    torch.jit.trace(
        lambda x: x + len(seen.append(shortcuts.is_tracing()) or seen), torch.ones(1), check_trace=False
    )
    assert seen == [False, True]


def test_bare_apply_records_the_function():
    class Double(torch.autograd.Function):
        forward = backward = staticmethod(lambda ctx, tensor: 2 * tensor)

    input = torch.ones(1, requires_grad=True)
    output = shortcuts.bare_apply(Double)(input)
    assert output.grad_fn.name() == "DoubleBackward"
    assert torch.autograd.grad(output, input)[0].item() == 2


def test_a_torch_without_the_shortcuts_costs_only_speed(python):
    source = """
        import pkgutil, torch

        def missing(name):
            raise AttributeError(name)

        pkgutil.resolve_name = missing
        del torch._C._dynamo.eval_frame.set_code_exec_strategy
        import dnnl_ops

        x = torch.arange(16.0).view(1, 1, 4, 4).requires_grad_()
        with dnnl_ops.options(engine="simd", strict=True), dnnl_ops.record() as report:
            dnnl_ops.functional.max_pool2d(x, 4).sum().backward()
        print(x.grad[0, 0, -1].tolist(), [row.engine for row in report.rows])
    """
    assert python(source) == "[0.0, 0.0, 0.0, 1.0] ['simd', 'simd']\n"
