"""What `optimize` was asked for. A pickle holds it as plain data, with a version."""

from dataclasses import asdict, dataclass
from typing import Any

PRECISIONS = ("float32", "bfloat16", "int8")
_VERSION = 1


@dataclass(frozen=True)
class Config:
    precision: str = "float32"  # the least that a layer may use

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            choices = ", ".join(map(repr, PRECISIONS))
            raise ValueError(f"precision must be one of {choices}, not {self.precision!r}")

    def stored(self) -> dict[str, Any]:
        return {"version": _VERSION, **asdict(self)}

    @classmethod
    def restore(cls, stored: dict[str, Any] | None) -> "Config":
        """Pickles from before there was a choice hold None."""
        options = dict(stored or {"version": _VERSION})
        if options.pop("version") > _VERSION:
            raise ValueError("this model was saved by a newer dnnl-ops: upgrade it")
        return cls(**options)
