import pytest


@pytest.fixture(autouse=True)
def _needs_the_device(dpcpp):
    """Also builds the runtime before any test starts a process that needs it."""
