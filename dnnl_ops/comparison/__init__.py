"""compare(): check and time each way to speed up a user's model, and say which one to use."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from dnnl_ops.comparison.contest import hold
from dnnl_ops.comparison.isolation import Original
from dnnl_ops.comparison.result import Comparison
from dnnl_ops.entrances.patching import patch, unpatch


@dataclass(frozen=True)
class Compare:
    """`compare(model, *args, **kwargs)` checks and times `model(*args, **kwargs)` in several ways.

    The ways are PyTorch as it is, channels_last, `patch()` and `optimize()`. It prints a table that ends with
    the code to use, and returns it as a `Comparison`. `model` is a module, a pipeline, a method of one, or a
    function. It, its arguments, the random state and the patch are left as they were.

    Every argument goes to the model. Options come before: `compare.with_options(train=True)(model, x)`.
    """

    compile: bool = False
    train: bool = False
    quiet: bool = False
    lossy: bool = False

    def with_options(
        self, *, compile: bool = False, train: bool = False, quiet: bool = False, lossy: bool = False
    ) -> "Compare":
        """`compile` adds the "dnnl" backend, `train` times forward and backward, `quiet` prints nothing.

        `lossy` adds `optimize` in bfloat16 and in int8.
        """
        return Compare(compile, train, quiet, lossy)

    def __call__(self, model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Comparison:
        if not callable(model) or (isinstance(model, type) and issubclass(model, torch.nn.Module)):
            given = f"the class {model.__name__}" if isinstance(model, type) else type(model).__name__
            raise TypeError(f"compare needs a module or a function first, not {given}")
        with _unpatched(), torch.inference_mode(False), Original(model, args, kwargs) as original:
            result = hold(
                original, compiles=self.compile, lossy=self.lossy, trains=self.train, quiet=self.quiet
            )
        if not self.quiet:
            print(result)
        return result


@contextmanager
def _unpatched() -> Iterator[None]:
    with patch(only=()):  # Its end brings back whatever was patched before it.
        unpatch()
        yield


compare = Compare()
