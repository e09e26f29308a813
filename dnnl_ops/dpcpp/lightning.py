"""The dpcpp device for Lightning: `Trainer(accelerator=DpcppAccelerator())`."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

from dnnl_ops.dpcpp import NAME, device

# Lightning comes under two names, and each Trainer takes only a subclass of its own package's accelerator.
_PACKAGES = [name for name in ("lightning.pytorch", "pytorch_lightning") if find_spec(name.split(".")[0])]
if not _PACKAGES:
    raise ModuleNotFoundError("DpcppAccelerator needs Lightning: pip install lightning", name="lightning")


class DpcppAccelerator(*(import_module(name).accelerators.CPUAccelerator for name in _PACKAGES)):  # type: ignore[misc]
    """Trains on dpcpp, in any precision. As on the CPU, `devices` is the number of processes."""

    @staticmethod
    def name() -> str:
        return NAME

    def setup_device(self, root_device: torch.device) -> None:
        device()

    def setup(self, trainer: Any) -> None:
        """Lightning gives an accelerator that it does not know the CPU as its device, and CUDA's autocast."""
        strategy, precision = trainer.strategy, trainer.precision_plugin
        # Not sooner: the process group, which is made by now, would refuse the device as its `device_id`.
        if hasattr(strategy, "parallel_devices"):
            strategy.parallel_devices = [device()] * len(strategy.parallel_devices)
        else:
            strategy._root_device = device()  # It has no setter.
        if strategy.root_device.type != NAME:
            raise RuntimeError(
                f"DpcppAccelerator cannot move a {type(strategy).__name__} to the dpcpp device"
            )
        if hasattr(strategy, "determine_ddp_device_ids"):
            strategy.determine_ddp_device_ids = _no_device_ids  # With any, it would ask for a CUDA stream.
        if getattr(precision, "device", None) in ("cuda", "cpu"):
            precision.device = NAME
            if precision.scaler is not None:
                precision.scaler = torch.amp.GradScaler(NAME)


def _no_device_ids() -> None:
    return None
