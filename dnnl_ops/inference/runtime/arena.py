"""Lays a plan's buffers out in an arena, and keeps one arena for each thread."""

import mmap
import threading
import weakref
from bisect import insort
from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor

LINE, _HUGE_PAGE = 64, 2 << 20


def allocate(elements: int) -> Tensor:
    """float32 zeros on a cache line's boundary. Large ones ask for huge pages, and go back to the system."""
    if elements * 4 < _HUGE_PAGE:
        return torch.zeros(elements, dtype=torch.float32, device="cpu")
    try:
        pages = mmap.mmap(-1, elements * 4 + _HUGE_PAGE, mmap.MAP_PRIVATE)
    except OSError as error:
        raise RuntimeError(f"a plan could not allocate {elements * 4} bytes: {error}") from None
    whole = torch.frombuffer(pages, dtype=torch.float32)
    skipped = -whole.data_ptr() % _HUGE_PAGE
    with suppress(OSError):
        pages.madvise(mmap.MADV_HUGEPAGE, skipped, elements * 4 // _HUGE_PAGE * _HUGE_PAGE)
    return whole[skipped // 4 :][:elements]


def lay_out(sizes: Sequence[int], lifetimes: Sequence[tuple[int, int]]) -> tuple[list[int], int]:
    """Give each buffer, in order of first use, the lowest gap that is free.

    Returns the starts and the total.
    """
    live: list[tuple[int, int, int]] = []  # the start, the end and the last step
    starts, total = [], 0
    for size, (first, last) in zip(sizes, lifetimes, strict=True):
        live, start = [other for other in live if other[2] >= first], 0
        for begin, end, _ in live:
            if begin - start >= size:
                break
            start = end
        starts.append(start)
        total = max(total, start + size)
        insort(live, (start, start + size, last))
    return starts, total


class Arena(threading.local):
    """A thread runs one plan at a time, so all plans share its arena. It goes when the last of them does."""

    memory: Tensor | None = None
    size = 0

    def reserve(self, size: int) -> Tensor:
        if self.memory is None or size > self.size:
            self.memory = None
            self.memory, self.size = allocate(size // 4), size
        return self.memory


_arenas: "weakref.WeakValueDictionary[None, Arena]" = weakref.WeakValueDictionary()


def shared_arena() -> Arena:
    return _arenas.setdefault(None, Arena())
