"""What `optimize` promises about the copy, whatever runs inside it."""

import copy
import gc
import io
import logging
import threading
import types
import weakref
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.networks import Wired, assert_same, check, left_out, planned, ready, rows_of, unit
from torch import nn
from torch.nn.utils import prune

import dnnl_ops
from dnnl_ops.inference.capture import cache as capture

UNIT = "conv2d+batch_norm+relu"
WHOLE = [UNIT, "max_pool2d", UNIT, "conv2d+batch_norm+iadd+relu", "avg_pool2d"]


def test_one_plan_from_the_first_call_and_the_original_untouched(net, x):
    before = copy.deepcopy(net)
    fast = dnnl_ops.optimize(net)
    assert planned(fast, x) == WHOLE
    assert not left_out(check(net, x, fast=fast), x)
    torch.testing.assert_close(fast.state_dict(), before.state_dict(), rtol=0, atol=0, check_stride=True)
    torch.testing.assert_close(net.state_dict(), before.state_dict(), rtol=0, atol=0, check_stride=True)
    assert [vars(m).keys() for m in net.modules()] == [vars(m).keys() for m in before.modules()]
    assert all(parameter.requires_grad for parameter in net.parameters())
    nn.init.zeros_(net[0][0].weight)
    check(before, x, fast=fast)


@pytest.mark.parametrize("weights", [torch.contiguous_format, torch.channels_last])
def test_any_shape_and_layout(weights):
    model = ready(nn.Sequential(unit(3), nn.MaxPool2d(2))).to(memory_format=weights)
    fast = dnnl_ops.optimize(model)
    with torch.no_grad():
        for shape in [(2, 3, 9, 31), (5, 3, 4, 6), (3, 3, 64, 60), (0, 3, 8, 8)]:
            x = torch.randn(shape)
            for input in (x, x.contiguous(memory_format=torch.channels_last), x.mT, x[:1].expand(shape)):
                assert_same(fast(input), model(input))
                assert planned(fast, input) or not input.numel()


def test_what_plans_cannot_take_runs_as_written(net, x):
    check(ready(nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.MaxPool2d(2))), x[0])
    check(ready(nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8, track_running_stats=False))), x)
    fast = dnnl_ops.optimize(net)
    for bad, message in [(x[:, :2], "to have 3 channels"), (x[0], "expected 4D input")]:
        with pytest.raises((RuntimeError, ValueError), match=message):
            fast(bad)
    assert planned(fast, x) == WHOLE
    check(net.double(), x.double(), fast=fast.double())
    with dnnl_ops.options(engine="simd"):
        rows = {row.op: row for row in rows_of(fast, x.double())}
    assert (rows["max_pool2d"].engine, rows["batch_norm"].reason) == ("simd", "plans are for float32")


def test_the_switch_and_the_onednn_engine(net, x, onednn_library):
    fast = check(net, x)
    with dnnl_ops.options(engine="onednn"):
        assert [row.engine for row in rows_of(check(net, x, fast=fast), x) if row.op == "avg_pool2d"] == [
            "onednn"
        ]
    dnnl_ops.disable_auto_dnnl()
    assert {row.engine for row in rows_of(check(net, x, fast=fast), x)} == {"stock"}


def test_gradients_still_flow(net, x):
    fast = check(net, x)
    torch.testing.assert_close(*(torch.func.vmap(module)(x[None]) for module in (fast, net)))
    input = x.clone().requires_grad_()
    torch.testing.assert_close(*(torch.autograd.grad(module(input).sum(), input) for module in (fast, net)))
    assert not fast(x).requires_grad
    fast[2].conv.weight.requires_grad_()
    torch.testing.assert_close(*(torch.autograd.grad(m(x).sum(), m[2].conv.weight) for m in (fast, net)))


def counts_calls(self, x):
    self.calls = getattr(self, "calls", 0) + 1
    return self.a(x) * self.calls


