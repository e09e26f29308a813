"""The switch, and the options of the current context."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from dnnl_ops import environment

auto_dnnl = environment.AUTO_DNNL


@dataclass(frozen=True)
class Options:
    blocks: tuple[dict[str, Any], ...] = ()  # what each open `options()` sets, the outermost first
    engine: str = environment.ENGINE
    strict: bool = False


_options = ContextVar("dnnl_ops.options", default=Options())  # noqa: B039 (it is frozen)
current = _options.get


def enable_auto_dnnl() -> None:
    """Let calls reach the engines, in every thread. This is the default."""
    global auto_dnnl
    auto_dnnl = True


def disable_auto_dnnl() -> None:
    """Send every call to PyTorch's own kernels, in every thread."""
    global auto_dnnl
    auto_dnnl = False


def get_auto_dnnl() -> bool:
    """Whether calls may reach the engines."""
    return auto_dnnl


def _open(*blocks: dict[str, Any]) -> None:
    _options.set(Options(blocks, **{name: value for block in blocks for name, value in block.items()}))


@contextmanager
def options(engine: str | None = None, strict: bool | None = None) -> Iterator[None]:
    """Set options for what this thread or asyncio task runs inside the block, backward passes included.

    `engine` is "auto", "onednn" or "simd". With `strict`, an engine's RuntimeError is raised instead of
    falling back to PyTorch. An option that is left out keeps its value.
    """
    if strict not in (None, True, False):
        raise ValueError(f"strict is {strict!r}, but must be True or False")
    if engine is not None:
        environment.one_of("engine", engine, environment.ENGINES)
    own = {name: value for name, value in (("engine", engine), ("strict", strict)) if value is not None}
    try:
        _open(*current().blocks, own)
        yield
    finally:
        # Not a reset to the old value: a generator's block may end after, or inside, one that began later.
        _open(*(block for block in current().blocks if block is not own))
