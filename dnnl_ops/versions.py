"""The releases of torch that the features work with."""

import torch

FULL_SUPPORT = (2, 13)  # the oldest for the features that need more than the eager entrance does
NEWEST_TESTED = (2, 14)


def _release() -> tuple[int, ...]:
    """By its numbers alone, so that a build such as 2.13.0a0 counts as 2.13."""
    return tuple(map(int, torch.__version__.split(".")[:2]))


def torch_is_old() -> bool:
    return _release() < FULL_SUPPORT


def torch_is_untested() -> bool:
    return _release() > NEWEST_TESTED


def require_torch(feature: str) -> None:
    """Raise a one-line RuntimeError if this torch is too old for `feature`."""
    if torch_is_old():
        needed = ".".join(map(str, FULL_SUPPORT))
        raise RuntimeError(f"{feature} needs torch {needed} or newer, and this is torch {torch.__version__}")
