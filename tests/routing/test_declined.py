"""A convolution that stays with stock is passed on at once, and changes nothing for another call."""

import gc
import weakref
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from support.layers import needs_layers
from support.oracle import channels_last

import dnnl_ops
from dnnl_ops.entrances import wrappers
from dnnl_ops.routing import cache, declined

pytestmark = [needs_layers, pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")]


@pytest.fixture
def is_routed(fresh_routes, monkeypatch):
    """Whether a call, made under the patch, goes further than the wrapper."""
    served, serve = [], wrappers.serve
    monkeypatch.setattr(wrappers, "serve", lambda *call: served.append(None) or serve(*call))

    def call(*args, **kwargs):
        served.clear()
        F.conv2d(*args, **kwargs)
        return bool(served)

    torch.set_num_threads(2)
    with dnnl_ops.patch():
        yield call


def tiny():
    return torch.randn(1, 8, 4, 4), torch.randn(8, 8, 1, 1)


def deep():
    """Stock's in channels_last, and ours in NCHW."""
    return channels_last(torch.randn(4, 576, 7, 7)), torch.randn(576, 1, 3, 3), None, 1, 1, 1, 576


def learn(is_routed, *args, **kwargs):
    assert [is_routed(*args, **kwargs) for _ in range(3)] == [True, True, False]


def test_a_tiny_layer_in_any_form(is_routed):
    x, weight = tiny()
    learn(is_routed, x, weight, padding=0)
    assert not is_routed(channels_last(x).double().requires_grad_(), weight.double(), padding=0)
    assert is_routed(x, weight, padding=1) and is_routed(x[:, :, 1:], weight, padding=0)
    with pytest.raises(TypeError):
        F.conv2d(x, weight, padding=0.0)


def test_what_could_change_the_choice_gets_a_route(is_routed):
    x, weight, bias, *options = deep()
    learn(is_routed, x, weight, bias, *options)
    assert is_routed(x.contiguous(), weight, bias, *options)
    assert is_routed(x.double(), weight.double(), bias, *options)
    assert is_routed(x, weight.clone().requires_grad_(), bias, *options)
    assert is_routed(x, weight, torch.zeros(576, requires_grad=True), *options)
    with torch.autocast("cpu"):
        assert is_routed(x, weight, bias, *options)
    assert not is_routed(x, weight, bias, *options)


@pytest.mark.parametrize("context", [dnnl_ops.record, lambda: dnnl_ops.options(engine="simd")])
def test_a_report_or_a_chosen_engine_sees_every_call(context, is_routed):
    learn(is_routed, *tiny())
    with context():
        assert is_routed(*tiny())


@pytest.mark.parametrize("switched_off", [False, True])
def test_a_refusal_under_other_settings_is_not_kept(switched_off, is_routed):
    x, *others = deep()
    if switched_off:
        dnnl_ops.disable_auto_dnnl()
    with nullcontext() if switched_off else dnnl_ops.options(engine="onednn"):
        assert all(is_routed(x.contiguous(), *others) for _ in range(3))
    assert not declined._calls


def test_no_tensor_is_kept_and_the_routes_bound_it(is_routed):
    bias = torch.zeros(8)
    assert all(is_routed(*tiny(), bias=bias) and is_routed(*tiny(), stride=[1, 1]) for _ in range(3))
    learn(is_routed, *tiny(), bias, 2)
    alive = weakref.ref(bias)
    del bias
    gc.collect()
    assert alive() is None and declined._calls
    cache.clear()
    assert not declined._calls


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_trace_holds_no_read_of_a_size(is_routed):
    learn(is_routed, *tiny())
    graphs = []

    def convolve(x, weight):
        y = F.conv2d(x, weight)
        graphs.append(str(torch._C._get_tracing_state().graph()))
        return y

    torch.jit.trace(convolve, tiny(), check_trace=False)
    assert "aten::size" not in graphs[0]
