import pytest
import torch

from dnnl_ops.torch_private.library import is_stale, redispatch_to_backend, withdraw


def test_a_kernel_at_backend_select_goes_on_to_the_devices_until_it_is_withdrawn():
    library = torch.library.Library("dnnl_ops_test", "DEF")
    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", lambda x: x * 2, "CPU")
    op = torch.ops.dnnl_ops_test.twice.default
    extra = torch.library.Library("dnnl_ops_test", "IMPL")
    extra.impl(
        "twice", lambda keys, x: redispatch_to_backend(op, keys, x + 1), "BackendSelect", with_keyset=True
    )
    assert op(torch.ones(())) == 4
    withdraw(extra)
    assert op(torch.ones(())) == 2
    withdraw(library)
    with pytest.raises(AttributeError):
        torch.ops.dnnl_ops_test.twice(torch.ones(()))


def test_is_stale_knows_a_withdrawn_kernels_error(recent_torch):
    definition, library = (torch.library.Library("dnnl_ops_stale", kind) for kind in ("DEF", "IMPL"))
    definition.define("fail(Tensor x) -> Tensor")
    library.impl("fail", lambda x: x.view(7), "CPU")
    kernel, errors = torch.library.get_kernel("dnnl_ops_stale::fail", "CPU"), []
    for after in (lambda: withdraw(library), lambda: None):
        with pytest.raises(RuntimeError) as raised:
            kernel.call_boxed(torch._C.DispatchKeySet(torch._C.DispatchKey.CPU), torch.ones(1))
        errors.append(is_stale(raised.value))
        after()
    assert errors == [False, True]
