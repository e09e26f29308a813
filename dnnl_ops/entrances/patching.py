"""patch() and unpatch(). Each patch() is a claim, and torch is made to match the claims that stand."""

import threading
from collections.abc import Iterable

from dnnl_ops.entrances import aten, standin
from dnnl_ops.entrances.override import lock
from dnnl_ops.environment import FAMILIES, one_of
from dnnl_ops.versions import require_torch

_claims: list["_Claim"] = []


class _Claim:
    def __init__(self, level: str, families: frozenset[str]) -> None:
        self.level, self.families, self.thread = level, families, threading.get_ident()
        self.entered = self.ended = False
        self._before = _claims.copy()

    def repeats(self, other: "_Claim") -> bool:
        alike = (self.level, self.families, self.thread) == (other.level, other.families, other.thread)
        return alike and not other.entered

    def __enter__(self) -> None:
        self.entered = True

    def __exit__(self, *_: object) -> None:
        """Back to what stood before, but blocks that are still open, and other threads, keep their claims."""
        with lock:
            self.ended = True
            later = [claim for claim in _claims if claim not in self._before]
            kept = [claim for claim in later if claim.entered or claim.thread != self.thread]
            _settle([claim for claim in self._before + kept if not claim.ended])


def _settle(claims: list[_Claim]) -> None:
    try:
        _match(claims)
    except BaseException:  # Ctrl-C must not leave half a patch.
        _match(claims)
        raise


def _match(claims: list[_Claim]) -> None:
    _claims[:] = claims
    above, below = (
        {family for claim in claims if claim.level == level for family in claim.families}
        for level in ("functional", "aten")
    )
    # All convolutions share one aten op, and those that stay with stock must not pay for a Python kernel.
    standin.cover(above | (below & {"filters", "convolution"}))
    aten.cover("CPU", below)


def patch(level: str = "functional", only: Iterable[str] | None = None) -> _Claim:
    """Send PyTorch's convolutions, pooling, padding and resampling here, until unpatch() or a `with` ends.

    "functional" replaces the functions in torch.nn.functional. "aten" replaces the CPU kernels, which also
    covers early imports and scripted, traced and exported models. `only` names the families to patch, of
    "pooling", "padding", "filters", "convolution" and "resampling". Patching again adds to what is patched.
    """
    one_of("level", level, ("functional", "aten"))
    names = FAMILIES if only is None else [only] if isinstance(only, str) else only
    families = frozenset(one_of("a family in `only`", name, FAMILIES) for name in names)
    if level == "aten":
        require_torch('patch(level="aten")')
    with lock:
        before, claim = _claims.copy(), _Claim(level, families)
        try:
            _match([*(other for other in before if not claim.repeats(other)), claim])
        except BaseException:
            _settle(before)
            raise
        return claim


def unpatch() -> None:
    """Undo the patch, at both levels."""
    with lock:
        _settle([])
