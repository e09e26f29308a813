"""What a run was asked to measure."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from dnnl_ops.bench import BenchError

if TYPE_CHECKING:
    from dnnl_ops.bench.contest import Lineup

T = TypeVar("T")


@dataclass(frozen=True)
class Settings:
    device: str = "cpu"
    engines: list[str] = field(default_factory=list)
    layout: str = "both"
    dtype: str = "float32"
    backward: bool = False
    threads: int | None = None
    filters: list[str] = field(default_factory=list)
    families: list[str] = field(default_factory=list)
    workloads: Path | None = None
    peers: bool = False
    models: bool = False
    batches: list[int] = field(default_factory=list)
    transformers: bool = False
    memory: bool = False
    lossy: bool = False
    contestants: list[str] = field(default_factory=list)

    def refuse_conflicts(self) -> None:
        """Name an option that the chosen mode would ignore."""
        if self.batches and not self.models:
            raise BenchError("--batch needs --models")
        if self.memory and not self.transformers:
            raise BenchError("--memory needs --transformers")
        given = {
            "--layout": self.layout != "both",
            "--dtype": self.dtype != "float32",
            "--backward": self.backward,
            "--family": bool(self.families),
            "--workloads": self.workloads is not None,
        }
        if self.transformers:
            given |= {
                "--device": self.device != "cpu",
                "--engine": bool(self.engines),
                "--models": self.models,
                "--peers": self.peers,
            }
        elif not self.models:
            if self.lossy:
                raise BenchError("--lossy needs --models or --transformers")
            return
        if ignored := [option for option, is_given in given.items() if is_given]:
            mode = "--transformers" if self.transformers else "--models"
            raise BenchError(f"{mode} chooses its own cases, and cannot be used with {', '.join(ignored)}")

    def filtered(self, items: list[T], names: Callable[[T], Iterable[str]]) -> list[T]:
        """The items that `--filter` keeps. The first of an item's `names` is the one that users see."""

        def matches(item: T, text: str) -> bool:
            return any(text.casefold() in name.casefold() for name in names(item))

        for text in self.filters:
            if not any(matches(item, text) for item in items):
                known = ", ".join(next(iter(names(item))) for item in items)
                raise BenchError(f"--filter {text!r} matches nothing; there are {known}")
        return [item for item in items if any(matches(item, text) for text in self.filters or [""])]

    def chosen(self, lineup: "Lineup") -> "Lineup":
        """The part of a line-up that the options keep. Stock always stays."""
        for name in self.contestants:
            if name not in lineup:
                raise BenchError(f"no contestant {name!r} in this run; there are {', '.join(lineup)}")
        usual = [name for name, entry in lineup.items() if not entry.option or getattr(self, entry.option)]
        kept = self.contestants or usual
        return {name: entry for name, entry in lineup.items() if name in kept or entry.role == "stock"}
