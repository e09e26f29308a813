"""What `dnnl-ops info` prints, and the benchmark keeps with its results."""

import platform
import re
from collections.abc import Callable
from pathlib import Path

import torch

import dnnl_ops
from dnnl_ops.native import Declined, libdnnl
from dnnl_ops.native import library as simd
from dnnl_ops.problem.ops import OPS
from dnnl_ops.routing import settings
from dnnl_ops.routing.cache import route_for


def cpu_name() -> str:
    """The model name, with the family and model numbers: a virtual machine often gives only the brand."""
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    name = fields.get("model name", platform.machine())
    return (
        f"{name} (family {fields['cpu family']}, model {fields['model']})" if "cpu family" in fields else name
    )


def _engine(name: str, detail: Callable[[], str]) -> str:
    """Try the engine on a small pool, whatever the switch says, and tell how it went."""
    input = torch.arange(64.0, dtype=torch.float32, device="cpu").view(1, 1, 8, 8)
    route = route_for(OPS["avg_pool2d"], input, (), (2,), False, False)
    kernels, reason = route.choices[name]
    if not kernels:
        return f"unavailable: {reason}"
    try:
        route.launch(kernels[0][1], input, (), None)
    except (Declined, RuntimeError) as error:
        return f"unavailable: {error}"
    return f"works ({detail()})"


def _instruction_set() -> str:
    try:
        simd.library()
    except Declined:
        return "unknown"
    used, best = simd.instruction_set(), simd.instruction_sets()[-1]
    return used if used == best else f"{used} (the CPU has {best})"


def describe() -> dict[str, str]:
    return {
        "dnnl-ops": dnnl_ops.__version__,
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "cpu": cpu_name(),
        "instruction set": _instruction_set(),
        "threads": str(torch.get_num_threads()),
        "auto_dnnl": "on" if settings.get_auto_dnnl() else "off",
        "onednn": _engine("onednn", lambda: f"oneDNN {libdnnl.version()}"),
        "simd": _engine("simd", simd.instruction_set),
    }
