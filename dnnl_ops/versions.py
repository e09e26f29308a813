"""The oldest torch for the features that need more than the eager entrance does."""

import torch

FULL_SUPPORT = (2, 13)


def torch_is_old() -> bool:
    # Compared by its numbers alone, so that a build such as 2.13.0a0 counts as 2.13.
    return tuple(map(int, torch.__version__.split(".")[:2])) < FULL_SUPPORT


def require_torch(feature: str) -> None:
    """Raise a one-line RuntimeError if this torch is too old for `feature`."""
    if torch_is_old():
        needed = ".".join(map(str, FULL_SUPPORT))
        raise RuntimeError(f"{feature} needs torch {needed} or newer, and this is torch {torch.__version__}")
