"""torch's own samples and error inputs, on each engine and both devices."""

import re

import pytest
import torch
from support.oracle import engines, parts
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
    # Not through sample_inputs(), which walks the stack for every sample.
    found = list(ENTRIES[name].sample_inputs_func(ENTRIES[name], "cpu", torch.float32, False))
    if name == "avg_pool2d":
        found += [SampleInput(torch.randn(2, 3, 9, 8), args=args) for args in MORE_AVG_POOL2D]
    return found


def call(name, sample, input):
    return getattr(torch.nn.functional, name.partition(".")[0])(input, *sample.args, **sample.kwargs)


def run(name, sample, device, training):
    """The output, any indices, and in training the gradient, all on the CPU."""
    input = sample.input.detach().to(device).requires_grad_(training)
    found = [tensor for tensor in parts(call(name, sample, input)) if tensor is not None]
    if training:
        grad = torch.arange(found[0].numel(), dtype=input.dtype, device=device).view_as(found[0]) % 7
        found += torch.autograd.grad(found[0], input, grad)
    return [tensor.detach().cpu() for tensor in found]


@pytest.fixture(scope="module")
def answers():
    """Each entry's samples with stock's answers, worked out once for all engines and devices."""
    return {}


def test_every_op_has_an_entry():
    assert len(ENTRIES) == 15


@pytest.mark.parametrize("name", ENTRIES)
def test_samples(name, engine, device, answers):
    if name not in answers:
        answers[name] = [(sample, run(name, sample, "cpu", True)) for sample in samples(name)]
    if device.type == "cpu":  # The device needs no patch.
        dnnl_ops.patch()
    due = inferred = trained = 0
    for sample, expected in answers[name]:
        with dnnl_ops.record() as inference:
            results = [run(name, sample, device, False)]
        with dnnl_ops.record() as training:
            results.append(run(name, sample, device, True))
        for result, answer in zip(results, (expected[:-1], expected), strict=True):
            if "max" in name:  # These have thousands of samples, and must be exact.
                assert len(result) == len(answer) and all(map(torch.equal, result, answer)), sample
            else:
                assert_close(result, answer)
        due += expected[0].numel() > 0
        inferred += engines(inference) == {engine}
        # Below autograd, an average to size 1 that needs a gradient is torch's own mean.
        is_mean = device.type == "dpcpp" and engines(inference) == {engine} and not training.rows
        trained += engines(training, "backward") == {engine} or (is_mean and "max" not in name)
    assert due >= len(answers[name]) / 2
    if (engine, device.type) == ("onednn", "dpcpp") and name.startswith("max_pool"):
        assert trained == 0  # Below autograd a gradient comes with indices, which oneDNN cannot follow.
        trained = inferred
    assert min(inferred, trained) >= (due if engine == "simd" else ONEDNN_SHARES.get(name, 0) * due)


@pytest.mark.parametrize("name", [name for name, entry in ENTRIES.items() if entry.error_inputs_func])
def test_error_inputs(name, engine, device, level):
    errors = list(ENTRIES[name].error_inputs_func(ENTRIES[name], "cpu"))
    dnnl_ops.patch(level)
    for error in errors:
        sample = error.sample_input
        with pytest.raises(error.error_type, match=error.error_regex or None):
            call(name, sample, sample.input.to(device))
    assert errors


RESAMPLING = {
    entry.full_name.split(".", 2)[2]: entry
    for entry in op_db
    if re.fullmatch(
        r"nn\.functional\.(interpolate\.(?!area|lanczos).*|grid_sample|upsample_.*)", entry.full_name
    )
}


@pytest.mark.filterwarnings("ignore:.*upsample_.* is deprecated")
@pytest.mark.parametrize("name", RESAMPLING)
def test_resampling_samples(name, device):
    entry = RESAMPLING[name]
    found = list(entry.sample_inputs_func(entry, "cpu", torch.float32, False))
    expected = [run(name, sample, "cpu", True) for sample in found]
    if device.type == "cpu":
        dnnl_ops.patch()
    for sample, answer in zip(found, expected, strict=True):
        moved = sample.transform(lambda x: x.to(device) if isinstance(x, torch.Tensor) else x)
        with dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
            assert_close(run(name, moved, device, True), answer)
        assert engines(report, "forward") == {"simd"}, sample
    assert found
