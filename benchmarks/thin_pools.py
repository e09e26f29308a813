"""Where the dnnl backend should stop fusing a max pool along one axis: the speed-up from fusing, by window.

python benchmarks/thin_pools.py     # above 1, fusing wins. The first run compiles for a few minutes.
"""

from collections.abc import Callable
from statistics import geometric_mean, median
from timeit import timeit
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from dnnl_ops.compile import backend, thin_pools

LENGTHS = (3, 9, 21, 31, 45)
OUTPUTS = (
    ((1, 8, 64, 64), torch.contiguous_format),
    ((2, 3, 480, 640), torch.contiguous_format),
    ((4, 64, 56, 56), torch.channels_last),
)


def compiled(window: list[int], x: Tensor, longest: int) -> Callable[[], Any]:
    torch.compiler.reset()

    def function(x: Tensor) -> Tensor:
        return (torch.nn.functional.max_pool2d(x, window, 1) - 0.5).relu()

    def keep(module: Any, inputs: list[Any]) -> Any:
        graphs.append(backend.dnnl(module, inputs))
        return graphs[0]

    graphs: list[Any] = []
    with (
        mock.patch.object(thin_pools, "LONGEST_WINDOW", longest),
        mock.patch.object(backend, "_version", lambda: f"up to {longest}"),
    ):
        torch.compile(function, backend=keep, dynamic=False)(x)
    return lambda: graphs[0](x)


def ratio(shape: tuple[int, ...], layout: torch.memory_format, axis: int, length: int) -> float:
    window, sizes = [1, 1], list(shape)
    window[axis] = length
    sizes[axis] += length - 1
    x = torch.randn(sizes).contiguous(memory_format=layout)
    apart, fused = compiled(window, x, 0), compiled(window, x, length)
    return median(timeit(apart, number=5) / timeit(fused, number=5) for _ in range(11))


def main() -> None:
    print("window   mean   each output, along the height and the width")
    for length in LENGTHS:
        ratios = [ratio(*output, axis, length) for output in OUTPUTS for axis in (-2, -1)]
        print(
            f"{length:6} {geometric_mean(ratios):6.2f}  ", *(f"{value:5.2f}" for value in ratios), flush=True
        )


if __name__ == "__main__":
    main()
