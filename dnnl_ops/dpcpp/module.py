"""torch.dpcpp: the functions that scripts and torch itself expect of a device, named as in torch.cuda.

There is one device, its work is done when a call returns, and its default generator is CPU's.
"""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from dnnl_ops.dpcpp import NAME

_Device = torch.device | str | int | None


def _check(device: _Device) -> None:
    if device is None or (isinstance(device, int) and device <= 0):
        return
    named = torch.device(NAME, device) if isinstance(device, int) else torch.device(device)
    if named.type != NAME or named.index:
        raise ValueError(f"Expected dpcpp:0, which is the only dpcpp device, but got {named}")


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def set_device(device: _Device) -> None:
    _check(device)


def device(device: _Device) -> AbstractContextManager[None]:
    _check(device)
    return nullcontext()


def synchronize(device: _Device = None) -> None:
    _check(device)


def Stream(device: _Device = None, priority: int = 0) -> torch.Stream:
    return current_stream(device)


def Event(enable_timing: bool = False) -> torch.Event:
    return torch.Event(NAME, enable_timing=enable_timing)


def current_stream(device: _Device = None) -> torch.Stream:
    _check(device)
    return torch.Stream(torch.device(NAME, 0))


def stream(stream: torch.Stream | None) -> AbstractContextManager[None]:
    return nullcontext()


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.bfloat16, torch.float16]


def is_bf16_supported() -> bool:
    return True


def manual_seed(seed: int) -> None:
    torch.default_generator.manual_seed(int(seed))


def seed() -> None:
    torch.default_generator.seed()


manual_seed_all = manual_seed
seed_all = seed


def initial_seed() -> int:
    return torch.initial_seed()


def get_rng_state(device: _Device = None) -> Tensor:
    _check(device)
    return torch.get_rng_state()


def set_rng_state(new_state: Tensor, device: _Device = None) -> None:
    _check(device)
    torch.set_rng_state(new_state.cpu())  # `map_location` may have moved it with the rest of a checkpoint


def get_rng_state_all() -> list[Tensor]:
    return [get_rng_state()]


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


def _usage(device: _Device) -> tuple[int, int, int, int]:
    _check(device)
    return torch.ops.dpcpp.memory_usage()


def memory_allocated(device: _Device = None) -> int:
    """The bytes that the device's tensors hold."""
    return _usage(device)[0]


def memory_reserved(device: _Device = None) -> int:
    """The bytes in tensors and in the cache."""
    return _usage(device)[1]


def max_memory_allocated(device: _Device = None) -> int:
    return _usage(device)[2]


def max_memory_reserved(device: _Device = None) -> int:
    return _usage(device)[3]


def reset_peak_memory_stats(device: _Device = None) -> None:
    _check(device)
    torch.ops.dpcpp.reset_peaks()


def empty_cache() -> None:
    """Give the cached blocks back to the system."""
    torch.ops.dpcpp.empty_cache()
