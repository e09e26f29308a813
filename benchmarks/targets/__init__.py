"""`dnnl-ops bench --targets`: the speed targets that a run over the built-in workloads does not show.

Alone of benchmarks/, this package is in the wheel, as `dnnl_ops.bench.targets`.
"""

from collections.abc import Callable

from dnnl_ops.bench.results import Findings

from . import device, growth, latency, passes, variants

GROUPS: dict[str, Callable[[], Findings]] = {
    "16-bit": variants.sixteen_bit,
    "window": growth.window,
    "same-size": variants.same_size,
    "tiny": latency.tiny,
    "first-call": latency.first_call,
    "threads": growth.threads,
    "scaling": growth.scaling,
    "aten": variants.aten_level,
    "passes": passes.effects,
    # Last, since a device cannot be unregistered.
    "dpcpp-ops": device.fallback,
    "dpcpp-networks": device.networks,
}
