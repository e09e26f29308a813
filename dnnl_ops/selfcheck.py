"""On a torch newer than any that was tested, each way in is tried once, and is stock's if that fails.

They rest on torch's private API, which any release may rename, or give another meaning.
"""

import logging
import threading
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import Context
from copy import deepcopy
from pkgutil import resolve_name
from typing import Any

import torch

from dnnl_ops.versions import NEWEST_TESTED, torch_is_untested

# What a public name does in place of its own work.
STOCK: dict[str, Callable[..., Any]] = {
    "optimize": lambda model, **options: deepcopy(model),
    "patch": lambda *args, **kwargs: nullcontext(),
    "unpatch": lambda: None,
}
_PROBES = dict.fromkeys(("functional", "patch", "unpatch"), "single_ops")
_PROBES |= {"optimize": "whole_networks", "device": "the_device"}
_lock = threading.RLock()
_verdicts: dict[str, bool] = {}


def passes(name: str) -> bool:
    """Whether the public name may do its own work."""
    if not torch_is_untested():
        return True
    probe = _PROBES[name]
    with _lock:
        if probe not in _verdicts:
            _verdicts[probe] = True  # The probe itself has to get past this.
            try:
                with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
                    Context().run(resolve_name(f"dnnl_ops.probes:{probe}"))
            except Exception as error:
                _verdicts[probe] = False
                give_up(f"dnnl_ops.{name}", error)
        return _verdicts[probe]


def give_up(feature: str, error: Exception) -> None:
    logging.getLogger("dnnl_ops").warning(
        "%s does not work on torch %s, so PyTorch runs as it would without it. Upgrade dnnl-ops, or use "
        "torch %d.%d (%s: %s)",
        *(feature, torch.__version__, *NEWEST_TESTED, type(error).__name__, str(error).partition("\n")[0]),
    )
