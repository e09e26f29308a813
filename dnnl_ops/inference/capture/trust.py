"""Python that Dynamo traces without a word, although its graph would not do the same."""

import dis
import functools
import os
import random
import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from types import CodeType
from typing import Any

import torch

LOCK = "it takes a lock"
_LOCKS = type(threading.Lock()), type(threading.RLock())


def distrust(value: Any) -> str:
    """Why a forward that uses this object has to run as written, or ""."""
    owner = getattr(value, "__self__", None) if type(value).__name__.endswith("method") else value
    if value is random or isinstance(owner, random.Random):
        return "it uses Python's random numbers"
    if type(value) in _LOCKS:
        return LOCK
    return "it takes from an iterator" if issubclass(type(value), Iterator) else ""


def probe_for(value: Any) -> Callable[[], Any] | None:
    """If Dynamo fixes what this object says about the process, a function that says it again."""
    if value is os.environ or value is os.getenv:
        return os.environ._data.copy  # type: ignore[attr-defined]
    return value if value is torch.get_num_threads else None


def is_cached(value: Any) -> bool:
    """Dynamo traces through `lru_cache`, as if there were none."""
    return type(value) is type(functools.cache(print))


def catches_errors(traced: Iterable[CodeType]) -> bool:
    """Whether any of the functions has an `except` clause, or may suppress an error."""
    for code in set(traced):
        names = [instruction.opname for instruction in dis.get_instructions(code)]
        is_bare = ("PUSH_EXC_INFO", "POP_TOP") in pairwise(names)
        if (
            is_bare
            or "suppress" in code.co_names
            or {"CHECK_EXC_MATCH", "JUMP_IF_NOT_EXC_MATCH"}.intersection(names)
        ):
            return True
    return False
