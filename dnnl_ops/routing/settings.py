"""The switch, the per-thread options, and the environment variables that start them off."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

ENGINES = ("auto", "onednn", "simd")
INSTRUCTION_SETS = ("baseline", "avx2", "avx512")


def one_of(name: str, value: object, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} is {value!r}, but must be one of: {', '.join(choices)}")
    return value


def _environment(name: str, choices: tuple[str, ...], default: str) -> str:
    return one_of(name, os.environ.get(name) or default, choices)


auto_dnnl = _environment("DNNL_OPS_AUTO_DNNL", ("0", "1"), "1") == "1"
isa_ceiling = _environment("DNNL_OPS_ISA", INSTRUCTION_SETS, INSTRUCTION_SETS[-1])


class _ThreadOptions(threading.local):
    engine = _environment("DNNL_OPS_ENGINE", ENGINES, "auto")
    strict = False


current = _ThreadOptions()


def enable_auto_dnnl() -> None:
    """Let pooling reach the engines, in every thread. This is the default."""
    global auto_dnnl
    auto_dnnl = True


def disable_auto_dnnl() -> None:
    """Send all pooling to stock torch, in every thread."""
    global auto_dnnl
    auto_dnnl = False


def get_auto_dnnl() -> bool:
    """Whether pooling may reach the engines."""
    return auto_dnnl


@contextmanager
def options(engine: str | None = None, strict: bool | None = None) -> Iterator[None]:
    """Set options for what this thread runs inside the block, backward passes included.

    `engine` is "auto", "onednn" or "simd". With `strict`, an engine's RuntimeError is raised instead of
    falling back to stock. An option that is left out keeps its value.
    """
    if strict not in (None, True, False):
        raise ValueError(f"strict is {strict!r}, but must be True or False")
    before = current.engine, current.strict
    if engine is not None:
        current.engine = one_of("engine", engine, ENGINES)
    if strict is not None:
        current.strict = strict
    try:
        yield
    finally:
        current.engine, current.strict = before
