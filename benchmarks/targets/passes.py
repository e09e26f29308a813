"""What each graph pass saves, in an exported module and when compiled. Its target is to cost nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, cat, permute_copy, slice_copy

from dnnl_ops import passes
from dnnl_ops.bench import display
from dnnl_ops.bench.case import FORWARD, LAYOUTS
from dnnl_ops.bench.compiled import compile_alone, require_recent_torch
from dnnl_ops.bench.contest import Entrant, hold
from dnnl_ops.bench.results import Findings, Goal, Role, Row
from dnnl_ops.bench.timing import THOROUGH, Contestant

Function = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Case:
    rewrite: str
    form: str
    function: Function

    def __str__(self) -> str:
        return f"{self.rewrite}, {self.form}"


def _ends(x: Tensor, cut: Any) -> Tensor:
    return cat([cut(x, 1, 0, 2), cut(x, 1, -2)], 1)


NCHW, NHWC, SHAPE = (0, 3, 1, 2), (0, 2, 3, 1), (8, 56, 56, 64)
CASES = [
    Case("permute_mean", "view", lambda x: x.permute(NCHW).relu().mean((2, 3))),
    Case("permute_mean", "copy", lambda x: permute_copy(x, NCHW).relu().mean((2, 3))),
    Case("mean_view", "view", lambda x: x.mean(1, keepdim=True).squeeze(1)),
    Case("mean_view", "copy", lambda x: torch.squeeze_copy(x.mean(1, keepdim=True), 1)),
    Case("slice_cascade", "view", lambda x: x[:, 1:][:, :-1][:, ::2].contiguous()),
    Case("slice_cascade", "copy", lambda x: slice_copy(slice_copy(slice_copy(x, 1, 1), 1, 0, -1), 1, step=2)),
    Case("permute_slice", "view", lambda x: x.permute(NCHW)[:, :16].contiguous()),
    Case("permute_slice", "copy", lambda x: slice_copy(permute_copy(x, NCHW), 1, 0, 16)),
    Case(
        "permute_chain",
        "view",
        lambda x: _ends(x.permute(NCHW).contiguous(), torch.ops.aten.slice).permute(NHWC).contiguous(),
    ),
    Case("permute_chain", "copy", lambda x: permute_copy(_ends(permute_copy(x, NCHW), slice_copy), NHWC)),
]


class _Module(torch.nn.Module):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


def exported(case: Case, x: Tensor, *, rewritten: bool) -> Function:
    require_recent_torch("passes.apply")
    module = torch.export.export(_Module(case.function), (x,)).module()
    if rewritten and not passes.apply(module)[case.rewrite]:
        raise RuntimeError("the pass did not apply")
    return module


def _compiled(case: Case, x: Tensor, *, backend: str) -> Function:
    require_recent_torch('the "dnnl" backend')
    return compile_alone(case.function, backend)


_CONTESTANTS: dict[str, tuple[Role, Callable[[Case, Tensor], Function]]] = {
    "exported": ("stock", partial(exported, rewritten=False)),
    "rewritten": ("ours", partial(exported, rewritten=True)),
    "inductor": ("peer", partial(_compiled, backend="inductor")),
    "dnnl": ("ours", partial(_compiled, backend="dnnl")),
}


def _measure(case: Case, x: Tensor) -> Row:
    def prepare(make: Callable[[Case, Tensor], Function]) -> Contestant:
        return Contestant(partial(make(case, x), x))

    check = partial(torch.testing.assert_close, expected=case.function(x), check_stride=True)
    entrants = {
        name: Entrant(role, partial(prepare, make), check) for name, (role, make) in _CONTESTANTS.items()
    }
    return Row(str(case), LAYOUTS[0], FORWARD, hold(entrants, THOROUGH), {"shape": list(x.shape)})


def _goal(row: Row, ours: str, over: str) -> Goal:
    note = " to ".join(display.duration(seconds) for seconds in map(row.seconds, (over, ours)) if seconds)
    return Goal(f"{row.name}: {ours} over {over}", row.speedup(ours, over), "at least", 1 / 1.05, note=note)


def effects() -> Findings:
    x = torch.randn(SHAPE, generator=torch.Generator().manual_seed(0))
    rows = [_measure(case, x) for case in CASES]
    return rows, [
        _goal(row, *pair) for pair in (("rewritten", "exported"), ("dnnl", "inductor")) for row in rows
    ]
