"""Each kind of layer runs in a plan, fused where it can be, and gives PyTorch's answer."""

import random

import pytest
import torch
import torch.nn.functional as F
from support.networks import Wired, check, left_out, planned, ready, rows_of, unit
from torch import nn

import dnnl_ops

ACTIVATIONS = [
    *(
        nn.ReLU(1),
        nn.ReLU6(),
        nn.Hardtanh(-0.5, 2),
        nn.LeakyReLU(0.3),
        nn.GELU(),
        nn.GELU("tanh"),
        nn.ELU(0.5),
    ),
    *(nn.SiLU(True), nn.Hardswish(), nn.Hardsigmoid(), nn.Sigmoid(), nn.Tanh(), nn.Mish()),
]


def test_activations_are_fused_and_keep_nan(isa, x):
    pairs = nn.ModuleList(nn.Sequential(nn.Conv2d(3, 19, 3), activation) for activation in ACTIVATIONS)
    model = Wired(lambda self, x: [pair(x) for pair in self.pairs], pairs=pairs)
    for parameter in model.parameters():  # Sums of whole inputs are then exact, in any order.
        parameter.data.mul_(64).round_().div_(64)
    fast = check(model, x * 5)
    assert [op.count("+") for op in planned(fast, x)] == [1] * len(ACTIVATIONS)
    check(model, (x * 300).round(), fast=fast)
    x[0, 0, 3, 3] = torch.nan
    check(model, x, fast=fast)


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_nan_and_infinity_made_inside_a_plan_stay_in_their_windows(poison):
    layers = nn.ModuleList([nn.Conv2d(64, 64, 3, padding=1), nn.Conv2d(64, 64, 3, groups=16)])
    model = Wired(lambda self, x, y: [layer(x / y).relu() for layer in self.layers], layers=layers)
    x, y = torch.randn(1, 64, 24, 24), torch.ones(1, 64, 24, 24)
    fast = check(model, x, y)
    assert next(row.reason for row in rows_of(fast, x, y) if "conv" in row.op) == "simd: winograd"
    x[0, 5, 9, 9], y[0, 5, 9, 9] = poison == torch.inf, 0
    check(model, x, y, fast=fast)
    assert all(0 < result.isfinite().logical_not().sum() <= 9 * 64 for result in fast(x, y))


def test_nan_from_a_weight_or_from_inside(net, x):
    model = Wired(lambda self, x: self.b((self.a(x) - 1).log()))
    fast = check(model, x)
    assert fast(x).isnan().any() and not left_out(fast, x)
    fast = check(Wired(lambda self, x: self.b(F.pad(self.a(x), (1, 1, 1, 1), value=-torch.inf))), x)
    assert not left_out(fast, x)
    net[0][1].running_var.data[0] = torch.nan
    fast = check(net, x)
    assert fast(x).isnan().all() and left_out(fast, x)["batch_norm"] == "a weight is not finite"


def excites(self, x):
    y = self.a(x)
    return self.out(y * self.up(self.down(y.mean((2, 3), keepdim=True)).relu()).sigmoid())


def shuffles(self, x):
    first, second = self.wide(x).chunk(2, 1)
    y = torch.cat((first, self.branch(second)), 1)
    batch, channels, height, width = y.size()
    y = y.view(batch, 2, channels // 2, height, width).transpose(1, 2).contiguous()
    return self.out(y.view(batch, -1, height, width)), F.channel_shuffle(self.a(x), 4) + 1


def grows(self, x):
    features = [self.a(x)]
    for layer in self.layers:
        features.append(layer(torch.cat(features, 1)))
    return F.avg_pool2d(torch.cat(features, 1), 2)


def decodes(self, x):
    y = self.a(x)
    low = F.max_pool2d(y, 2)
    parts = y, self.up(low), F.interpolate(low, scale_factor=2.0), F.pixel_shuffle(low, 2)
    y = y + F.interpolate(low, y.shape[2:], mode="bilinear")
    parts = y, *parts[1:]
    return self.norm(torch.cat([torch.cat(parts[:2], 1), *parts[2:]], 1))


def mixes(self, x):
    tokens = self.a(x).flatten(2).transpose(1, 2)
    tokens = tokens + self.second(F.gelu(self.first(self.norm(tokens)))) * self.gain
    return self.first(tokens[:, 1:].mean(1)), self.first(tokens[:, 0])


def pads(self, x):
    y = self.a(x)
    padded = [F.pad(y, (1, 2, 3, 0), mode) for mode in ("reflect", "replicate", "circular")]
    return self.b(F.pad(y, (0, 1, 2, 1))), F.pad(y, (-1, 2, 0, 0, 1, 1), value=3), *padded


def slices(self, x):
    y = self.a(x)
    first, second = y.split([3, 5], 1)
    return (
        self.b(torch.cat([second, first], 1)[..., 1::2, :-3]) - 1,
        2 / (y[:, None, 0] + 1),
        y.narrow(3, -4, 2) * 2,
    )


def freezes(self, x):
    scale = self.b[1].weight.reshape(1, -1, 1, 1) * self.b[1].running_var.reshape(1, -1, 1, 1).rsqrt()
    return (self.a[0](x) * scale + self.b[1].bias[:, None, None]).relu()


def dense_layer(inputs):
    return nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(), nn.Conv2d(inputs, 5, 1))


