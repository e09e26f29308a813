import copy
import io
import itertools
import random
from collections import Counter, OrderedDict
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import prune

import dnnl_ops

FUSED, FUSED_SUM, NORM = (
    "mkldnn::_convolution_pointwise",
    "mkldnn::_convolution_pointwise_",
    "aten::batch_norm",
)


def ready(model):
    """In eval mode, with batch norms that are far from the identity."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d):
            for tensor in (module.running_mean, module.running_var, module.weight, module.bias):
                if tensor is not None:
                    nn.init.uniform_(tensor, 0.5, 1.5)
    return model.eval()


def unit(inputs=8, outputs=8):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(True))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.conv, self.norm = unit(), nn.Conv2d(8, 8, 1, bias=False), nn.BatchNorm2d(8)

    def forward(self, x):
        out = self.norm(self.conv(self.first(x)))
        out += x
        return out.relu_()


class Wired(nn.Module):
    """Two units, and a function for a forward."""

    def __init__(self, function):
        super().__init__()
        self.a, self.b, self.function = unit(3), unit(), function

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


@pytest.fixture
def net():
    return ready(nn.Sequential(unit(3), nn.MaxPool2d(3, 2, 1), Block(), nn.Dropout(), nn.AvgPool2d(2)))


@pytest.fixture
def x():
    return torch.randn(2, 3, 16, 20)


def ops_of(function, *args):
    with torch.profiler.profile() as profile:
        function(*args)
    return Counter(event.name for event in profile.events())


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, equal_nan=True)
    assert type(actual) is type(expected)
    if isinstance(actual, torch.Tensor):
        assert [s for s, n in zip(actual.stride(), actual.shape, strict=True) if n > 1] == [
            s for s, n in zip(expected.stride(), expected.shape, strict=True) if n > 1
        ]
    elif actual is not None:
        for key in actual if isinstance(actual, dict) else range(len(actual)):
            assert_same(actual[key], expected[key])


def check(model, *inputs, calls=3):
    """An optimised copy that has agreed with the model call for call, in what it does to its inputs too."""
    fast = dnnl_ops.optimize(model)
    for call in range(calls):
        results = []
        for module in (fast, model):
            torch.manual_seed(call)
            copies = [tensor.clone() for tensor in inputs]
            with torch.no_grad():
                results.append([module(*copies), copies])
        assert_same(*results)
    return fast


def test_folds_fuses_and_pools_from_the_first_call(net, x):
    fast = dnnl_ops.optimize(net)
    with dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        ops = ops_of(fast, x)
    assert (ops[FUSED], ops[FUSED_SUM], ops[NORM], ops["aten::relu_"]) == (2, 1, 0, 0)
    assert [(row.op, row.engine) for row in report.rows] == [("max_pool2d", "simd"), ("avg_pool2d", "simd")]
    assert_same(fast(x), net(x).detach())
    assert not ops_of(fast, x)["mkldnn::_reorder_convolution_weight"]


def test_leaves_the_original_untouched(net, x):
    before = copy.deepcopy(net)
    fast = check(net, x)
    torch.testing.assert_close(net.state_dict(), before.state_dict(), rtol=0, atol=0, check_stride=True)
    assert [vars(m).keys() for m in net.modules()] == [vars(m).keys() for m in before.modules()]
    assert all(parameter.requires_grad for parameter in net.parameters())
    nn.init.zeros_(net[0][0].weight)
    assert_same(fast(x), before(x).detach())


@pytest.mark.parametrize("weights", [torch.contiguous_format, torch.channels_last])
def test_any_shape_and_layout(net, weights):
    fast = dnnl_ops.optimize(net.to(memory_format=weights))
    for shape in [(1, 3, 9, 31), (5, 3, 4, 4), (0, 3, 8, 8), (1, 3, 64, 64)]:
        x = torch.randn(shape)
        for input in (x, x.contiguous(memory_format=torch.channels_last), x.mT, x[:1].expand(shape)):
            assert_same(fast(input), net(input).detach())


def random_forward(seed):
    def forward(self, x):
        rng, values = random.Random(seed), [self.a(x)]
        for _ in range(6):
            y, z = values[-1], rng.choice(values)
            steps = [
                lambda y, z: self.b(y),
                lambda y, z: self.b[0](y) + z,
                lambda y, z: z.add_(self.b[0](y)),
                lambda y, z: F.relu(y, inplace=True),
                lambda y, z: y.mean((2, 3), keepdim=True).sigmoid() * z,
                lambda y, z: z * self.b(F.adaptive_avg_pool2d(y, 1)),
                lambda y, z: F.interpolate(self.b(F.adaptive_avg_pool2d(y, 1)), size=y.shape[2:]),
                lambda y, z: torch.cat([y, z], 1)[:, ::2],
                lambda y, z: F.max_pool2d(y, 3, 1, 1),
                lambda y, z: y.mT.contiguous().mT - z,
                lambda y, z: y[:, :].mul_(0.5),
                lambda y, z: y * x[:, :1],
            ]
            values.append(rng.choice(steps)(y, z))
        return values[-1], rng.choice(values)

    return forward


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_random_wirings_keep_values_layouts_and_aliasing(x, layout):
    x = x.contiguous(memory_format=layout)
    for seed in range(60):
        model = ready(Wired(random_forward(seed)))
        fast = check(model, x, calls=1)
        assert fast.a.forward._versions == {}, "the model was not traced whole"
        assert len({y.data_ptr() for y in fast(x)}) == len({y.data_ptr() for y in model(x)})


@pytest.mark.parametrize(
    "activation",
    [
        *(nn.ReLU(), nn.ReLU6(), nn.Hardtanh(-0.5, 2), nn.LeakyReLU(0.3), nn.GELU(), nn.GELU("tanh")),
        *(nn.SiLU(True), nn.Hardswish(), nn.Hardsigmoid(), nn.Sigmoid(), nn.Tanh()),
    ],
    ids=str,
)
def test_activations_are_fused_and_keep_nan(x, activation):
    model = ready(nn.Sequential(nn.Conv2d(3, 8, 3), activation, nn.Conv2d(8, 8, 1), activation))
    ops = ops_of(check(model, x * 5), x)
    assert ops[FUSED] == 2
    assert not any(type(activation).__name__.lower().rstrip("6") in op.replace("_", "") for op in ops)
    x[0, 0, 3, 3] = float("nan")
    check(model, x)


def test_nan_from_a_weight_or_from_inside(net, x):
    assert check(ready(Wired(lambda self, x: self.b((self.a(x) - 1).log()))), x)(x).isnan().any()
    net[0][1].running_var.data[0] = float("nan")
    assert check(net, x)(x).isnan().all()


@pytest.mark.parametrize(
    ("conv", "norm", "shape"),
    [
        (nn.Conv2d(4, 6, (3, 1), (2, 1), (0, 2), 2, groups=2), nn.BatchNorm2d(6, affine=False), (2, 4, 9, 9)),
        (nn.Conv2d(4, 4, 3, padding="same", groups=4, bias=False), nn.BatchNorm2d(4, 0.1), (1, 4, 9, 9)),
        (nn.Conv2d(1, 1, 3, padding=1, padding_mode="reflect"), nn.BatchNorm2d(1), (2, 1, 9, 9)),
        (nn.Conv3d(4, 6, 3, padding="valid"), nn.BatchNorm3d(6), (1, 4, 5, 6, 7)),
        (nn.Conv1d(4, 6, 3), nn.BatchNorm1d(6), (2, 4, 9)),
        (nn.ConvTranspose2d(4, 6, 3, 2, groups=2), nn.BatchNorm2d(6), (2, 4, 5, 5)),
    ],
)
def test_kinds_of_convolution(conv, norm, shape):
    model, x = ready(nn.Sequential(conv, norm, nn.ReLU())), torch.randn(shape)
    assert not ops_of(check(model, x), x)[NORM]
    check(model, x.movedim(1, -1).contiguous().movedim(-1, 1))


def test_what_onednn_cannot_take_runs_as_written(net, x):
    check(ready(nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.MaxPool2d(2))), x[0])
    check(ready(nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8, track_running_stats=False))), x)
    fast = check(net, x)
    with torch.autocast("cpu"), torch.no_grad():
        assert_same(fast(x), net(x))
    for bad, message in [
        (x[:, :2], "to have 3 channels"),
        (x[0], "expected 4D input"),
        (x.double(), "[Dd]ouble"),
    ]:
        with pytest.raises((RuntimeError, ValueError), match=message):
            fast(bad)
    assert_same(fast.double()(x.double()), net.double()(x.double()).detach())


def test_gradients_for_the_input_still_flow(net, x):
    fast = check(net, x)
    torch.testing.assert_close(*(torch.func.vmap(module)(x[None]) for module in (fast, net)))
    x.requires_grad_()
    torch.testing.assert_close(*(torch.autograd.grad(module(x).sum(), x) for module in (fast, net)))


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
        y = x @ x.mT
    return self.a(x), y


@pytest.mark.parametrize(
    "function",
    [
        lambda self, x: self.b(self.a(x)) if x.sum() > 0 else self.a(x),
        lambda self, x: self.a(x if isinstance(x, torch.Tensor) else x[0]),
        lambda self, x: self.a(x if torch.is_tensor(x) else x[0]),
        lambda self, x: self.a(x.data if hasattr(x, "logits") else x + 1),
        lambda self, x, scale=None: self.a(x) if scale is None else self.a(x) * scale,
        lambda self, x: (y := self.a(x)).view(y.size(0), -1),
        lambda self, x: self.a(x + torch.randn(20)),
        lambda self, x: OrderedDict(out=self.a(x), rest=[None, {"x": x}]),
        counts_calls,
        changes_its_input,
        accumulates,
        autocasts,
    ],
)
def test_forwards_that_plain_tracing_gets_wrong(x, function):
    assert ops_of(check(ready(Wired(function)), x), x)[FUSED]


def test_a_forward_that_unpacks_a_result_is_traced_whole(x):
    def function(self, x):
        first, second = self.a(x).chunk(2, 1)
        return self.b(torch.cat([second, first], 1))

    assert check(ready(Wired(function)), x).a.forward._versions == {}


def test_reading_a_shape_does_not_stop_folding(x):
    def function(self, x):
        y = self.a[0](x)
        torch._assert(y.ndim == 4, "expected 4D input")
        y = self.a[1](y).relu()
        small = self.b[0](y.mean((2, 3), keepdim=True))
        return (small + y) * small.shape[2]

    ops = ops_of(check(ready(Wired(function)), x), x)
    assert (ops[FUSED], ops[NORM], ops["aten::relu"]) == (2, 0, 0)


def test_effects_outside_the_model_are_repeated(x):
    seen = {}

    def function(self, x):
        seen["last"] = self.a(x)
        return x

    fast = dnnl_ops.optimize(ready(Wired(function)))
    for size in (5, 6, 7):
        fast(x[..., :size])
        assert seen["last"].shape[-1] == size


def test_other_arguments(x):
    model = ready(
        Wired(lambda self, x, deep=False, extra=(): sum(extra) + (self.b(self.a(x)) if deep else self.a(x)))
    )
    fast = dnnl_ops.optimize(model)
    for args, kwargs in [
        ((x,), {}),
        ((x, True), {}),
        ((), {"deep": False, "x": x}),
        ((x,), {"extra": [1, 2]}),
    ] * 2:
        assert_same(fast(*args, **kwargs), model(*args, **kwargs).detach())


def test_an_untraceable_part_sees_the_originals_layout(x):
    part = Wired(lambda self, y: y.view(len(y), -1).view(y.shape))
    model = ready(nn.Sequential(unit(3), part, unit()))
    assert ops_of(check(model, x), x)[FUSED] == 2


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
    fast = check(net, x, calls=2)
    assert len(recorder.outputs) == 4
    assert_same(*recorder.outputs[:2])
    assert ops_of(fast, x)[FUSED] == 2


def test_a_hook_that_feeds_the_forward(x):
    class Features(Wired):
        def keep(self, module, args, output):
            self.kept = output

    model = ready(Features(lambda self, x: (self.b(self.a(x)), self.kept)))
    model.kept = None
    model.a[0].register_forward_hook(model.keep)
    check(model, x)


def test_pruned_parametrised_and_scripted_parts(x):
    model = ready(nn.Sequential(unit(3), unit(), unit(), unit()))
    prune.l1_unstructured(model[0][0], "weight", 0.5)
    nn.utils.parametrizations.weight_norm(model[1][0])
    model[2] = torch.jit.script(model[2])
    assert ops_of(check(model.eval(), x), x)[FUSED] == 1


def test_follows_later_changes_to_the_copy(net, x):
    fast = check(net, x)
    changes = [
        lambda model: model.load_state_dict({name: value * 2 for name, value in model.state_dict().items()}),
        lambda model: model[2].norm.register_forward_hook(lambda module, args, output: -output),
        lambda model: model.__setitem__(4, nn.Identity().eval()),
        lambda model: setattr(model[1], "stride", 1),
    ]
    for change in changes:
        change(fast), change(net)
        for _ in range(2):
            assert_same(fast(x), net(x).detach())
        assert ops_of(fast, x)[FUSED]
    net[3].p = fast[3].p = 0
    assert_same(fast.train()(x), net.train()(x).detach())


def save_and_load(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [save_and_load, copy.deepcopy, dnnl_ops.optimize])
def test_a_saved_or_copied_copy_is_still_optimised(net, x, duplicate):
    fast = check(net, x)
    again = duplicate(fast)
    nn.init.zeros_(fast[0][0].weight)
    assert ops_of(again, x)[FUSED] == 2
    assert_same(again(x), net(x).detach())


def test_its_state_dict_is_the_originals(net, x):
    torch.testing.assert_close(save_and_load(check(net, x).state_dict()), net.state_dict(), rtol=0, atol=0)


def test_tracing_and_exporting_the_copy_give_plain_graphs(net, x):
    fast = check(net, x)
    compiled = torch.compile(fast, backend="eager", fullgraph=True)
    for module in (torch.jit.trace(fast, x), torch.export.export(fast, (x,)).module(), compiled):
        torch.testing.assert_close(module(x), net(x))
        assert ops_of(module, x)[NORM] == 3


@pytest.mark.parametrize("level", ["functional", "aten"])
def test_while_patched(recent_torch, net, x, level):
    with dnnl_ops.patch(level=level), dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        assert ops_of(dnnl_ops.optimize(net), x)[FUSED] == 2
    assert [(row.engine, row.calls) for row in report.rows] == [("simd", 1)] * 2


def test_under_inference_mode(net, x):
    with torch.inference_mode():
        assert ops_of(check(net, x), x)[FUSED] == 2


def test_threads_share_a_copy_from_its_first_call(net):
    fast = dnnl_ops.optimize(net)
    inputs = [torch.randn(1, 3, size, 12) for size in itertools.islice(itertools.cycle([8, 8, 13, 20]), 48)]
    with ThreadPoolExecutor(4) as pool:
        for output, input in zip(pool.map(fast, inputs), inputs, strict=True):
            assert_same(output, net(input).detach())
    assert ops_of(fast, inputs[0])[FUSED_SUM] == 1


def test_transformers_resnet():
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 2])
    model, x = ready(transformers.ResNetForImageClassification(config)), torch.randn(1, 3, 32, 32)
    fast = dnnl_ops.optimize(model)
    assert_same(fast(pixel_values=x).logits, model(x).logits.detach())
    assert fast.config.depths == [1, 2]
    assert not ops_of(fast, x)[NORM]


def test_refuses_training_mode(net):
    net[2].norm.train()
    with pytest.raises(ValueError, match=r"'2\.norm' is in training mode: call model\.eval\(\)"):
        dnnl_ops.optimize(net)
    with pytest.raises(ValueError, match="this one is in training mode"):
        dnnl_ops.optimize(net.train())
    with pytest.raises(TypeError, match="not builtin_function"):
        dnnl_ops.optimize(torch.relu)
