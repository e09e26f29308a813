import pytest
import torch
from hypothesis import HealthCheck, settings

import dnnl_ops
from dnnl_ops.versions import FULL_SUPPORT

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def strict_and_tidy():
    """No fallback hides a broken engine, and no test leaves the patch or the switch to the next."""
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    with dnnl_ops.options(strict=True):
        yield
    dnnl_ops.unpatch()
    dnnl_ops.enable_auto_dnnl()
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def recent_torch():
    if torch.__version__ < FULL_SUPPORT:
        pytest.skip("needs a newer torch")


@pytest.fixture(scope="session")
def dpcpp(recent_torch):
    return dnnl_ops.device()


@pytest.fixture(params=["cpu", "dpcpp"])
def device(request):
    return request.getfixturevalue("dpcpp") if request.param == "dpcpp" else torch.device("cpu")