def changes_its_input(self, x):
    x -= 1
    x[:, 0] = 0
    return self.a(x)


def accumulates(self, x):
    total = torch.zeros(2, 8, 16, 20)
    total += self.a(x)
    return total


def autocasts(self, x):
    with torch.autocast("cpu"):
        y = self.a(x)
    exact = self.a(x)
    return exact, y.dtype, (y - exact).abs().max() < 0.1  # A plan rounds less often than stock.


def changes_a_weight(self, x):
    self.a[0].weight.data.add_(0)
    self.b[1].running_mean.add_(1)
    return self.b(self.a(x))


def catches(self, x):
    try:
        scale = float(x.max())
    except Exception:
        scale = 1.0
    return self.a(x) / scale


def takes_a_gradient(self, x):
    with torch.enable_grad():
        input = x.detach().requires_grad_()
        saliency = torch.autograd.grad(self.a(input).tanh().sum(), input)[0]
    return self.a(saliency)


@pytest.mark.parametrize(
    "function",
    [
        lambda self, x: self.b(self.a(x)) if x.sum() > 0 else self.a(x),
        lambda self, x: self.a(
            x if torch.jit.isinstance(x, torch.Tensor) and x.dtype is torch.float32 else 0
        ),
        lambda self, x: self.a(x.data if hasattr(x, "logits") else x + 1) * {20: 2}.get(x.shape[-1], 1),
        lambda self, x: self.a(x) / np.sqrt(x.size(-1)),
        lambda self, x: (y := self.a(x)).view(y.size(0), -1),
        lambda self, x: self.b(F.dropout(self.a(x + torch.randn(20)))),
        lambda self, x: OrderedDict(out=self.a(x), rest=[None, {"x": x}]),
        counts_calls,
        changes_its_input,
        accumulates,
        autocasts,
        changes_a_weight,
        catches,
        takes_a_gradient,
    ],
)
def test_python_in_a_forward_does_what_it_did(x, function):
    assert any(UNIT in op for op in planned(check(Wired(function), x, calls=3), x))


def test_effects_outside_the_model_happen_once_a_call(x, capsys):
    seen = {"calls": 0}

    def function(self, x):
        seen["calls"] += 1
        seen["last"] = self.a(x)
        return x

    fast = dnnl_ops.optimize(Wired(function))
    for calls, size in enumerate((5, 6, 7), 1):
        fast(x[..., :size])
        assert (seen["calls"], seen["last"].shape[-1]) == (calls, size)
    fast = dnnl_ops.optimize(Wired(lambda self, x: (print("called"), self.a(x), np.random.rand())))
    np.random.seed(0)
    assert [fast(x)[2], fast(x)[2]] == list(np.random.RandomState(0).rand(2))
    assert capsys.readouterr().out == "called\n" * 2


def test_torch_s_own_python_does_not_end_a_capture(recent_torch, x):
    model = Wired(lambda self, x: self.a(x) + 1 if torch.jit.isinstance(x, torch.Tensor) else x)
    assert not left_out(check(model, x), x)


def test_says_why_a_forward_was_not_captured(x, caplog):
    with caplog.at_level(logging.INFO, "dnnl_ops.optimize"):
        fast = check(Wired(lambda self, x: self.a(x) if x.sum() > 0 else self.a(-x)), x)
    assert caplog.text.count("Wired runs as written: Dynamo cannot capture it whole") == 1
    assert left_out(fast, x)["Wired"].startswith("Dynamo cannot capture it whole")


def test_other_arguments(x):
    model = Wired(
        lambda self, x, deep=False, extra=(): sum(extra) + (self.b(self.a(x)) if deep else self.a(x))
    )
    fast = dnnl_ops.optimize(model)
    calls = [((x,), {}), ((x, True), {}), ((), {"deep": False, "x": x}), ((x,), {"extra": range(3)})]
    for args, kwargs in calls * 2:
        assert_same(fast(*args, **kwargs), model(*args, **kwargs).detach())


