"""dnnl-ops run: become `python SCRIPT`, with a start-up hook that patches torch when it is imported.

Python itself runs the program, so its arguments, `__main__`, tracebacks, exit code and signals are its own.
"""

import marshal
import os
import sys
import tempfile
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from dnnl_ops.environment import FAMILIES, one_of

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
    only: Annotated[
        str, typer.Option(metavar="FAMILY,...", help="Patch only these families of ops.")
    ] = ",".join(FAMILIES),
    report: Annotated[
        bool,
        typer.Option("--report", help="End with the time spent in our ops, and an estimate of the gain."),
    ] = False,
    keep_memory: Annotated[
        bool, typer.Option("--keep-memory", help="Keep freed memory for reuse, which saves page faults.")
    ] = False,
) -> None:
    """Run a Python program with faster convolutions, pooling, padding and resampling, and with no edit."""
    if program.startswith("-") and program != "-":
        context.fail(f"No such option: {program}")
    try:
        families = [one_of("a family in --only", name.strip(), FAMILIES) for name in only.split(",")]
    except ValueError as error:
        context.fail(str(error))
    request = {
        "prefix": sys.prefix,
        "pid": os.getpid(),
        "dpcpp": device is Device.dpcpp,
        "only": families,
        "keep_memory": keep_memory,
        "report": tempfile.mkdtemp(prefix="dnnl-ops-report-") if report else "",  # for workers' counts
    }
    environment = os.environ | {
        "_DNNL_OPS_RUN": marshal.dumps(request).hex(),  # The hook must not import json.
        "PYTHONPATH": os.pathsep.join(filter(None, (str(_STARTUP), os.environ.get("PYTHONPATH")))),
    }
    unbuffered = ["-u"] if getattr(sys.stdout, "write_through", False) else []  # as torchrun starts us
    command = [sys.executable, *unbuffered, *(["-m"] if module else []), program, *context.args]
    os.execve(sys.executable, command, environment)
