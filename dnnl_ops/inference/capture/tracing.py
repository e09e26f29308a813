"""One capture of a forward: its trace, what runs its graph, and the test of whether it still holds."""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import CodeType
from typing import Any

from torch import Tensor, nn
from torch.fx import GraphModule

from dnnl_ops.inference.capture import encoders, trust
from dnnl_ops.inference.capture.effects import tensors_in
from dnnl_ops.inference.capture.obstacles import WhollyDeclined
from dnnl_ops.inference.capture.partition import Partition
from dnnl_ops.inference.capture.shapes import Guess, Shapes
from dnnl_ops.inference.capture.watch import Entry, Watch
from dnnl_ops.inference.runtime import growth
from dnnl_ops.inference.runtime.region import PlanError
from dnnl_ops.native import Declined
from dnnl_ops.routing.settings import current
from dnnl_ops.torch_private import dynamo
from dnnl_ops.torch_private.guards import Guard, Path
from dnnl_ops.torch_private.symbols import Generality

_NOTICE_SECONDS = 2.0
_log = logging.getLogger("dnnl_ops.optimize")


class InvalidCall(WhollyDeclined):
    """The model's own code will raise. That says nothing about the next call."""


class Capture:
    def __init__(self, module: nn.Module, trace: dynamo.Trace, watch: Watch) -> None:
        self._module, self._trace, self.watch = module, trace, watch

    def fits(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        return (
            self._trace.check({"module": self._module, "args": args, "kwargs": kwargs}) and self.watch.holds()
        )

    def explain(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        failed = self._trace.explain({"module": self._module, "args": args, "kwargs": kwargs})
        return " and ".join(guard.partition("#")[0].strip() for guard in failed) or "the model is unchanged"

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.watch.needs_gradients():
            raise Declined("a parameter needs a gradient")
        try:
            return self._trace.run(self._module, args, kwargs)
        finally:
            growth.settle()


class _Observer:
    def __init__(
        self, watch: Watch, choose: Callable[[Path | None, Tensor], Generality], precision: str
    ) -> None:
        self.forward: Callable[..., Any] = encoders.traced_forward
        self.watch, self._choose, self._precision = watch, choose, precision
        self._caches: set[Path | None] = set()
        self.is_pure, self.is_compiled, self._uses_cache = True, False, False
        self.fault: Exception | None = None

    def meet(self, value: Any) -> None:
        if reason := trust.distrust(value):
            raise dynamo.Abort(reason)
        if probe := trust.probe_for(value):
            self.watch.probes.append(probe)
        self._uses_cache |= trust.is_cached(value)

    def generalize(self, path: Path | None, tensor: Tensor) -> Generality:
        generality = self._choose(path, tensor)
        self._caches |= {path} if generality.shares_variables else set()
        return generality

    def covers(self, guard: Guard, names: dict[str, Any]) -> bool:
        self.watch.globals = names
        return self.watch.covers(guard)

    def compile(self, module: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        try:
            function = self._compile(module)
        except Declined as why:
            raise dynamo.Abort(str(why)) from None
        except Exception as error:
            self.fault = error
            raise dynamo.Abort(f"its graph could not be planned: {_first_line(error)}") from None
        self.is_compiled = True
        return _or_as_written(function) if self.is_pure else function

    def _compile(self, module: GraphModule) -> Callable[..., Any]:
        graph, weights, caches, watch = module.graph, {}, set(), self.watch
        first = next(node for node in graph.nodes if node.op != "placeholder")
        for node in graph.find_nodes(op="placeholder"):
            path = dynamo.path_of_input(node)
            if weight := watch.weight_at(path):
                with graph.inserting_before(first):
                    weights[fetched := graph.call_function(weight.get)] = weight
                dynamo.replace(node, fetched)
            elif path in self._caches:
                caches.add(node)

        def refresh() -> None:
            watch.weights.refresh()

        partition = Partition(module, weights, caches, refresh, self._precision)
        if partition.is_random and self._uses_cache:
            raise Declined("it draws random numbers, and calls a cached function")
        self.is_pure = partition.is_pure
        return partition.function()


def _or_as_written(function: Callable[..., Any]) -> Callable[..., Any]:
    """A graph with no side effects can give up, so that the forward itself meets the error."""

    def run(*inputs: Any) -> Any:
        try:
            return function(*inputs)
        except PlanError:
            raise
        except Exception as error:
            raise InvalidCall(f"an op raised {type(error).__name__}: {_first_line(error)}") from error

    return run


def capture(
    module: nn.Module,
    code: CodeType,
    shapes: Shapes,
    volatile: set[Entry],
    precision: str,
    args: Any,
    kwargs: Any,
) -> Capture:
    """Or Declined. Nothing of the forward has run."""
    batch = max((len(tensor) for tensor in tensors_in([args, kwargs]) if tensor.ndim > 1), default=1)
    for guess in list(Guess)[batch != 1 :]:
        observer = _Observer(
            Watch(module, volatile), partial(shapes.choose, guess=guess, batch=batch), precision
        )
        try:
            trace = dynamo.trace(code, observer, module=module, args=args, kwargs=kwargs)
            break
        except dynamo.NeedsFixedSizes:
            continue
        except dynamo.Abort as why:
            if observer.fault is not None and current().strict:
                raise observer.fault from None
            raise Declined(str(why)) from None
        except Exception as error:
            _log.debug("a trace with the guess %s failed", guess.name, exc_info=True)
            if guess is not Guess.NOTHING and dynamo.may_need_fixed_sizes(error):
                continue
            kind = InvalidCall if dynamo.is_invalid_call(error) else Declined
            raise kind(f"Dynamo cannot capture it whole: {_first_line(error)}") from None
    if not observer.is_compiled:
        raise Declined("it has no op that dnnl-ops speeds up")
    if not observer.is_pure and trust.catches_errors(trace.handling):
        raise Declined("it has side effects, and may catch an op's error")
    observer.watch.start(trace.code)
    return Capture(module, trace, observer.watch)


@contextmanager
def notice(module: nn.Module) -> Iterator[None]:
    """Tells a person at a terminal why a call takes seconds."""
    text = f"dnnl-ops: planning {type(module).__name__}. Later calls will not wait for this."
    timer = threading.Timer(_NOTICE_SECONDS, print, [text], {"file": sys.stderr, "flush": True})
    with suppress(AttributeError, ValueError):  # There is no stderr, or it is closed.
        if sys.stderr.isatty():
            timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