def test_hooks_keep_working(net, x):
    class Recorder:
        def __init__(self):
            self.outputs = []

        def hook(self, module, args, output):
            self.outputs.append(output.clone())
            return output * 2

    recorder = Recorder()
    net[0][0].register_forward_hook(recorder.hook)
    net.register_forward_pre_hook(lambda module, args: args[0] + 1)
    fast = check(net, x)
    assert len(recorder.outputs) == 4
    assert_same(*recorder.outputs[:2])
    assert planned(fast, x) == WHOLE[2:4]
    assert left_out(fast, x)["Sequential"].endswith("has a forward hook")


def test_pruned_parametrised_and_scripted_parts(x):
    model = ready(nn.Sequential(unit(3), unit(), unit(), unit()))
    prune.l1_unstructured(model[0][0], "weight", 0.5)
    nn.utils.parametrizations.weight_norm(model[1][0])
    model[2] = torch.jit.script(model[2])
    assert planned(check(model.eval(), x), x) == [UNIT] * 2


def test_copies_a_model_that_deepcopy_refuses(x):
    state = types.SimpleNamespace(lock=threading.Lock(), hidden=(torch.ones(1, requires_grad=True) * 2,))
    fast = check(Wired(lambda self, x: self.a(x), a=unit(3), state=state, library=np), x)
    assert fast.state is not state and fast.state.lock is state.lock
    assert fast.state.hidden[0] == 2


def trains_a_norm(model):
    model[2].norm.train()(torch.ones(2, 8, 4, 4))
    model.eval()


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.load_state_dict({name: value * 2 for name, value in model.state_dict().items()}),
        lambda model: model[2].norm.register_forward_hook(lambda module, args, output: -output),
        lambda model: model.__setitem__(4, nn.Identity().eval()),
        lambda model: model[0].append(nn.Tanh().eval()),
        lambda model: setattr(model[1], "stride", 1),
        lambda model: setattr(model[2].conv, "bias", nn.Parameter(torch.ones(8))),
        lambda model: setattr(model[2].conv.weight, "data", torch.ones(8, 8, 1, 1)),
        lambda model: setattr(model[2].conv, "forward", torch.neg),
        lambda model: model[2].norm.train(),
        trains_a_norm,
    ],
)
def test_follows_a_later_change_to_the_copy(net, x, change):
    fast = check(net, x)
    change(fast), change(net)
    assert UNIT in planned(check(net, x, fast=fast), x)


def test_follows_changes_to_other_objects_and_to_every_call(x, monkeypatch):
    monkeypatch.setattr(capture, "MOST_CAPTURES", 3)
    config = types.SimpleNamespace(gain=1.0)
    model = Wired(lambda self, x: self.a(x) * self.config.gain + self.shift[0], a=unit(3), config=config)
    model.shift = [torch.ones(1)]
    fast = dnnl_ops.optimize(model)
    for step in range(5):
        for module in (model, fast):
            module.config.gain, module.shift[0] = step + 0.5, torch.full((1,), step + 1.0)
        check(model, x, fast=fast, calls=1)
    assert left_out(fast, x)["Wired"].startswith("it was captured 3 times")


def test_train_and_back_needs_no_new_capture(net, x, monkeypatch):
    monkeypatch.setattr(capture, "MOST_CAPTURES", 1)
    fast = check(net, x)
    check(net.train(), x, fast=fast.train())
    assert planned(check(net.eval(), x, fast=fast.eval()), x) == WHOLE


def save_and_load(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [save_and_load, copy.deepcopy, dnnl_ops.optimize])
def test_a_saved_or_copied_copy_is_still_optimised(x, duplicate):
    model = ready(unit(3))
    fast = check(model, x)
    again = duplicate(fast)
    nn.init.zeros_(fast[0].weight)
    assert planned(check(model, x, fast=again), x) == [UNIT]


