"""The start-up hook of `dnnl-ops run`, which puts this directory first on PYTHONPATH.

It waits for the program to import torch, since programs set OMP_NUM_THREADS and the like before they do.
The program's child processes inherit the hook, so workers are patched too.

Until torch is loaded, it may import only what is built into Python or loaded by `site`. The program's folder
is not on `sys.path` yet, so any other module would take the place of the program's own of that name.
"""

import atexit
import marshal
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class Hook:
    def __init__(self, request: "dict[str, Any]") -> None:
        self.request = request
        self.pid = os.getpid()
        self.started = time.perf_counter()
        self.tally: Any = None

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: object = None
    ) -> "ModuleSpec | None":
        # dnnl_ops too: were one of its modules the first to import torch, we would find it half loaded.
        if name not in ("torch", "dnnl_ops"):
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_then_start(module: "ModuleType") -> None:
                execute(module)
                if self in sys.meta_path:
                    sys.meta_path.remove(self)
                    self.start()

            spec.loader.exec_module = execute_then_start  # type: ignore[method-assign]
        return spec

    def start(self) -> None:
        from contextlib import suppress

        import dnnl_ops

        dnnl_ops.patch(only=self.request["only"])
        with suppress(RuntimeError):  # An older torch has the first level only.
            dnnl_ops.patch(level="aten", only=self.request["only"])
        if self.request["keep_memory"]:
            dnnl_ops.keep_memory()
        if self.request["dpcpp"]:
            try:
                dnnl_ops.device()
            except (RuntimeError, OSError) as error:
                sys.exit(f"dnnl-ops: {error}")
        if self.request["report"]:
            from dnnl_ops.cli.tally import Tally

            self.tally = Tally(self.request["report"], self.started, self.pid != self.request["pid"])

    def print_report(self) -> None:
        if os.getpid() != self.request["pid"]:
            return
        folder, tally = self.request["report"], self.tally
        seconds = tally.program_seconds() if tally else time.perf_counter() - self.started
        own = list(tally.counts.values()) if tally else []
        if own or (os.path.isdir(folder) and os.listdir(folder)):
            from dnnl_ops.cli.summary import summary
            from dnnl_ops.cli.tally import take_counts_of_children

            text = summary(own, take_counts_of_children(folder), seconds)
        else:
            if os.path.isdir(folder):  # Old temporary folders get swept away during a long run.
                os.rmdir(folder)
            text = "dnnl-ops: the program made no call that we speed up, so it ran as it does without us.\n"
        try:  # noqa: SIM105 (the program may have a contextlib of its own)
            sys.stdout.flush()
        except (OSError, ValueError):  # Its reader may have gone, or the program closed it.
            pass
        sys.stderr.write(text)


def install() -> None:
    encoded = os.environ.get("_DNNL_OPS_RUN")
    request = marshal.loads(bytes.fromhex(encoded)) if encoded else {}
    if request.get("prefix") == sys.prefix:  # A child may be another Python, without dnnl-ops.
        hook = Hook(request)
        sys.meta_path.insert(0, hook)
        if request["report"]:
            atexit.register(hook.print_report)


def give_way() -> None:
    """Leave the name to the user's own hook. If there is none, `site` expects the ImportError."""
    here = os.path.dirname(__file__)
    sys.path.remove(here)
    sys.path_importer_cache.pop(here, None)
    del sys.modules["sitecustomize"]
    __import__("sitecustomize")


if __name__ == "sitecustomize":
    install()
    give_way()
