"""The copy answers as its own weights and code would, however they were changed."""

import copy
import types

import pytest
import torch
import torch.nn.functional as F
from support.networks import Wired, check, left_out, planned, ready, unit
from torch import nn

import dnnl_ops
from dnnl_ops.inference.capture import cache


@pytest.fixture
def model():
    """Its first weight is small enough to be compared, and its second is protected."""
    return ready(nn.Sequential(nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3)))


@pytest.fixture
def captures(monkeypatch):
    made, capture = [], cache.capture
    monkeypatch.setattr(
        cache, "capture", lambda module, *args: made.append(type(module)) or capture(module, *args)
    )
    return made


def fused_step(layer):
    layer.weight.grad = torch.ones_like(layer.weight)
    torch.optim.AdamW([layer.weight], lr=0.1, fused=True).step()


def round_trip(layer):
    layer.bfloat16().float()


WRITES = [
    lambda layer: layer.weight.data.mul_(2),
    lambda layer: layer.weight.data[-1, -1, -1, -1].add_(1),
    lambda layer: layer.weight.detach().numpy().__imul__(2),
    lambda layer: torch.from_dlpack(layer.weight.detach()).neg_(),
    lambda layer: layer.weight.untyped_storage().fill_(60),
    fused_step,
    round_trip,
    lambda layer: setattr(layer.weight, "data", torch.full_like(layer.weight, 0.1)),
    lambda layer: torch.utils.swap_tensors(layer.weight, nn.Parameter(layer.weight.flip(0), False)),
    lambda layer: layer.load_state_dict({name: -x for name, x in layer.state_dict().items()}, assign=True),
    lambda layer: layer.weight.share_memory_().data.add_(0.1),
]


def test_every_way_to_write_a_weight_shows_without_a_capture(model, x, captures):
    fast = check(model, x)
    for write in WRITES:
        for index in (0, 3):
            write(model[index]), write(fast[index])
            assert len(planned(check(model, x, fast=fast), x)) == 2
    for module in (model, fast):
        F.batch_norm(
            torch.arange(128.0).view(2, 32, 2), module[1].running_mean, module[1].running_var, training=True
        )
    check(model, x, fast=fast)
    assert len(captures) == 1


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_view_can_be_written_long_after_it_was_taken(model, x, when):
    fast = dnnl_ops.optimize(model) if when == "before" else check(model, x)
    views = [fast[index].weight.detach().numpy() for index in (0, 3)]
    for _ in range(2):
        assert planned(check(model, x, fast=fast), x)
        for index, view in zip((0, 3), views, strict=True):
            view *= 2
            model[index].weight.data.mul_(2)


def test_another_process_writes_shared_memory(python):
    source = """
        import os, torch, dnnl_ops
        model = torch.nn.Sequential(torch.nn.Linear(64, 64, bias=False)).eval()
        fast = dnnl_ops.optimize(model).share_memory()
        before = fast(x := torch.randn(2, 64))
        if not os.fork():
            fast[0].weight.mul_(2)
            os._exit(0)
        os.wait()
        with dnnl_ops.record() as report:
            print(torch.equal(fast(x), 2 * before), report.rows[0].engine)
    """
    assert python(source) == "True plan\n"


def test_an_untouched_weight_is_not_read_to_be_watched(model, x, monkeypatch):
    fast = check(model, x)
    fast.state_dict()
    monkeypatch.setattr("dnnl_ops.inference.weights.digest", None)
    assert planned(fast, x)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_packing_a_weight_does_not_count_as_a_write(precision, dtype, monkeypatch):
    layers = nn.Conv2d(128, 128, 1), nn.Conv2d(128, 128, 3, 2), nn.Flatten(), nn.Linear(512, 256)
    fast = dnnl_ops.optimize(nn.Sequential(*layers).to(dtype).eval(), precision=precision)
    x = torch.randn(2, 128, 5, 5, dtype=dtype)
    fast(x), fast(x)
    monkeypatch.setattr("dnnl_ops.inference.weights.digest", None)
    assert planned(fast, x)


def test_weights_that_change_on_every_call_are_not_packed_each_time(model, x):
    fast, ran = check(model, x), []
    for _ in range(3):
        fast[0].weight.data.mul_(2), model[0].weight.data.mul_(2)
        ran.append(bool(planned(fast, x)))
    assert ran == [True, False, False]
    assert planned(check(model, x, fast=fast), x)


def test_many_checkpoints_are_assigned(model, x, captures):
    fast = check(model, x)
    for _ in range(2 * cache.MOST_CAPTURES):
        fast.load_state_dict(copy.deepcopy(model.state_dict()), assign=True)
        assert planned(fast, x)
    assert len(captures) == 1


