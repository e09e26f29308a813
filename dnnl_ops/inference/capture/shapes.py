"""Chooses the sizes that a trace treats as variables, so that one capture serves the calls that follow."""

from enum import IntEnum

from torch import Tensor

from dnnl_ops.torch_private.guards import Access, Path
from dnnl_ops.torch_private.symbols import Generality


class Guess(IntEnum):
    """A trace that fails is tried again with the next."""

    LARGER_BATCH = 0  # A batch of 1 is traced as one of 2. torch takes shortcuts for 1 that fit no other.
    VARIABLE_SIZES = 1
    NOTHING = 2  # Only the sizes that have changed before are variables.


class Shapes:
    """It remembers one module's inputs from trace to trace."""

    def __init__(self) -> None:
        self._seen: dict[tuple[Path | None, int], list[int | None]] = {}

    def choose(self, path: Path | None, tensor: Tensor, guess: Guess, batch: int) -> Generality:
        shape = tuple(tensor.shape)
        seen = self._seen.setdefault((path, tensor.ndim), list(shape))
        seen[:] = [size if size == before else None for size, before in zip(shape, seen, strict=True)]
        varies = [before is None and size > 1 for size, before in zip(shape, seen, strict=True)]
        if guess is Guess.NOTHING or path is None or path[0][1] == "module" or not shape or 0 in shape:
            return Generality(shape, varies)
        # The batch varies, and so does a sequence's length. Images often keep their sides, and gain by that.
        for dim, size in enumerate(shape):
            varies[dim] |= (dim == 0 and size == batch) or (size > 1 and (dim == 0 or tensor.ndim < 4))
        if guess is Guess.LARGER_BATCH and shape[0] == 1:
            shape = (2, *shape[1:])
        # A tensor of this rank inside an object is a cache of keys or values, which a plan may let grow.
        is_cache = tensor.ndim == 4 and any(access is Access.ATTRIBUTE for access, _ in path)
        if is_cache:
            varies[2] = True
        is_tokens = not tensor.is_floating_point()  # They are often slices.
        return Generality(shape, varies, any_strides=is_cache or is_tokens, shares_variables=is_cache)
