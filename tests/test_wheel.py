"""What the installed wheel holds, and what it needs from the machine."""

import platform
import re
import subprocess
from importlib.metadata import distribution

import pytest

from dnnl_ops.installation import native_directory

BASELINE = native_directory() / "libkernels_baseline.so"


def objdump(*args):
    return subprocess.run(["objdump", *args], check=True, capture_output=True, text=True).stdout


def test_it_serves_every_python_and_torch():
    assert re.search(r"^Tag: py3-none-", distribution("dnnl-ops").read_text("WHEEL"), re.MULTILINE)
    for library in native_directory().glob("*.so"):
        needed = re.findall(r"NEEDED\s+(\S+?)\.so", objdump("-p", library))
        assert "libgomp" in needed
        assert not [name for name in needed if re.search("torch|c10|python|dnnl", name)]


def test_its_only_libraries_are_the_kernels():
    libraries = {path.name for path in native_directory().parent.rglob("*.so*")}
    wider = {"libkernels_avx2.so", "libkernels_avx512.so"} if platform.machine() == "x86_64" else set()
    assert libraries == {BASELINE.name, *wider}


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


def test_the_engines_share_the_openmp_runtime_of_torch(python):
    printed = python(
        """
        import re
        import torch
        import dnnl_ops

        def runtimes():
            return set(re.findall(r"\\S*/lib[gi]?omp\\S*", open("/proc/self/maps").read()))

        before = runtimes()
        for engine in ("simd", "onednn"):
            with dnnl_ops.options(engine=engine), dnnl_ops.record() as report:
                dnnl_ops.functional.avg_pool2d(torch.ones(4, 16, 64, 64), 2)
            print(report.rows[0].engine)
        print(len(before), runtimes() == before)
        """
    )
    assert printed.split() == ["simd", "onednn" if platform.machine() == "x86_64" else "stock", "1", "True"]
