"""The first-use build. A shell script stands in for the compiler, except where its errors are the point."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from dnnl_ops.dpcpp import build, cache, compiler

FAKE_COMPILER = """#!/bin/sh
echo "$@" >> "$0.log"
while [ "$1" != -o ]; do shift; done
echo half > "$2"
while [ -e "$0.hold" ]; do sleep 0.05; done
echo whole >> "$2"
"""


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    (tmp_path / "cxx").write_text(FAKE_COMPILER)
    (tmp_path / "cxx").chmod(0o755)
    (tmp_path / "cxx.log").touch()
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("CXX", str(tmp_path / "cxx"))
    monkeypatch.setenv("DNNL_OPS_CACHE_DIR", str(tmp_path / "a cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))


@pytest.fixture
def builds(tmp_path):
    return lambda: len((tmp_path / "cxx.log").read_text().splitlines())


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_build_ahead_of_time_serves_without_a_compiler(monkeypatch, capsys, builds):
    assert build.status().startswith("not built yet") and builds() == 0
    build.build_command()
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert str(cache.runtime_library()) in capsys.readouterr().out
    assert build.status().startswith("built") and builds() == 1


def test_a_missing_compiler_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.delenv("CXX")
    monkeypatch.setenv("PATH", str(tmp_path / "tmp"))
    assert "apt install g++" in build.status()
    with pytest.raises(SystemExit, match=r"apt install g\+\+.*dnnl-ops build"):
        build.build_command()


def test_a_failed_build_shows_the_compilers_words_and_leaves_no_library(monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", "c++ --no-such-flag")
    with pytest.raises(RuntimeError, match=r"(?s)did not compile.*error.*no-such-flag"):
        cache.runtime_library()
    assert [path.suffix for path in (tmp_path / "a cache").iterdir()] == [".lock"]


def test_the_build_looks_where_torch_says(monkeypatch, tmp_path):
    """conda-forge keeps torch's headers outside its package, and patches these functions to say so."""
    monkeypatch.setattr("torch.utils.cpp_extension.include_paths", lambda: ["/prefix/include"])
    monkeypatch.setattr("torch.utils.cpp_extension.library_paths", lambda: ["/prefix/lib"])
    cache.runtime_library()
    assert {"-isystem/prefix/include", "-L/prefix/lib"} <= set((tmp_path / "cxx.log").read_text().split())


def test_two_starts_at_once_build_once(tmp_path, builds):
    (tmp_path / "cxx.hold").touch()
    with ThreadPoolExecutor() as pool:  # flock holds between threads as it does between processes
        starts = [pool.submit(cache.runtime_library) for _ in range(2)]
        wait_until(builds)
        time.sleep(0.2)
        finished_early = any(start.done() for start in starts)
        (tmp_path / "cxx.hold").unlink()
    assert not finished_early and starts[0].result() == starts[1].result() and builds() == 1


def test_a_build_killed_half_way_is_done_again(tmp_path, builds):
    (tmp_path / "cxx.hold").touch()
    with subprocess.Popen([sys.executable, "-m", "dnnl_ops", "build"], start_new_session=True) as process:
        try:
            wait_until(builds)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    (tmp_path / "cxx.hold").unlink()
    assert cache.runtime_library().read_bytes().startswith(b"half\nwhole\n")
    assert sorted(path.suffix for path in (tmp_path / "a cache").iterdir()) == [".lock", ".so"]


def test_a_damaged_library_is_built_again(builds):
    library = cache.runtime_library()
    library.write_bytes(library.read_bytes()[:-3])
    assert cache.runtime_library() == library and builds() == 2


@pytest.mark.parametrize("changed", ["torch.__version__", "torch.version.git_version"])
def test_another_torch_gets_its_own_build(monkeypatch, changed, builds):
    first = cache.runtime_library()
    monkeypatch.setattr(changed, "2.99.0")
    assert cache.runtime_library() != first and first.exists() and builds() == 2


def test_other_sources_get_their_own_build(monkeypatch, tmp_path):
    monkeypatch.setattr(compiler, "native_directory", lambda: tmp_path)
    (tmp_path / "fallback").mkdir()
    libraries = set()
    for text in ("one", "two"):
        (tmp_path / "fallback" / "a.h").write_text(text)
        libraries.add(cache.runtime_library())
    assert len(libraries) == 2


def test_an_unwritable_cache_gives_way_to_a_private_directory(monkeypatch, tmp_path, caplog, builds):
    monkeypatch.setenv("DNNL_OPS_CACHE_DIR", str(tmp_path / "cxx" / "below a file"))
    library = cache.runtime_library()
    assert library.parent.parent == tmp_path / "tmp" and "DNNL_OPS_CACHE_DIR" in caplog.text
    assert cache.runtime_library() == library and builds() == 1
    library.parent.chmod(0o777)
    with pytest.raises(RuntimeError, match="Other users can write"):
        cache.runtime_library()
