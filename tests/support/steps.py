"""Runs one step by itself, on tensors that end where the readable memory does."""

import ctypes
import math
import mmap

import torch

from dnnl_ops.native import steps

EPS = torch.finfo(torch.float32).eps


def guarded(tensor):
    """A copy with the same strides, whose last element comes just before a page that nothing may touch."""
    if tensor is None:
        return None
    count = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    length = count * tensor.element_size()
    end = length + -length % mmap.PAGESIZE
    memory = mmap.mmap(-1, end + mmap.PAGESIZE)
    guard = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(memory, end)))
    assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    cells = torch.frombuffer(memory, dtype=tensor.dtype, count=count, offset=end - length)
    return cells.copy_(tensor.as_strided([count], [1])).as_strided(tensor.shape, tensor.stride())


def spaced(tensor, spare=3):
    """The same values, with `spare` NaNs after each row."""
    wide = tensor.new_full((*tensor.shape[:-1], tensor.shape[-1] + spare), math.nan)
    return wide[..., : tensor.shape[-1]].copy_(tensor)


def run(entry, problem, operands, target, status=steps.Status.DONE, teams=(1, 3)):
    """What the step leaves in the operand `target`. It must be the same at each thread count."""
    results = []
    for threads in teams:
        torch.set_num_threads(threads)
        copies = [guarded(operand) for operand in operands]
        assert steps.call(entry, problem, *copies) is status
        torch.set_num_threads(1)
        results.append(copies[target].clone())
        copies[target].copy_(operands[target])
        for copy, operand in zip(copies, operands, strict=True):
            assert copy is None or torch.equal(_bytes(copy), _bytes(guarded(operand))), "it wrote elsewhere"
    for result in results[1:] if status is steps.Status.DONE else ():
        torch.testing.assert_close(result, results[0], rtol=0, atol=0, equal_nan=True)
    return results[0]


def _bytes(tensor):
    return torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())


def assert_within(result, exact, bound):
    """The result is no further than the bound from a finite exact value, and equal to any other."""
    finite = exact.float().isfinite()
    torch.testing.assert_close(result[~finite], exact[~finite].to(result.dtype), equal_nan=True)
    excess = ((result - exact).abs() - bound)[finite]
    assert (excess <= 0).all(), f"{excess.max()} over the bound"


def assert_sums(result, exact, magnitudes, terms):
    """The promised error of a sum, given the sum of its terms' magnitudes."""
    assert_within(result, exact, (4 + math.sqrt(terms)) * EPS * magnitudes + EPS / 2 * exact.abs())
