"""The model, its arguments, the random state and the patch are left as they were."""

import copy
import random
import threading
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import dnnl_ops
from dnnl_ops import compare

pytestmark = pytest.mark.usefixtures("no_optimize")
STOCK_POOL = F.max_pool2d


class Stateful(nn.Module):
    """Each call changes its buffers, a weight, a number and a list, and so its next answer."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, 2, 3), nn.BatchNorm2d(2)
        self.calls, self.history = 0, []

    def forward(self, x):
        self.calls += 1
        self.history.append(self.calls)
        self.conv.bias.data += 1
        return self.norm(self.conv(x.relu_())) + self.norm.running_mean.sum() + len(self.history)


def with_a_lock(model):
    model.lock = threading.Lock()
    return model


def reasons(result):
    return {row.way: row.reason for row in result.rows if not row.reason.startswith("not tried")}


@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize(
    "call",
    [
        lambda model, x: (model, x),
        lambda model, x: (model.forward, x),
        lambda model, x: (lambda x: model(x), x),
        lambda model, x: (lambda module, x: module(x), model, x),
        lambda model, x: (with_a_lock(model), x),
    ],
    ids=["module", "method", "closure", "argument", "uncopyable"],
)
def test_every_way_starts_from_the_same_state_and_the_model_keeps_it(call, train):
    model, x = Stateful(), torch.randn(2, 2, 8, 8)
    model.conv.weight.grad = torch.ones_like(model.conv.weight)
    state, input, history = copy.deepcopy(model.state_dict()), x.clone(), model.history

    found = reasons(compare.with_options(train=train)(*call(model, x)))

    assert "patch" in found
    assert not any(found.values())
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0, check_stride=True)
    assert (model.calls, model.history is history, history, model.training) == (0, True, [], True)
    assert (model.conv.weight.grad == 1).all()
    assert model.conv.bias.grad is None
    assert torch.equal(x, input)


def test_a_backward_pass_that_waits_still_runs():
    model, x = nn.Linear(3, 3), torch.randn(2, 3, requires_grad=True)
    hidden = model(x)
    loss = model(hidden).sum()
    compare.with_options(train=True)(lambda hidden: model(hidden), hidden)
    assert x.grad is None
    loss.backward()
    assert x.grad.any()


def test_each_call_gets_the_arguments_as_they_were_given():
    @dataclass
    class Batch:
        image: torch.Tensor
        cache: list

    def function(batch, *, same):
        assert (batch.cache, batch.image.tolist(), same is batch.image) == ([], [1, 1], True)
        assert same.origin == "camera"
        batch.cache.append(batch.image.mul_(2))

    image = torch.ones(2)
    image.origin = "camera"
    batch = Batch(image, [])
    assert reasons(compare(function, batch, same=image)) == {"stock": "", "patch": ""}
    assert (batch.cache, image.tolist()) == ([], [1, 1])


def test_what_a_function_leaves_in_its_argument_is_checked():
    def function(x):
        x += F.max_pool2d is STOCK_POOL

    assert "the arguments[0] differs" in reasons(compare(function, torch.ones(2)))["patch"]


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.utils.weight_norm(nn.Conv2d(2, 2, 3)),
        lambda: nn.LazyConv2d(2, 3),
        lambda: torch.jit.script(nn.Conv2d(2, 2, 3)),
    ],
    ids=["computed weight", "lazy", "scripted"],
)
def test_unusual_modules_are_copied(make):
    model = make().eval()
    kind = type(model)
    found = reasons(compare(model, torch.randn(1, 2, 8, 8)))
    assert (found["stock"], found["patch"], type(model)) == ("", "", kind)


def draw():
    return torch.rand(1).item(), random.random(), np.random.rand()


def seed():
    torch.manual_seed(1), random.seed(1), np.random.seed(1)


def test_every_way_draws_the_same_numbers_and_the_program_draws_them_next():
    seed()
    expected = draw()
    seed()
    assert reasons(compare(draw)) == {"stock": "", "patch": ""}
    assert draw() == expected


def test_stock_is_timed_unpatched_and_the_users_patch_comes_back(level):
    x, engines = torch.randn(2, 8, 48, 48), []

    def function(x):
        with dnnl_ops.record() as report:
            output = F.max_pool2d(x, 3)
            F.pad(x, (1, 1, 1, 1), "reflect")
        engines.append([row.engine for row in report.rows])
        return output

    dnnl_ops.patch(level, only=["pooling"])
    compare(function, x)
    function(x)
    assert (engines[0], engines[-1]) == ([], ["simd"])


@pytest.mark.parametrize("patched", [False, True])
def test_ctrl_c_in_any_way_puts_everything_back(patched):
    model = Stateful()

    def function(x):
        draw(), model(x)
        if (F.max_pool2d is not STOCK_POOL) == patched:
            raise KeyboardInterrupt

    x, state = torch.randn(2, 2, 8, 8), torch.get_rng_state()
    with torch.inference_mode():
        with pytest.raises(KeyboardInterrupt):
            compare(function, x.clone())
        assert (torch.is_inference_mode_enabled(), torch.is_grad_enabled()) == (True, False)
    assert (F.max_pool2d is STOCK_POOL, model.calls, model.norm.num_batches_tracked) == (True, 0, 0)
    assert torch.equal(torch.get_rng_state(), state)
