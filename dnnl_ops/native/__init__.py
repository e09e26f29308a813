"""Loads the kernels and oneDNN, and declares their C interface."""

import torch

from dnnl_ops import forks


class Declined(Exception):
    """We cannot give stock's answer to this call, or not as fast. The message says why."""


def threads() -> int:
    """How many threads a kernel may use now. The call also makes a new thread adopt torch's setting."""
    return 1 if forks.team_is_lost else torch.get_num_threads()
