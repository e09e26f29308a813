"""The environment variables that set our defaults. They are read once, and need no torch."""

import os
from pathlib import Path

FAMILIES = ("pooling", "padding", "filters", "convolution", "resampling")
ENGINES = ("auto", "onednn", "simd")
INSTRUCTION_SETS = ("baseline", "avx2", "avx512")


def one_of(name: str, value: object, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} is {value!r}, but must be one of: {', '.join(choices)}")
    return value


def _variable(name: str, choices: tuple[str, ...], default: str) -> str:
    return one_of(name, os.environ.get(name) or default, choices)


def cache_directory() -> Path:
    default = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "dnnl-ops")
    return Path(os.path.expanduser(os.environ.get("DNNL_OPS_CACHE_DIR") or default)).absolute()


def _isa_ceiling() -> str:
    """The lower of our own ceiling and the one that PyTorch has for its kernels."""
    ours = _variable("DNNL_OPS_ISA", INSTRUCTION_SETS, "avx512")
    torchs = {"default": "baseline", "avx2": "avx2"}.get(os.environ.get("ATEN_CPU_CAPABILITY", ""), ours)
    return min(ours, torchs, key=INSTRUCTION_SETS.index)


AUTO_DNNL = _variable("DNNL_OPS_AUTO_DNNL", ("0", "1"), "1") == "1"
ENGINE = _variable("DNNL_OPS_ENGINE", ENGINES, "auto")
ISA_CEILING = _isa_ceiling()
