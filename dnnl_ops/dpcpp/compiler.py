"""Compiles the device's runtime against the installed torch."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
from pathlib import Path

import torch

from dnnl_ops.installation import native_directory

_FLAGS = ("-std=c++20", "-O2", "-DNDEBUG", "-DAT_PER_OPERATOR_HEADERS", "-fPIC", "-fvisibility=hidden")
GET_A_COMPILER = (
    "install g++ 11 or later (`apt install g++`, `dnf install gcc-c++`), or name a C++ compiler in CXX"
)


def find_compiler() -> list[str] | None:
    named = shlex.split(os.environ.get("CXX", ""))
    candidates = [named] if named else [["c++"], ["g++"], ["clang++"]]
    return next((command for command in candidates if shutil.which(command[0])), None)


def _sources(*patterns: str) -> list[Path]:
    folders = [native_directory() / "device" / "runtime", native_directory() / "fallback"]
    return [path for folder in folders for pattern in patterns for path in sorted(folder.glob(pattern))]


def _abi_flag() -> str:
    return f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"


def library_name() -> str:
    digest = hashlib.sha256(repr((torch.version.git_version, _abi_flag(), _FLAGS)).encode())
    for path in _sources("*.h", "*.cpp"):
        digest.update(path.read_bytes())
    return f"dpcpp-torch{torch.__version__}-{platform.machine()}-{digest.hexdigest()[:16]}.so"


def compile_runtime(compiler: list[str], output: Path) -> None:
    """As one translation unit, since reading torch's headers is most of the work."""
    from torch.utils import cpp_extension  # Slow to import, and a runtime that is built does not need it.

    unit = "".join(f'#include "{path.relative_to(native_directory())}"\n' for path in _sources("*.cpp"))
    command = [
        *compiler,
        *_FLAGS,
        _abi_flag(),
        f"-I{native_directory()}",
        *(f"-isystem{folder}" for folder in cpp_extension.include_paths()),
        *("-x", "c++", "-", "-shared", "-o", str(output)),
        *(f"-L{folder}" for folder in cpp_extension.library_paths()),
        *("-lc10", "-ltorch_cpu", "-pthread", "-Wl,--no-undefined"),
    ]
    done = subprocess.run(
        command, input=unit, capture_output=True, text=True, errors="replace", cwd=output.parent
    )
    if done.returncode != 0 or not output.exists():
        raise RuntimeError(
            f"The dpcpp runtime did not compile against torch {torch.__version__}. It needs a C++20 "
            f"compiler: {GET_A_COMPILER}. dnnl_ops.patch() works without it.\n"
            f"$ {shlex.join(command)}\n{done.stderr[:4000]}"
        )
