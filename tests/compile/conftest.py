import pytest
import torch


@pytest.fixture
def fresh_compiler(recent_torch):
    """No compiled function of an earlier test, and no pool of compile workers.

    Inductor writes scalar loops, since probing for vector instructions and reading their headers would be
    most of these tests' time.
    """
    from torch._inductor import config

    torch.compiler.reset()
    with config.patch({"compile_threads": 1, "cpp.vec_isa_ok": False}):
        yield
    torch.compiler.reset()
