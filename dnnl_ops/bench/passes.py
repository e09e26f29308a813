"""`python -m dnnl_ops.bench.passes`: what each graph pass saves, in an exported module and when compiled."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, cat, permute_copy, slice_copy

from dnnl_ops import passes, system
from dnnl_ops.bench import display, timing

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


def exported(case: Case, x: Tensor) -> dict[str, Function]:
    """The case's exported module, without and with the passes."""
    before, after = (torch.export.export(_Module(case.function), (x,)).module() for _ in range(2))
    if not passes.apply(after)[case.rewrite]:
        raise RuntimeError(f"{case}: the pass did not apply")
    return {"exported": before, "with the passes": after}


def _measure(case: Case, x: Tensor) -> list[str]:
    functions = exported(case, x)
    torch.compiler.reset()
    for backend in ("inductor", "dnnl"):
        functions[backend] = torch.compile(case.function, backend=backend, fullgraph=True)
    for function in functions.values():
        torch.testing.assert_close(function(x), case.function(x), check_stride=True)
    results = timing.race({name: timing.Contestant(partial(f, x)) for name, f in functions.items()})
    seconds = [result.seconds for result in results.values()]
    cells = [case.rewrite, case.form]
    for without, ours in (seconds[:2], seconds[2:]):
        cells += [display.duration(without), display.duration(ours), display.times(without / ours)]
    return cells


def main() -> None:
    display.show_system(system.describe())
    x = torch.randn(SHAPE, generator=torch.Generator().manual_seed(0))
    lines = [_measure(case, x) for case in display.progress(CASES)]
    headers = ["pass", "ops", "exported", "with the passes", "speed-up", "inductor", "dnnl", "speed-up"]
    display.table(f"Median time on a float32 tensor of shape {SHAPE}", headers, lines, {0, 1})


if __name__ == "__main__":
    main()
