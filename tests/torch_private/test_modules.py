import torch
from torch import nn
from torch.autograd import forward_ad

from dnnl_ops.torch_private import modules


def hook(*args):
    pass


def test_registries_and_bookkeeping_are_all_that_a_module_holds():
    assert vars(nn.Module()).keys() == {*modules.REGISTRIES, *modules.BOOKKEEPING, "training"}


def test_version_counts_changes():
    tensor = torch.ones(1)
    assert modules.version(tensor) + 1 == modules.version(tensor.add_(1))


def test_hooks():
    module = nn.ReLU()
    module.register_forward_pre_hook(hook)
    module.register_forward_hook(print)
    assert modules.hooks(module) == [hook, print]
    assert not modules.has_global_hooks()
    with nn.modules.module.register_module_forward_hook(hook):
        assert modules.has_global_hooks()


def test_is_transformed():
    assert not modules.is_transformed()
    assert torch.func.vmap(lambda x: x * modules.is_transformed())(torch.ones(1))
    with forward_ad.dual_level():
        assert modules.is_transformed()


def test_intercept_calls_reaches_only_these_modules_and_ends():
    chosen, other, x = nn.Identity(), nn.Identity(), torch.ones(1)
    with modules.intercept_calls([chosen], lambda module, call, x: call(x) + 1):
        assert (chosen(x), other(x)) == (2, 1)
    assert chosen(x) == 1