PATTERNS = {
    excites: lambda: {"down": nn.Conv2d(8, 2, 1), "up": nn.Conv2d(2, 8, 1), "out": nn.Conv2d(8, 20, 1)},
    shuffles: lambda: {"wide": unit(3, 38), "branch": nn.Conv2d(19, 19, 1), "out": unit(38)},
    grows: lambda: {"layers": nn.ModuleList(map(dense_layer, (8, 13, 18)))},
    decodes: lambda: {
        "up": nn.ConvTranspose2d(8, 6, 2, 2),
        "norm": nn.Sequential(
            nn.InstanceNorm2d(24, affine=True), nn.PReLU(24), nn.GroupNorm(3, 24), nn.SiLU()
        ),
    },
    mixes: lambda: {
        "norm": nn.LayerNorm(8),
        "first": nn.Linear(8, 70),
        "second": nn.Linear(70, 8),
        "gain": nn.Parameter(torch.rand(8)),
    },
    pads: dict,
    slices: dict,
    freezes: dict,
}


@pytest.mark.parametrize("function", PATTERNS, ids=lambda function: function.__name__)
def test_a_pattern_is_one_plan_at_any_size(function, x):
    model = Wired(function, a=unit(3), b=unit(), **PATTERNS[function]())
    fast = check(model, x)
    assert not left_out(fast, x)
    other = torch.randn(3, 3, 10, 14)
    assert not left_out(check(model, other, fast=fast), other)


def test_what_is_fused_takes_no_step(x):
    def steps(function):
        return planned(check(Wired(function, a=unit(3), b=unit(), **PATTERNS[function]()), x), x)

    assert steps(grows)[1:] == ["batch_norm+relu+conv2d"] * 3 + ["avg_pool2d"], "no cat copies"
    assert steps(freezes) == ["conv2d+mul+add+relu"]
    assert "pad+conv2d+batch_norm+relu" in steps(pads)
    assert "linear+mul+add" in steps(mixes)


def test_another_op_runs_between_two_plans(x):
    fast = check(Wired(lambda self, x: self.b(self.a(x).erfc())), x)
    assert planned(fast, x) == ["conv2d+batch_norm+relu"] * 2
    assert left_out(fast, x) == {"erfc": "plans have no such step"}


def test_an_op_that_needs_nothing_of_a_plan_or_that_nothing_needs_does_not_cut_it(x):
    def forward(self, x):
        y = self.a(x)
        side = y.erfc()
        return self.b(y + x.erfc()[:, :1]), side

    fast = check(Wired(forward), x)
    with dnnl_ops.record() as report:
        fast(x)
    assert [(row.op, row.engine) for row in report.rows][:: len(report.rows) - 1] == [("erfc", "stock")] * 2


STEPS = [
    lambda self, x, y, z: self.b(y),
    lambda self, x, y, z: self.b[0](y) + z,
    lambda self, x, y, z: z.add_(self.b[0](y)),
    lambda self, x, y, z: F.relu(y, inplace=True),
    lambda self, x, y, z: y.mean((2, 3), keepdim=True).sigmoid() * z,
    lambda self, x, y, z: z * self.b(F.adaptive_avg_pool2d(y, 1)),
    lambda self, x, y, z: F.interpolate(self.b(F.adaptive_avg_pool2d(y, 1)), size=y.shape[2:]),
    lambda self, x, y, z: torch.cat([y, z], 1)[:, ::2],
    lambda self, x, y, z: torch.cat([y, self.b[0](z), y], 1)[:, 4:12],
    lambda self, x, y, z: F.max_pool2d(y, 3, 1, 1),
    lambda self, x, y, z: y.mT.contiguous().mT - z,
    lambda self, x, y, z: y.transpose(2, 3).contiguous().transpose(2, 3),
    lambda self, x, y, z: y[:, :].mul_(0.5),
    lambda self, x, y, z: y.contiguous().sub_(1),
    lambda self, x, y, z: y * x[:, :1],
]


def random_wiring(seed):
    rng = random.Random(seed)
    choices = [(rng.choice(STEPS), rng.randrange(count + 1)) for count in range(8)]

    def forward(self, x):
        values = [self.a(x)]
        for step, other in choices[:-1]:
            values.append(step(self, x, values[-1], values[other]))
        return values[-1], values[choices[-1][1]]

    return Wired(forward)


@pytest.mark.parametrize("seed", range(8))
def test_random_wirings_keep_values_layouts_and_aliasing(x, seed):
    x = x.contiguous(memory_format=torch.channels_last) if seed % 2 else x
    model = ready(random_wiring(seed))
    fast = check(model, x)
    assert "Wired" not in left_out(fast, x)
    with torch.no_grad():
        shared = [len({y.untyped_storage().data_ptr() for y in module(x)}) for module in (fast, model)]
    assert shared[0] == shared[1]