def test_a_forward_clamps_its_weights(x):
    def forward(self, x):
        before = self.a(x)
        self.a.weight.data.clamp_(-0.05, 0.05)
        return before, self.a(x)

    model = Wired(forward, a=nn.Conv2d(3, 64, 3))
    fast = check(model, x, calls=3)
    fast.a.weight.data.mul_(3), model.a.weight.data.mul_(3)
    assert planned(check(model, x, fast=fast, calls=3), x)


def test_a_buffer_that_holds_state_is_an_input(x, captures):
    def forward(self, x):
        self.state = self.a(x).mean(0) + self.state
        self.recent = [self.state, self.recent[0]]
        return self.b(self.state[None] + self.recent[1])

    model = Wired(forward)
    model.register_buffer("state", torch.zeros(8, 16, 20))
    model.recent = [model.state + 1, model.state + 2]
    assert not left_out(check(model, x, calls=6), x)
    assert len(captures) <= 3


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model[3].weight, "data", model[3].weight.data.transpose(2, 3)),
        lambda model: setattr(model[2], "__class__", nn.Tanh),
        lambda model: model._modules.update({"2": nn.Sigmoid()}),
        lambda model: vars(model[3]).update(padding=(1, 1)),
    ],
)
def test_a_change_of_structure(model, x, change):
    fast = check(model, x)
    change(model), change(fast)
    assert not left_out(check(model, x, fast=fast), x)


def gain():
    return 2.0


class Scale(nn.Module):
    factor = 1.0

    def forward(self, x):
        return self.helper(x) * gain()

    def helper(self, x, shift=0.0):
        return x * self.factor + shift + self.options.bias


def test_a_change_of_code(x, monkeypatch):
    model = ready(nn.Sequential(unit(3), Scale()))
    model[1].options = types.SimpleNamespace(bias=0.0)
    fast = check(model, x)
    for change in [
        (nn.ReLU, "forward", lambda self, x: x.tanh()),
        (Scale.helper, "__defaults__", (1.0,)),
        (Scale, "factor", 3.0),
        (gain, "__code__", (lambda: 5.0).__code__),
        (Scale, "helper", lambda self, x: -x),
        (nn.Sequential, "forward", lambda self, x: self[0](x) + 1),
    ]:
        monkeypatch.setattr(*change)
        check(model, x, fast=fast, calls=1)
    assert planned(fast, x)


def test_captures_are_earned_back(x, monkeypatch):
    monkeypatch.setattr(cache, "MOST_CAPTURES", 1)
    model = Wired(lambda self, x: self.a(x) * self.gain, a=nn.Conv2d(3, 8, 1), gain=1.0)
    fast = check(model, x)
    fast.gain = model.gain = 2.0
    assert left_out(fast, x)["Wired"].startswith("it was captured 1 times")
    assert planned(check(model, x, fast=fast, calls=600), x)


def test_a_parameter_that_wants_a_gradient_is_planned_where_none_is_recorded(model, x):
    fast = dnnl_ops.optimize(model).requires_grad_()
    assert len(planned(check(model, x, fast=fast), x)) == 2
    fast(x).sum().backward(), model(x).sum().backward()
    torch.testing.assert_close(fast[3].weight.grad, model[3].weight.grad)


def test_a_refusal_ends_when_the_part_that_caused_it_is_replaced(x):
    class Untraceable(nn.Module):
        def forward(self, x):
            return x if x.sum().item() < 1e9 else -x

    model = ready(nn.Sequential(nn.Conv2d(3, 8, 3), Untraceable(), nn.Conv2d(8, 8, 3)))
    fast = check(model, x)
    assert not planned(fast, x)
    model[1], fast[1] = nn.ReLU(), nn.ReLU()
    assert len(planned(check(model, x, fast=fast), x)) == 2


def test_the_order_of_keywords_costs_a_capture_only_if_the_forward_can_see_it(x, captures):
    class Named(nn.Sequential):
        def forward(self, first, second):
            return self[0](first - second)

    class Unnamed(nn.Sequential):
        def forward(self, **inputs):
            return self[0](torch.sub(*inputs.values()))

    for kind in (Named, Unnamed):
        model = kind(nn.Conv2d(3, 4, 1)).eval()
        fast = dnnl_ops.optimize(model)
        for inputs in ({"first": x, "second": -x}, {"second": -x, "first": x}):
            torch.testing.assert_close(fast(**inputs), model(**inputs))
    assert captures == [Named, Unnamed, Unnamed]
