"""One call of the speed sweep, run by stock and by us: its answer, its peak memory and its time."""

import ctypes
import statistics
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from random_calls import Call

import dnnl_ops
from dnnl_ops.bench import memory
from dnnl_ops.bench.results import allowed_seconds
from dnnl_ops.measure.answers import MODEL_TOLERANCE, Mismatch, check
from dnnl_ops.measure.timing import Contestant, Effort, busy_clock, race

SCRATCH_BYTES_PER_THREAD = 4 * 2**20
GLANCE_SECONDS, SLOW_SECONDS = 0.001, 0.05


@dataclass(frozen=True)
class Times:
    stock: float
    ours: float
    trains: bool

    @property
    def load(self) -> float:
        """Our time as a share of what the promise allows."""
        return self.ours / allowed_seconds(self.stock, self.trains)


class Refused(Exception):
    """Stock has no kernel for the call."""


class Trial:
    def __init__(self, call: Call, level: str | None = None) -> None:
        """Ours goes through the patch at `level`, or else through `dnnl_ops.functional`."""
        self.call = call
        torch.manual_seed(0)
        names = {"torch": torch, "F": torch.nn.functional}
        self.tensors = {name: eval(call.source(name), names) for name in call.tensors}
        self._gradient: torch.Tensor | None = None
        self._stocks_first = 0.0
        self.stock = self._contestant(torch.nn.functional, self.tensors)
        if level:
            patch = partial(dnnl_ops.patch, level=level)
            self.ours = self._contestant(torch.nn.functional, self.tensors, patch)
        else:
            self.ours = self._contestant(dnnl_ops.functional, self.tensors)

    def _contestant(
        self,
        namespace: Any,
        tensors: dict[str, torch.Tensor],
        context: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> Contestant:
        forward = eval(f"lambda: {self.call.expression}", {"F": namespace, **tensors})
        trained = [tensors[name] for name in self.call.trained]

        def forward_and_backward() -> tuple[torch.Tensor, ...]:
            output = _parts(forward())[0]
            if self._gradient is None:
                self._gradient = torch.rand_like(output)
            return output.detach(), *torch.autograd.grad(output, trained, self._gradient)

        return Contestant(forward_and_backward if trained else forward, context, clock=busy_clock())

    def first_calls(self) -> tuple[str, str]:
        """Run both once. Returns the engines that ran, and who is wrong: "", "stock" or "ours"."""
        start = self.stock.clock()
        try:
            expected = self.stock.result()
        except (RuntimeError, ValueError) as error:
            raise Refused from error
        self._stocks_first = self.stock.clock() - start
        with dnnl_ops.options(strict=True), dnnl_ops.record() as report:
            actual = self.ours.result()
        engines = "+".join(dict.fromkeys(row.engine for row in report.rows)) or "stock"
        if engines == "stock" or _agree(actual, expected):
            return engines, ""
        # Stock's own 16-bit sums can be far off, and its channels_last indices wrong. So these decide.
        # A weight that is zero in float32 need not be in float64, which shows beside an infinity.
        for dtype in (torch.float64, torch.float32):
            wide = {name: _widened(tensor, dtype) for name, tensor in self.tensors.items()}
            if _agree(actual, self._contestant(torch.nn.functional, wide).result()):
                return engines, "stock"
        return engines, "ours"

    def excess_bytes(self) -> int:
        """The peak memory that ours takes beyond stock's and the scratch that it is allowed."""
        allowed = SCRATCH_BYTES_PER_THREAD * torch.get_num_threads()
        ours = _peak(self.ours)
        return ours - allowed - (_peak(self.stock) if ours > allowed else 0)

    def glance(self) -> Times:
        """A quick reading: enough to clear a call, but not to blame it."""
        ours = [self.ours.sample(GLANCE_SECONDS)]
        plainly_ahead = self._stocks_first > max(4 * ours[0], SLOW_SECONDS)
        stock = [self._stocks_first if plainly_ahead else self.stock.sample(GLANCE_SECONDS)]
        if stock[0] < GLANCE_SECONDS:
            for samples, contestant in [(stock, self.stock), (ours, self.ours)] * 2:
                samples.append(contestant.sample(GLANCE_SECONDS))
        return Times(statistics.median(stock), statistics.median(ours), bool(self.call.trained))

    def time(self, effort: Effort) -> Times:
        timings = race({"stock": self.stock, "ours": self.ours}, effort)
        return Times(timings["stock"].seconds, timings["ours"].seconds, bool(self.call.trained))


def _parts(result: Any) -> tuple[torch.Tensor, ...]:
    return result if isinstance(result, tuple) else (result,)


def _widened(tensor: torch.Tensor, least: torch.dtype) -> torch.Tensor:
    return (
        tensor.to(torch.promote_types(tensor.dtype, least)).contiguous()
        if tensor.is_floating_point()
        else tensor
    )


def _agree(actual: Any, expected: Any) -> bool:
    """A check for gross faults only. The tests hold the bounds."""
    got = _parts(actual)
    wanted = [x.to(like.dtype) for x, like in zip(_parts(expected), got, strict=True)]
    epsilon = torch.finfo(got[0].dtype).eps if got[0].is_floating_point() else 0
    try:
        check(got, wanted, max(MODEL_TOLERANCE, 4 * epsilon))
    except Mismatch:
        return False
    return True


def _peak(contestant: Contestant) -> int:
    with contestant.context():
        ctypes.CDLL(None).malloc_trim(0)  # Else the call could reuse freed pages unseen.
        memory.reset_peak()
        before = memory.peak()
        contestant.step()
        return memory.peak() - before
