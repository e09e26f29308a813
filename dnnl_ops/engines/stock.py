"""The functions of torch.nn.functional that we replace, as they are without us."""

from collections.abc import Callable
from typing import Any

import torch

from dnnl_ops.problem.ops import SIGNATURES

# Taken when this module loads, which is before any patch of ours.
FUNCTIONS: dict[str, Callable[..., Any]] = {name: getattr(torch.nn.functional, name) for name in SIGNATURES}
