import ctypes
import sys

import torch
from torch import nn
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

from dnnl_ops.torch_private import modules


def hook(*args):
    pass


def test_the_registries_are_all_the_dictionaries_that_a_module_holds():
    found = {name for name, value in vars(nn.Module()).items() if isinstance(value, dict)}
    assert found == {*modules.REGISTRIES, *modules.HOOK_REGISTRIES}


def test_dictionary_version_is_the_quick_one():
    attributes = vars(nn.ReLU())
    before = modules.dictionary_version(attributes)
    assert modules.dictionary_version(attributes) == before
    attributes["inplace"] = True
    assert modules.dictionary_version(attributes) != before


def test_hooks():
    module, before = nn.ReLU(), modules.hooks_ever_added()
    module.register_forward_pre_hook(hook)
    module.register_forward_hook(print)
    assert modules.hooks(module) == [hook, print]
    assert modules.hooks_ever_added() == before + 2


def test_is_observed():
    assert not modules.is_observed()
    assert torch.func.vmap(lambda x: x * modules.is_observed())(torch.ones(1))
    for make in (
        forward_ad.dual_level,
        lambda: torch.device("cpu"),
        lambda: FlopCounterMode(display=False),
        lambda: nn.modules.module.register_module_forward_hook(hook),
    ):
        with make():
            assert modules.is_observed()


def test_a_dictionary_s_span_changes_with_it():
    watched = {"a": 1}
    spans = modules.version_spans([watched])
    assert spans or sys.version_info >= (3, 12)
    for span in spans or ():
        before = ctypes.string_at(*span)
        assert watched["a"] and ctypes.string_at(*span) == before
        watched["a"] = 2
        assert ctypes.string_at(*span) != before
