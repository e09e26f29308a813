"""keep_memory() cannot be undone, so each test of its effect has a process of its own."""

import ctypes
import json
import os
import platform
import subprocess
import sys
from types import SimpleNamespace

import pytest

import dnnl_ops

# For the main thread and another: the page faults of the last of many tensors, each 10,240 pages long.
PROGRAM = """
import json, resource, sys
from concurrent.futures import ThreadPoolExecutor
import torch

def faults():
    for _ in range(20):
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        assert torch.ones(10 * 2**20)[-1] == 1
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

def measure():
    print(json.dumps([faults(), ThreadPoolExecutor().submit(faults).result()]))

measure()
if sys.argv[1:]:
    import dnnl_ops
    dnnl_ops.keep_memory()
    dnnl_ops.keep_memory()
    measure()
"""
needs_glibc = pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc" or platform.machine() != "x86_64",
    reason="torch must take its memory from glibc's malloc",
)


def faults(tmp_path, *options, arguments=()):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "dnnl_ops", "run", *options, tmp_path / "program.py", *arguments]
    printed = subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, text=True)
    return [json.loads(line) for line in printed.splitlines()]


@needs_glibc
def test_large_tensors_pay_page_faults_until_it_is_called(tmp_path):
    before, after = faults(tmp_path, arguments=["call it"])
    assert min(before) >= 20  # Even with huge pages.
    assert max(after) < 10


@needs_glibc
def test_the_launcher_calls_it_on_request(tmp_path):
    (counts,) = faults(tmp_path, "--keep-memory")
    assert max(counts) < 10


@pytest.mark.parametrize("libc", [SimpleNamespace(), SimpleNamespace(mallopt=lambda *_: 0)])
def test_it_says_so_where_it_has_no_effect(monkeypatch, libc):
    monkeypatch.setattr(ctypes, "CDLL", lambda _: libc)
    with pytest.warns(RuntimeWarning, match="no effect: it needs glibc"):
        dnnl_ops.keep_memory()
