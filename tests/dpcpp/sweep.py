"""torch's OpInfo and ModuleInfo databases on dpcpp against CPU, forward and backward.

    python tests/dpcpp/sweep.py [NAME ...]

runs every sample of every entry, or of the named ones, and fails if any differs.
"""

import copy
import sys
import warnings
from functools import partial
from itertools import islice

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_leaves, tree_map

import dnnl_ops

# Their values are whatever the memory held.
UNINITIALISED = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}
# These answer with a CPU tensor on any device.
ANSWERS_ON_CPU = {"cpu", "to"}


def moved(value, device):
    """A copy on `device`, with the strides, offset and lazy bits of the original."""
    if isinstance(value, (str, torch.device)) and str(value) == "cpu":
        return device
    if isinstance(value, torch.nn.Module):
        return copy.deepcopy(value).to(device)
    if isinstance(value, torch.nn.utils.rnn.PackedSequence):
        return value._replace(data=moved(value.data, device))
    if not isinstance(value, torch.Tensor):
        return value
    if value.layout != torch.strided or value.is_conj() or value.is_neg():
        return value.detach().to(device, copy=True).requires_grad_(value.requires_grad)
    storage = value.untyped_storage().clone().to(device=device)
    twin = torch.empty(0, dtype=value.dtype, device=device)
    twin.set_(storage, value.storage_offset(), value.shape, value.stride())
    return twin.requires_grad_(value.requires_grad)


def all_moved(values, device):
    whole = (torch.nn.utils.rnn.PackedSequence, torch.Size)
    return tree_map(partial(moved, device=device), values, is_leaf=lambda value: isinstance(value, whole))


def tensors(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def gradients(outputs, inputs):
    inputs = [tensor for tensor in tensors(inputs) if tensor.requires_grad]
    outputs = [tensor.to_dense() for tensor in tensors(outputs) if tensor.requires_grad]
    if not inputs or not outputs:
        return []
    seeds = [torch.randn(y.shape, dtype=y.dtype, device=y.device) for y in outputs]
    return torch.autograd.grad(outputs, inputs, seeds, allow_unused=True)


def run_op(entry, sample, device):
    input, args, kwargs = all_moved((sample.input, sample.args, sample.kwargs), device)
    if entry.is_factory_function:
        kwargs["device"] = device
    torch.manual_seed(0)
    outputs = entry(input, *args, **kwargs)
    if entry.name in UNINITIALISED:
        outputs = outputs.detach().zero_() if outputs.is_contiguous() else torch.zeros_like(outputs)
    return outputs, gradients(sample.output_process_fn_grad(outputs), (input, args, kwargs))


def run_module(entry, sample, training, device):
    made, given = sample.constructor_input, sample.forward_input
    torch.manual_seed(0)
    args, kwargs = all_moved((made.args, made.kwargs), device)
    module = entry.module_cls(*args, **kwargs).to(device, torch.float32).train(training)
    args, kwargs = all_moved((given.args, given.kwargs), device)
    with torch.set_grad_enabled(training):
        outputs = module(*args, **kwargs)
    state = list(module.buffers())
    return (outputs, state), gradients(outputs, (args, kwargs, list(module.parameters())))


def samples(entry, dtype, requires_grad=False):
    """Not by `entry.sample_inputs`, which spends far longer inspecting the call stack than the ops take."""
    return entry.sample_inputs_func(entry, "cpu", dtype, requires_grad)


def op_runs(entry):
    """In float32, or for an op that has no such kernel, in the first of these that it has."""
    dtypes = (torch.float32, torch.complex64, torch.int64)
    for dtype in [dtype for dtype in dtypes if entry.supports_dtype(dtype, "cpu")][:1]:
        differentiable = entry.supports_autograd and dtype in entry.supported_backward_dtypes("cpu")
        for sample in samples(entry, dtype, differentiable and dtype != torch.int64):
            yield partial(run_op, entry, sample)


def module_runs(entry):
    for training in (True, False):
        options = {"device": "cpu", "dtype": torch.float32, "requires_grad": True, "training": training}
        for sample in entry.module_inputs_func(entry, **options):
            if sample.forward_input is not None:
                yield partial(run_module, entry, sample, training)


OPS = {entry.full_name: partial(op_runs, entry) for entry in op_db}
MODULES = {entry.name: partial(module_runs, entry) for entry in module_db}


def compare(name, got, expected, device, is_ours):
    """Our engines sum in another order, and lstsq differs from run to run. The rest give CPU's bits."""
    tolerance = {} if is_ours or "lstsq" in name else {"rtol": 0, "atol": 0}
    for ours, stock in zip(tree_leaves(got), tree_leaves(expected), strict=True):
        if isinstance(stock, torch.Tensor):
            is_batch_sizes = name in ("nn.RNN", "nn.GRU", "nn.LSTM") and not stock.is_floating_point()
            assert ours.device == device or is_batch_sizes or name in ANSWERS_ON_CPU, f"on {ours.device}"
            assert ours.layout != torch.strided or ours.stride() == stock.stride(), "other strides"
            torch.testing.assert_close(ours.cpu(), stock, equal_nan=True, **tolerance)
        else:
            assert ours == stock or (ours != ours and stock != stock), f"{ours} is not {stock}"


def check(name, device, limit=None):
    """Compare the entry's samples, or the first `limit`. Returns how many CPU itself could run."""
    compared = 0
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for run in list(islice((OPS | MODULES)[name](), limit)):
            try:
                expected = run(torch.device("cpu"))
            except Exception:
                continue
            with dnnl_ops.record() as report:
                got = run(device)
            compare(name, got, expected, device, any(row.engine != "stock" for row in report.rows))
            compared += 1
    return compared


def main(names):
    device = dnnl_ops.device()
    differing = 0
    for title, database in (("OpInfo", OPS), ("ModuleInfo", MODULES)):
        counts, failed = [], 0
        for name in [name for name in database if not names or name in names]:
            try:
                with dnnl_ops.options(strict=True):
                    counts.append(check(name, device))
            except Exception as error:
                failed += 1
                print(
                    f"DIFFERS {name}: {type(error).__name__}: {' '.join(str(error).split())[:300]}",
                    flush=True,
                )
        matched = sum(map(bool, counts))
        print(
            f"{title}: {matched} of {matched + failed} entries match, on {sum(counts)} samples. "
            f"{len(counts) - matched} more have no sample that runs on CPU."
        )
        differing += failed
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
