"""What the installed wheel holds, and what it needs from the machine."""

import platform
import re
import shutil
import subprocess
from importlib.metadata import distribution
from pathlib import Path

import pytest

import dnnl_ops
from dnnl_ops.installation import native_directory
from dnnl_ops.native import libdnnl

ROOT = Path(__file__).parents[1]
BASELINE = native_directory() / "libkernels_baseline.so"


def objdump(*args):
    return subprocess.run(["objdump", *args], check=True, capture_output=True, text=True).stdout


def test_it_serves_every_python_and_torch_on_any_recent_linux():
    """It needs only libraries that manylinux allows, so not even an OpenMP runtime."""
    assert re.search(r"^Tag: py3-none-", distribution("dnnl-ops").read_text("WHEEL"), re.MULTILINE)
    libraries = list(native_directory().rglob("*.so"))
    system = {"libc", "libm", "libdl", "libpthread", "libgcc_s", "libstdc++"}
    assert BASELINE in libraries
    for library in libraries:
        needed = set(re.findall(r"NEEDED\s+(lib\S+?)\.so", objdump("-p", library)))
        assert needed <= system | {path.stem for path in libraries}, library.name


def test_it_installs_nothing_outside_its_own_folders():
    package = distribution("dnnl-ops")
    outside = [path.name for path in package.files if not path.parts[0].startswith("dnnl_ops")]
    assert outside == ["dnnl-ops"]
    assert not [name for name in package.requires if "onednn" in name]


def test_onednn_is_a_private_copy_with_its_licence(onednn_library, monkeypatch):
    folder = native_directory() / "onednn"
    monkeypatch.delenv("DNNL_OPS_LIBRARY", raising=False)
    assert Path(libdnnl._path()).parent == folder
    assert re.search(r"SONAME\s+libdnnl_ops_onednn.so", objdump("-p", libdnnl._path()))
    assert "Apache License" in (folder / "LICENSE").read_text(encoding="utf-8")
    assert (folder / "THIRD-PARTY-PROGRAMS").is_file() and (folder / "NOTICE").is_file()


def test_it_has_one_version():
    assert distribution("dnnl-ops").version == dnnl_ops.__version__


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
@pytest.mark.parametrize("system", ["Darwin", "Windows"])
def test_another_system_is_refused_before_a_compiler_is_needed(system, tmp_path):
    command = [
        "cmake",
        "-S",
        ROOT,
        "-B",
        tmp_path,
        f"-DCMAKE_SYSTEM_NAME={system}",
        "-DCMAKE_CXX_COMPILER=none",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode and done.stderr.count("CMake Error") == 1
    assert f"only on Linux, and this build is for {system}" in " ".join(done.stderr.split())


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
@pytest.mark.parametrize(
    "name, version, refused", [("Clang", 19, True), ("GNU", 10, True), ("GNU", 11, False)]
)
def test_another_compiler_is_refused(name, version, refused, tmp_path):
    script = tmp_path / "check.cmake"
    script.write_text(f'include("{ROOT}/cmake/supported.cmake")\nrequire_gcc()\n')
    settings = [f"-DCMAKE_CXX_COMPILER_ID={name}", f"-DCMAKE_CXX_COMPILER_VERSION={version}"]
    done = subprocess.run(["cmake", *settings, "-P", script], capture_output=True, text=True)
    assert bool(done.returncode) == ("CXX=g++" in done.stderr) == refused


def test_it_carries_the_sources_of_the_device():
    for path in ("device/runtime/allocator.cpp", "fallback/fallback.cpp", "fallback/relabel.h"):
        assert (native_directory() / path).is_file()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="about x86's instruction sets")
def test_the_first_library_to_load_needs_only_sse2():
    listing = objdump("-d", "--no-show-raw-insn", "--no-addresses", BASELINE)
    used = set(re.findall(r"^\t([a-z]\w*)", listing, re.MULTILINE))
    assert "maxps" in used
    later = (
        r"v\w+|k(mov|and|or)\w+|p?blend\w+|pshufb|palignr|pmov[sz]x\w+|pm(ax|in)(s[bd]|u[wd])|pmulld|ptest"
    )
    later += r"|round[ps][sd]|hadd\w+|mov(ddup|s[hl]dup|be)|popcnt|lzcnt|andn|(sh[lr]|sar|mul)x"
    assert not [name for name in used if re.fullmatch(later, name)]


@pytest.mark.parametrize("scope", ["global", "local"])
def test_the_engines_share_the_openmp_runtime_of_torch(python, scope):
    printed = python(
        """
        import ctypes, re, sys
        from unittest import mock

        load = ctypes.CDLL
        with mock.patch("ctypes.CDLL", load if sys.argv[1] == "global" else lambda name, **mode: load(name)):
            import torch
        assert sys.argv[1] == "global" or not hasattr(load(None), "GOMP_parallel")
        import dnnl_ops

        def runtimes():
            return set(re.findall(r"\\S*/lib[gi]?omp\\S*", open("/proc/self/maps").read()))

        before = runtimes()
        for engine in ("simd", "onednn"):
            with dnnl_ops.options(engine=engine), dnnl_ops.record() as report:
                dnnl_ops.functional.avg_pool2d(torch.ones(4, 16, 64, 64), 2)
            print(report.rows[0].engine)
        print(len(before), runtimes() == before)
        """,
        scope,
    )
    assert printed.split() == ["simd", "onednn" if platform.machine() == "x86_64" else "stock", "1", "True"]
