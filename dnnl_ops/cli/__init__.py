"""The dnnl-ops command."""

import sys

import typer


def info() -> None:
    """Print versions, the instruction set, threads, and which engines work."""
    from dnnl_ops import system
    from dnnl_ops.dpcpp import build

    facts = system.describe() | {"dpcpp": build.status()}
    for name, value in facts.items():
        typer.echo(f"{name:<{max(map(len, facts))}}  {value}")


def application() -> typer.Typer:
    from dnnl_ops.bench.command import bench
    from dnnl_ops.cli.run import run
    from dnnl_ops.dpcpp.build import build_command

    app = typer.Typer(
        help="Faster PyTorch on CPUs, with PyTorch's own answers.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    passes_on = {"allow_extra_args": True, "ignore_unknown_options": True, "allow_interspersed_args": False}
    app.command("bench")(bench)
    app.command("run", context_settings=passes_on)(run)
    app.command("info")(info)
    app.command("build")(build_command)
    return app


def main() -> None:
    try:
        import dnnl_ops.environment  # noqa: F401 (it checks the environment variables)
    except ValueError as error:
        sys.exit(f"dnnl-ops: {error}")
    application()(prog_name="dnnl-ops")
