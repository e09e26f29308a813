"""Small models for the tests of `optimize`, and ways to check them."""

import torch
from torch import nn

import dnnl_ops


def ready(model):
    """In eval mode, with norms that are far from the identity."""
    for module in model.modules():
        if "Norm" in type(module).__name__:
            for name in ("running_mean", "running_var", "weight", "bias"):
                if getattr(module, name, None) is not None:
                    nn.init.uniform_(getattr(module, name), 0.5, 1.5)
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
    """A function for a forward, and its parts: two units, unless others are named."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in (parts or {"a": unit(3), "b": unit()}).items():
            setattr(self, name, part)
        ready(self)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def rows_of(function, *args):
    with torch.no_grad(), dnnl_ops.record() as report:
        function(*args)
    return report.rows


def planned(function, *args):
    """The layers that ran in a plan, once for each call."""
    rows = [row for row in rows_of(function, *args) if row.engine == "plan" and row.op != "output"]
    return [row.op for row in rows for _ in range(row.calls)]


def left_out(function, *args):
    return {row.op: row.reason for row in rows_of(function, *args) if row.engine != "plan"}


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(actual, torch.Tensor):
        is_real = expected.numel() and expected.is_floating_point()
        scale = float(expected.nan_to_num(0, 0, 0).abs().max()) if is_real else 0
        torch.testing.assert_close(actual, expected, equal_nan=True, rtol=0, atol=1e-5 * scale)
        assert [s for s, n in zip(actual.stride(), actual.shape, strict=True) if n > 1] == [
            s for s, n in zip(expected.stride(), expected.shape, strict=True) if n > 1
        ]
    elif isinstance(actual, dict | list | tuple):
        assert len(actual) == len(expected)
        for key in actual if isinstance(actual, dict) else range(len(actual)):
            assert_same(actual[key], expected[key])
    else:
        assert actual == expected


def check(model, *inputs, calls=2, fast=None):
    """An optimised copy that has agreed with the model call for call, in what it does to its inputs too."""
    fast = fast or dnnl_ops.optimize(model)
    for call in range(calls):
        results = []
        for module in (fast, model):
            torch.manual_seed(call)
            copies = [tensor.clone() for tensor in inputs]
            with torch.no_grad():
                results.append([module(*copies), copies, torch.rand(1)])
        assert_same(*results)
    return fast
