"""Make plain `torch.compile` work on dpcpp. Importing this loads neither dynamo nor Inductor."""

from functools import cache


@cache
def install() -> None:
    """Send the default backend's dpcpp graphs to Inductor as CPU graphs. Other graphs go as before."""
