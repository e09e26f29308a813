"""torch's own samples and error inputs, on each engine and both devices."""

import re

import pytest
import torch
from support.oracle import parts
from torch.testing import assert_close
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import SampleInput

import dnnl_ops

OURS = r"nn\.functional\.((adaptive_)?(max|avg)_pool\dd|pad\.reflect|interpolate\.area|local_response_norm)"
ENTRIES = {entry.full_name.split(".", 2)[2]: entry for entry in op_db if re.fullmatch(OURS, entry.full_name)}
# The share of the samples that oneDNN must take. It has no indices, uneven windows or padding primitive.
ONEDNN_SHARES = {
    "max_pool1d": 0.5,
    "max_pool2d": 0.5,
    "max_pool3d": 0.5,
    "avg_pool1d": 0.5,
    "avg_pool2d": 0.4,
    "avg_pool3d": 0.1,
    "adaptive_avg_pool1d": 0.4,
    "adaptive_avg_pool2d": 0.1,
    "local_response_norm": 1,
}
MORE_AVG_POOL2D = [
    (3, 2, 1),
    ((3,), (2,), (1,)),
    (3, (2,), 1),
    ((3,), 2, (1,)),
    (3,),
    ((3, 2),),
    (3, ()),
    (3, [], 1),
    ((4, 3), (1, 3), (2, 0)),
    *((3, 2, 1, False, True, divisor) for divisor in (None, 2, 3, -2)),
]


def samples(name):
    found = list(ENTRIES[name].sample_inputs("cpu", torch.float32))
    if name == "avg_pool2d":
        found += [SampleInput(torch.randn(2, 3, 9, 8), args=args) for args in MORE_AVG_POOL2D]
    return found


def run(name, sample, device):
    input = sample.input.detach().to(device).requires_grad_()
    output = getattr(torch.nn.functional, name.partition(".")[0])(input, *sample.args, **sample.kwargs)
    values = parts(output)[0]
    grad = torch.linspace(-1, 2, values.numel()).view(values.shape).to(device)
    return output, torch.autograd.grad(values, input, grad)


@pytest.fixture(scope="module")
def answers():
    """Each entry's samples with stock's answers, worked out once for all engines and devices."""
    return {}


def test_every_op_has_an_entry():
    assert len(ENTRIES) == 15


@pytest.mark.parametrize("name", ENTRIES)
def test_samples(name, engine, device, answers):
    if name not in answers:
        answers[name] = [(sample, run(name, sample, "cpu")) for sample in samples(name)]
    if device.type == "cpu":  # The device needs no patch.
        dnnl_ops.patch()
    due = ran = 0
    for sample, expected in answers[name]:
        with dnnl_ops.record() as report:
            result = run(name, sample, device)
        assert_close(result, expected, check_device=False)
        values = parts(result[0])[0]
        # Below autograd, an average to size 1 is a mean, and reaches no pooling kernel.
        due += values.numel() > 0 and (device.type == "cpu" or bool(report.rows))
        ran += {(row.direction, row.engine) for row in report.rows} == {
            ("forward", engine),
            ("backward", engine),
        }
    assert due >= len(answers[name]) / 3
    if engine == "simd":
        assert ran == due
    elif device.type == "cpu" or "max" not in name:  # There every max pool that trains asks for indices.
        assert ran >= ONEDNN_SHARES.get(name, 0) * due


@pytest.mark.parametrize("name", [name for name, entry in ENTRIES.items() if entry.error_inputs_func])
def test_error_inputs(name, engine, device, level):
    errors = list(ENTRIES[name].error_inputs("cpu"))
    dnnl_ops.patch(level)
    for error in errors:
        sample = error.sample_input
        with pytest.raises(error.error_type, match=error.error_regex or None):
            function = getattr(torch.nn.functional, name.partition(".")[0])
            function(sample.input.to(device), *sample.args, **sample.kwargs)
    assert errors
