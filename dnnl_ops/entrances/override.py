"""One kernel of ours in torch's dispatcher, which any thread may put in or take out at any time."""

import threading
import warnings
from collections import deque
from collections.abc import Callable
from typing import Any

import torch

from dnnl_ops.torch_private.eager import uncompiled
from dnnl_ops.torch_private.library import is_stale, withdraw

Kernel = Callable[..., Any]
lock = threading.RLock()
# The dispatcher frees a withdrawn kernel even if another thread is inside it. A handle keeps it alive.
_withdrawn: deque[object] = deque(maxlen=16384)


class Override:
    """`make(self)` gives the kernel, which must pass its calls to `self.beneath` unless `self.on`."""

    def __init__(self, name: str, key: str, make: Callable[["Override"], Kernel]) -> None:
        self._name, self._key, self.on = name, key, False
        self._kernel = uncompiled(make(self))
        self._library: torch.library.Library | None = None
        self._ours: Any = None
        self._theirs: Any = None

    def set(self, on: bool) -> None:
        """It finishes whatever an interrupted call of it left undone."""
        with lock:
            self.on = on
            if on and self._ours is None:
                self._remove()
                self._install()
            # A library that overrode us may hold our kernel to call it, so that one stays, and passes on.
            elif not on and (self._ours is None or repr(self._ours) == repr(self._top())):
                self._remove()

    def beneath(self, *args: Any) -> Any:
        """Call the kernel that would run without ours."""
        try:
            return self._theirs.call_boxed(*args)
        except RuntimeError as error:
            if not is_stale(error):
                raise
        with lock:  # It was another library's, and has been withdrawn.
            self._remove()
            self._theirs = self._top()
            self.set(self.on)
        return self._theirs.call_boxed(*args)

    def _top(self) -> Any:
        return torch.library.get_kernel(f"aten::{self._name}", self._key)

    def _install(self) -> None:
        if self._key != "BackendSelect":  # It holds no kernel, but lets calls fall through.
            self._theirs = self._top()
        self._library = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            self._library.impl(self._name, self._kernel, self._key, with_keyset=True, allow_override=True)
        self._ours = self._top()

    def _remove(self) -> None:
        if self._library is not None:
            _withdrawn.append(self._ours)
            self._ours = None
            withdraw(self._library)
            self._library = None
