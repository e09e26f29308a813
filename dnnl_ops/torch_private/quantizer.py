"""fx quantization matches nodes by identity, with convolutions that it noted down when it was imported."""

import sys
from collections.abc import Callable
from typing import Any

_HOMES = [
    f"torch.ao.quantization.backend_config.{name}" for name in ("_common_operator_config_utils", "executorch")
]


def rebind_in_quantizer(name: str, function: Callable[..., Any]) -> None:
    """Tell the quantizer, if it is loaded, what torch.nn.functional now has under this name."""
    record = f"_{name.replace('_transpose', '').capitalize()}Metadata"
    field = "func_transpose" if "_transpose" in name else "func"
    for module in map(sys.modules.get, _HOMES):
        if (noted := getattr(module, record, None)) is not None:
            setattr(module, record, noted._replace(**{field: function}))
