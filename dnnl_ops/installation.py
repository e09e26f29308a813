"""Where the files are that the installer built or copied."""

from importlib.metadata import distribution
from pathlib import Path


def native_directory() -> Path:
    """The kernel libraries and the device's sources.

    Asked of the installer's records, not of `__file__`: Python started in a checkout imports the
    checkout's package, which holds nothing built.
    """
    return Path(str(distribution("dnnl-ops").locate_file("dnnl_ops/_native")))
