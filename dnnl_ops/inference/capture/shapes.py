"""Chooses the sizes that a trace treats as variables, so that one capture serves the calls that follow."""

from torch import Tensor

from dnnl_ops.torch_private.guards import Access, Path


class Shapes:
    """It remembers one module's inputs from trace to trace."""

    def __init__(self) -> None:
        self._seen: dict[tuple[Path | None, int], list[int | None]] = {}

    def choose(self, path: Path | None, tensor: Tensor, guesses: bool) -> tuple[list[bool], bool]:
        """Which sizes vary, and whether the tensor may have any strides.

        Without `guesses`, only those that did.
        """
        seen = self._seen.setdefault((path, tensor.ndim), list(tensor.shape))
        seen[:] = [size if size == before else None for size, before in zip(tensor.shape, seen, strict=True)]
        varies = [before is None and size > 1 for size, before in zip(tensor.shape, seen, strict=True)]
        if not guesses or path is None or path[0][1] == "module" or not tensor.numel():
            return varies, False
        # The batch varies, and so does a sequence's length. Images often keep their sides, and gain by fixed
        # ones.
        for dim, size in enumerate(tensor.shape):
            varies[dim] |= dim == 0 or (tensor.ndim < 4 and size > 1)
        # A tensor of this rank inside an object is a cache of keys or values, which the plan may let grow.
        is_cache = (
            tensor.ndim == 4
            and any(access is Access.ATTRIBUTE for access, _ in path)
            and tensor.stride(3) == 1
        )
        if is_cache:
            varies[2] = True
        return varies, is_cache
