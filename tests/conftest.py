import logging
import os
import platform
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

import dnnl_ops
from dnnl_ops.native import library as simd
from dnnl_ops.routing import cache
from dnnl_ops.versions import torch_is_old

pytest.register_assert_rewrite("support")
settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")
# Inductor writes scalar loops: probing for vector instructions and reading their headers would be most of its
# tests' time. It caches parts of that choice, so the whole process must make the same one.
os.environ["TORCHINDUCTOR_VEC_ISA_OK"] = "0"


def pytest_addoption(parser):
    parser.addoption(
        "--kernels", type=Path, metavar="DIR", help="load the native libraries from this directory"
    )


def pytest_configure(config):
    # Else pytest gives this logger a handler, and torch then describes all that it traces.
    logging.getLogger("torch.__trace").propagate = True
    if directory := config.getoption("kernels"):
        simd.instruction_sets()  # The installed baseline library answers, as the directory may lack one.
        simd._load.cache_clear()
        simd._best.cache_clear()
        simd.native_directory = directory.resolve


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
    if torch_is_old():
        pytest.skip("needs a newer torch")


@pytest.fixture(scope="session")
def dpcpp(recent_torch):
    return dnnl_ops.device()


@pytest.fixture(params=["cpu", "dpcpp"])
def device(request):
    return request.getfixturevalue("dpcpp") if request.param == "dpcpp" else torch.device("cpu")


@pytest.fixture(params=["functional", "aten"])
def level(request):
    if request.param == "aten":
        request.getfixturevalue("recent_torch")
    return request.param


@pytest.fixture
def fresh_routes():
    """For a test that changes what a route would hold: no route comes in, and none goes out."""
    cache.clear()
    yield
    cache.clear()


@pytest.fixture
def python(tmp_path):
    """Runs a program in a fresh process, which must end cleanly, and returns what it printed."""

    def run(source, *args, **environment):
        script = tmp_path / "program.py"
        script.write_text(textwrap.dedent(source))
        done = subprocess.run(
            [sys.executable, script, *args],
            env=os.environ | {"OMP_NUM_THREADS": "1"} | environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=600,
        )
        # A CUDA build of torch says this when Inductor starts on a machine without a GPU.
        errors = [line for line in done.stderr.splitlines() if "No CUDA runtime is found" not in line]
        assert (done.returncode, errors) == (0, []), done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def onednn_library():
    if platform.machine() != "x86_64":
        pytest.skip("oneDNN comes as a wheel for x86-64 only")


@pytest.fixture(params=["simd", "onednn"])
def engine(request):
    """Each engine in turn, named in the options."""
    if request.param == "onednn":
        request.getfixturevalue("onednn_library")
    with dnnl_ops.options(engine=request.param):
        yield request.param