def test_tracing_and_exporting_the_copy_give_plain_graphs(x):
    model = ready(nn.Sequential(unit(3)))
    fast = check(model, x)
    compiled = torch.compile(fast, backend="eager", fullgraph=True)
    for module in (torch.jit.trace(fast, x), torch.export.export(fast, (x,)).module(), compiled):
        torch.testing.assert_close(module(x), model(x))
        assert not planned(module, x)


def test_many_models_leave_the_user_s_compile_alone(x):
    for width in range(8, 18):
        model = Wired(lambda self, x: self.a(x), a=nn.Conv2d(3, width, 1))
        assert planned(dnnl_ops.optimize(model), x[..., :width]) == ["conv2d"]
    seen = []
    torch.compile(model, backend=lambda graph, inputs: seen.extend(inputs) or graph, fullgraph=True)(x)
    assert len(seen) == 3, "it compiled, and with static shapes"


def test_a_dropped_copy_is_freed(x):
    fast = check(ready(unit(3)), x)
    weight = weakref.ref(fast[0].weight)
    del fast
    for _ in range(3):
        gc.collect()
    assert weight() is None


@pytest.mark.parametrize("level", ["functional", "aten"])
def test_while_patched(recent_torch, net, x, level):
    with dnnl_ops.patch(level=level):
        assert planned(check(net, x), x) == WHOLE


def test_under_inference_mode(net, x):
    with torch.inference_mode():
        fast = check(net, x)
        assert planned(fast, x) == WHOLE
    assert not fast(x).is_inference()


def test_one_capture_serves_every_call_under_inference_mode(monkeypatch):
    fast = dnnl_ops.optimize(ready(unit(3)))
    with torch.inference_mode():
        fast(torch.randn(2, 3, 8, 8))
        monkeypatch.delattr(capture, "capture")
        assert planned(fast, torch.randn(2, 3, 8, 8)) == [UNIT]


def test_threads_share_a_copy_from_its_first_call(net):
    fast = dnnl_ops.optimize(net)
    inputs = [torch.randn(1, 3, size, 12) for size in [8, 8, 13, 20] * 24]
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(fast, inputs))
    for output, input in zip(outputs, inputs, strict=True):
        assert_same(output, net(input).detach())
    assert planned(fast, inputs[0]) == WHOLE


def test_a_forked_child_works_and_libdnnl_is_not_needed(python):
    source = """
        import os, signal, torch, dnnl_ops
        torch.set_num_threads(2)
        model, x = torch.nn.Sequential(torch.nn.Conv2d(32, 32, 3)).eval(), torch.randn(1, 32, 64, 64)
        fast = dnnl_ops.optimize(model)
        expected = fast(x)
        if not os.fork():
            signal.alarm(60)
            with dnnl_ops.record() as report:
                same = torch.equal(fast(x), expected)
            os._exit(0 if same and report.rows[0].engine == "plan" else 1)
        print(os.wait()[1], torch.allclose(fast(x), model(x), atol=1e-4))
    """
    assert python(source, DNNL_OPS_LIBRARY="/no/such/library.so") == "0 True\n"


def test_transformers_resnet():
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])
    model, x = ready(transformers.ResNetForImageClassification(config)), torch.randn(1, 3, 32, 32)
    fast = dnnl_ops.optimize(model)
    with dnnl_ops.record() as report:
        assert_same(fast(pixel_values=x).logits, model(x).logits.detach())
    assert fast.config.depths == [1, 1]
    assert {row.engine for row in report.rows} == {"plan"}


def test_refuses_training_mode(net):
    net[2].norm.train()
    with pytest.raises(ValueError, match=r"'2\.norm' is in training mode: call model\.eval\(\)"):
        dnnl_ops.optimize(net)
    with pytest.raises(ValueError, match="this one is in training mode"):
        dnnl_ops.optimize(net.train())
    with pytest.raises(TypeError, match="not builtin_function"):
        dnnl_ops.optimize(torch.relu)
