"""The command line's view of the runtime. Importing this does not import torch."""


def status() -> str:
    """One line on whether the device can be used. Builds nothing."""
    from dnnl_ops.dpcpp import cache

    return cache.describe()


def build_command() -> None:
    """Build the dpcpp device's runtime now, so that later runs need no compiler."""
    from dnnl_ops.dpcpp import cache

    try:
        print(f"The dpcpp runtime is built: {cache.runtime_library()}")
    except (RuntimeError, OSError) as error:
        raise SystemExit(f"dnnl-ops: {error}") from None
