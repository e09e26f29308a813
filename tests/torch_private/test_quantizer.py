import torch.ao.quantization.backend_config.utils  # noqa: F401 (the configs use it, but do not import it)
import torch.nn.functional as F
from torch.ao.quantization.backend_config import get_executorch_backend_config, get_native_backend_config

import dnnl_ops


def test_the_quantizers_patterns_hold_the_very_function_that_has_the_name():
    def known():
        configs = get_native_backend_config(), get_executorch_backend_config()
        return all(any(entry.pattern is F.conv2d for entry in config.configs) for config in configs)

    with dnnl_ops.patch():
        assert known()
    assert known()
