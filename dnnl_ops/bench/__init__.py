"""`dnnl-ops bench`: check each result against stock torch, then time it."""

from dnnl_ops.measure.text import plain


class BenchError(Exception):
    """A run that cannot go on, with a message for the user."""

    def __str__(self) -> str:
        return plain(super().__str__(), 2000)  # It may quote a user's file, or torch quoting one.
