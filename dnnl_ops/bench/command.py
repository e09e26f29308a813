"""The command line of `dnnl-ops bench`."""

import io
import sys
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer
from typer import Option

from dnnl_ops.bench import BenchError
from dnnl_ops.bench.interrupt import ending_on_ctrl_c
from dnnl_ops.bench.settings import Settings
from dnnl_ops.environment import ENGINES, FAMILIES


def _choice(*names: str) -> Any:
    return Enum("Choice", {name: name for name in names}, type=str)


Device: TypeAlias = _choice("cpu", "dpcpp")  # type: ignore[valid-type]
Layout: TypeAlias = _choice("nchw", "channels_last", "both")  # type: ignore[valid-type]
Dtype: TypeAlias = _choice("float32", "float64", "bfloat16", "float16")  # type: ignore[valid-type]
Engine: TypeAlias = _choice(*ENGINES)  # type: ignore[valid-type]
Family: TypeAlias = _choice(*FAMILIES)  # type: ignore[valid-type]


def bench(
    device: Annotated[Device, Option(help="Where our tensors live. Stock runs on the CPU.")] = Device.cpu,
    engine: Annotated[list[Engine] | None, Option(help="Our engine. Repeat it for a column each.")] = None,
    layout: Annotated[Layout, Option(case_sensitive=False, help="The inputs' layout.")] = Layout.both,
    dtype: Annotated[Dtype, Option(help="The inputs' dtype.")] = Dtype.float32,
    backward: Annotated[bool, Option("--backward", help="Time forward and backward together.")] = False,
    threads: Annotated[int | None, Option(min=1, max=1024, metavar="N", help="Everybody's threads.")] = None,
    filters: Annotated[
        list[str] | None,
        Option("--filter", metavar="TEXT", help="Only cases with TEXT in their name or op. Repeatable."),
    ] = None,
    family: Annotated[list[Family] | None, Option(help="Only this family of ops. Repeatable.")] = None,
    workloads: Annotated[Path | None, Option(metavar="FILE", help="A JSON list of your own cases.")] = None,
    peers: Annotated[bool, Option("--peers", help="Add the peers. For models: add torch.compile.")] = False,
    models: Annotated[bool, Option("--models", help="Time whole models instead of single calls.")] = False,
    transformers: Annotated[bool, Option("--transformers", help="Time pretrained transformers.")] = False,
    memory: Annotated[bool, Option("--memory", help="For --transformers: measure memory instead.")] = False,
    lossy: Annotated[bool, Option("--lossy", help="For whole models: add bfloat16 and int8.")] = False,
    batches: Annotated[
        list[int] | None,
        Option("--batch", min=1, metavar="N", help="A batch size for --models, instead of 1. Repeatable."),
    ] = None,
    contestants: Annotated[
        list[str] | None,
        Option("--contestant", metavar="NAME", help="Only stock and this contestant. Repeatable."),
    ] = None,
    json: Annotated[Path | None, Option(metavar="FILE", help="Write the results as JSON.")] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw the comparison (PNG, SVG, PDF).")] = None,
) -> None:
    """Check our ops against PyTorch's own, then time both."""
    settings = Settings(
        device=device.value,
        engines=list(dict.fromkeys(choice.value for choice in engine or [])),
        layout=layout.value,
        dtype=dtype.value,
        backward=backward,
        threads=threads,
        filters=filters or [],
        families=[choice.value for choice in family or []],
        workloads=workloads,
        peers=peers,
        models=models,
        batches=list(dict.fromkeys(batches or [])),
        transformers=transformers,
        memory=memory,
        lossy=lossy,
        contestants=contestants or [],
    )
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The locale may lack a name's characters.
    try:
        with ending_on_ctrl_c():
            from dnnl_ops.bench.run import run  # Slow to import, and `--help` has no use for it.

            run(settings, json, plot)
    except BenchError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None
