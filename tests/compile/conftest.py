import pytest
import torch


@pytest.fixture
def fresh_compiler(recent_torch):
    """No compiled function of an earlier test, and no pool of compile workers."""
    from torch._inductor import config

    torch.compiler.reset()
    with config.patch({"compile_threads": 1}):
        yield
    torch.compiler.reset()
