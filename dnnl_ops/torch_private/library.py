"""What registering kernels needs from torch's private API."""

import torch


def withdraw(library: torch.library.Library) -> None:
    """Take a library's kernels out of the dispatcher now. The public way is to wait for garbage collection."""
    library._destroy()
