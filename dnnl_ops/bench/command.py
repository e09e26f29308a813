"""The command line of `dnnl-ops bench`."""

import io
import sys
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from dnnl_ops.bench import BenchError
from dnnl_ops.bench.interrupt import ending_on_ctrl_c
from dnnl_ops.bench.settings import Settings


class Device(str, Enum):
    cpu = "cpu"
    dpcpp = "dpcpp"


class Engine(str, Enum):
    auto = "auto"
    onednn = "onednn"
    simd = "simd"


class Family(str, Enum):
    pooling = "pooling"
    padding = "padding"
    filters = "filters"
    resampling = "resampling"


class Layout(str, Enum):
    nchw = "nchw"
    channels_last = "channels_last"
    both = "both"


class Dtype(str, Enum):
    float32 = "float32"
    float64 = "float64"
    bfloat16 = "bfloat16"
    float16 = "float16"


def bench(
    device: Annotated[
        Device, typer.Option(help="Where our tensors live. Stock runs on the CPU.")
    ] = Device.cpu,
    engine: Annotated[
        list[Engine] | None, typer.Option(help="Our engine. Repeat it to see engines side by side.")
    ] = None,
    layout: Annotated[Layout, typer.Option(case_sensitive=False, help="The inputs' layout.")] = Layout.both,
    dtype: Annotated[Dtype, typer.Option(help="The inputs' dtype.")] = Dtype.float32,
    backward: Annotated[bool, typer.Option("--backward", help="Time forward and backward together.")] = False,
    threads: Annotated[
        int | None, typer.Option(min=1, max=1024, metavar="N", help="Threads for every contestant.")
    ] = None,
    filters: Annotated[
        list[str] | None,
        typer.Option(
            "--filter", metavar="TEXT", help="Only cases with TEXT in their name or op. Repeatable."
        ),
    ] = None,
    family: Annotated[
        list[Family] | None, typer.Option(help="Only the cases of this family of ops. Repeatable.")
    ] = None,
    workloads: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A JSON list of cases to run instead of the built-in.")
    ] = None,
    peers: Annotated[
        bool,
        typer.Option("--peers", help="Add Inductor, to_mkldnn, ONNX Runtime, OpenVINO, OpenCV and IPEX."),
    ] = False,
    models: Annotated[
        bool, typer.Option("--models", help="Time whole models instead of single calls.")
    ] = False,
    batches: Annotated[
        list[int] | None,
        typer.Option(
            "--batch", min=1, metavar="N", help="A batch size for --models, instead of 1. Repeatable."
        ),
    ] = None,
    targets: Annotated[
        bool, typer.Option("--targets", help="Measure the speed targets that the other runs do not show.")
    ] = False,
    contestants: Annotated[
        list[str] | None,
        typer.Option("--contestant", metavar="NAME", help="Only stock and this contestant. Repeatable."),
    ] = None,
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the results as JSON.")] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the comparison (PNG, SVG, PDF).")
    ] = None,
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
        targets=targets,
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
