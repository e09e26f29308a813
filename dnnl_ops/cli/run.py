"""dnnl-ops run: become `python SCRIPT`, with a start-up hook that patches torch when it is imported.

Python itself runs the program, so its arguments, `__main__`, tracebacks, exit code and signals are its own.
"""

import marshal
import os
import sys
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

_STARTUP = Path(__file__).with_name("startup")


class Device(str, Enum):
    cpu = "cpu"
    dpcpp = "dpcpp"


def run(
    context: typer.Context,
    program: Annotated[
        str,
        typer.Argument(metavar="SCRIPT|-m MODULE [ARGS]...", help="What follows it belongs to the program."),
    ],
    module: Annotated[bool, typer.Option("-m", help="Run a module, as `python -m` does.")] = False,
    device: Annotated[
        Device, typer.Option(help="With dpcpp, register the device, so that the program can name it.")
    ] = Device.cpu,
    report: Annotated[
        bool, typer.Option("--report", help="End with which calls were accelerated, which were not and why.")
    ] = False,
    keep_memory: Annotated[
        bool, typer.Option("--keep-memory", help="Keep freed memory for reuse, which saves page faults.")
    ] = False,
) -> None:
    """Run a Python program with its pooling patched, and with no edit."""
    if program.startswith("-") and program != "-":
        context.fail(f"No such option: {program}")
    request = {"prefix": sys.prefix, "pid": os.getpid(), "dpcpp": device is Device.dpcpp, "report": report}
    request["keep_memory"] = keep_memory
    environment = os.environ | {
        "_DNNL_OPS_RUN": marshal.dumps(request).hex(),  # The hook must not import json.
        "PYTHONPATH": os.pathsep.join(filter(None, (str(_STARTUP), os.environ.get("PYTHONPATH")))),
    }
    unbuffered = ["-u"] if getattr(sys.stdout, "write_through", False) else []  # as torchrun starts us
    command = [sys.executable, *unbuffered, *(["-m"] if module else []), program, *context.args]
    os.execve(sys.executable, command, environment)
