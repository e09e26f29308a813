"""`dnnl-ops bench`: check each result against stock torch, then time it."""


class BenchError(Exception):
    """A run that cannot go on, with a message for the user."""
