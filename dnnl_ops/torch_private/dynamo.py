"""Dynamo's tracer, without the `torch.compile` around it. It loads on first use.

`torch.compile` rewinds the process's random generators when a trace ends, tells every thread that it is
compiling, patches distributions and optimizers, obeys the user's stance, and keeps what it made for good.
None of that is in the tracer, which gives a new body for a function and the guards under which that body
holds. The caller owns both.
"""

import builtins
import logging
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from types import CodeType, FunctionType
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.fx import GraphModule, Node

from dnnl_ops.torch_private.guards import Guard, Path, path_of, read_guard
from dnnl_ops.torch_private.symbols import PATCHED, Generality, generalize

_numbers = count()
_SETTINGS = {
    "specialize_float": True,
    "allow_unspec_int_on_nn_module": True,  # A counter then becomes a variable.
    "use_numpy_random_stream": True,  # Else NumPy's random numbers would come from torch's generator.
    "skip_nnmodule_hook_guards": False,
    "record_runtime_overhead": False,
    "assume_static_by_default": True,
    "automatic_dynamic_shapes": True,
    "use_recursive_dict_tags_for_guards": False,  # It would hold weak references to the weights.
}


class Abort(BaseException):
    """Ends a trace from a callback. Dynamo would take an Exception for the traced program's."""


class NeedsFixedSizes(Abort):
    pass


class Observer(Protocol):
    forward: Callable[..., Any]  # what to trace. It takes the module and its arguments.

    def meet(self, value: Any) -> None:
        """Dynamo is about to use an object of the program's."""

    def generalize(self, path: Path | None, tensor: Tensor) -> Generality:
        """Which inputs the graph must take in place of this one."""

    def compile(self, module: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        """The function that stands for the graph. It takes the placeholders that are left in it."""

    def covers(self, guard: Guard, names: dict[str, Any]) -> bool:
        """Whether the caller checks this itself. `names` has the globals of the traced function."""


class Trace(NamedTuple):
    run: Callable[[nn.Module, tuple[Any, ...], dict[str, Any]], Any]
    check: Callable[[dict[str, Any]], bool]  # takes the same arguments by name
    explain: Callable[[dict[str, Any]], list[str]]  # gives the guards that fail
    code: list[CodeType]  # of each function that was traced through
    handling: set[CodeType]  # of those that had a `try` or `with` open around an op
    guarded: list[Any]  # the objects that the guards know by their addresses


def _forward(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return forward(module, *args, **kwargs)  # type: ignore[name-defined]  # noqa: F821 (`trace` gives it)


def new_code() -> CodeType:
    """Dynamo remembers by a function's name which of its integers have changed, to make variables of them."""
    return _forward.__code__.replace(co_name=f"optimized_{next(_numbers)}")


def trace(code: CodeType, observer: Observer, **arguments: Any) -> Trace:
    """Capture a call whole, without running any of it."""
    with _silenced():
        from torch._dynamo import config, convert_frame, exc
        from torch.fx.experimental import _config as shapes

        settings = {name: value for name, value in _SETTINGS.items() if hasattr(config, name)}
        # Otherwise a variable size could not be 1.
        oblivious = shapes.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]
        with convert_frame.compile_lock, config.patch(settings), oblivious:
            try:
                return _trace(code, observer, arguments)
            except exc.Unsupported as error:
                # Dynamo passes over most of torch's own Python, such as `torch.jit.isinstance`.
                if "marked as skipped" not in str(error) or not hasattr(config, "dont_skip_tracing"):
                    raise
            with config.patch(dont_skip_tracing=True):
                return _trace(code, observer, arguments)


def is_invalid_call(error: BaseException) -> bool:
    """Whether an op refused its arguments while Dynamo traced it, or the forward raised."""
    return isinstance(error, torch._dynamo.exc.TorchRuntimeError) or "Observed exception" in str(error)


def may_need_fixed_sizes(error: BaseException) -> bool:
    """Whether a trace may have failed only because a size was a variable."""
    return (
        is_invalid_call(error)
        or re.search("Guard (check )?failed", str(error)) is not None
        or (not re.search("[Dd]ata.dependent", str(error)) and "Sym" in str(error))
    )


def _trace(code: CodeType, observer: Observer, arguments: dict[str, Any]) -> Trace:
    from torch._dynamo import bytecode_analysis, bytecode_transformation, exc, symbolic_convert, utils
    from torch._guards import CompileContext, CompileId, compile_context, tracing

    names: dict[str, Any] = {
        "__builtins__": vars(builtins),
        "__name__": __name__,
        "forward": observer.forward,
    }
    speculation, outputs, compiled = symbolic_convert.SpeculationLog(), [], []

    handling: set[CodeType] = set()

    def compile(module: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        compiled.append(observer.compile(module, inputs))
        return compiled[-1]

    def transform(instructions: list[Any], options: Any) -> None:
        speculation.restart()
        tracer = symbolic_convert.InstructionTranslator(
            *(
                instructions,
                code,
                dict(arguments),
                names,
                vars(builtins),
                (),
                [],
                options,
                compile,
                True,
                False,
                None,
            ),
            frame_state={},
            speculation_log=speculation,
            exn_vt_stack=symbolic_convert.ExceptionStack(),
            distributed_state=None,
            package=None,
        )
        output: Any = tracer.output
        outputs.append(output)
        output._old_fake_mode = output.tracing_context.fake_mode  # Dynamo swaps it, and 2.8 drops it.
        _observe(output, observer, handling)
        try:
            with tracing(output.tracing_context), tracer.set_current_tx():
                tracer.run()
        finally:
            output.call_cleanup_hooks()
        instructions[:] = output.output_instructions
        options.update(output.code_options)
        bytecode_transformation.propagate_inst_exn_table_entries(instructions)
        instructions[:] = bytecode_analysis.remove_pointless_jumps(
            bytecode_analysis.remove_dead_code(instructions)
        )

    with ExitStack() as stack:
        stack.callback(_forget, outputs)
        for context in (
            torch._C._PreserveDispatchKeyGuard(),
            torch.set_grad_enabled(torch.is_grad_enabled()),
            torch.fx._lazy_graph_module._use_lazy_graph_module(True),
            compile_context(CompileContext(CompileId(frame_id=next(_numbers), frame_compile_id=0))),
            utils.chromium_event_timed("dynamo", reset_event_log_on_exit=True),
            _metrics(utils.get_metrics_context()),
        ):
            stack.enter_context(context)
        with suppress(AttributeError):
            torch._dynamo.graph_bytecode_inputs.reset_user_object_tracking()
        while True:
            try:
                # The guards are built outside these, as they must hold in the caller's own mode.
                with utils.maybe_disable_inference_mode(), utils.maybe_disable_inference_mode_for_fake_prop():
                    body: Any = bytecode_transformation.transform_code_object(code, transform)
                break
            except exc.RestartAnalysis as restart:
                if len(outputs) > 20:
                    raise
                if isinstance(restart, exc.UnspecializeRestartAnalysis):
                    speculation.clear()
        # Dynamo wraps the graph's function to keep `torch.compile` out, which the caller does already.
        graphs = [name for name in names if name.startswith("__compiled_fn")]
        scope = names | {name: compiled[-1] for name in graphs}
        for name in graphs:  # The collector cannot see into the guards, so they must not lead to the model.
            del names[name]
        guards, guarded = _build_guards(code, outputs[-1], observer)
        run = FunctionType(body[0] if isinstance(body, tuple) else body, scope)
        return Trace(
            run,
            guards.check,
            lambda x: guards.check_verbose(x).verbose_code_parts,
            list(outputs[-1].tracing_context.traced_code),
            handling,
            guarded,
        )


@contextmanager
def _metrics(context: Any) -> Iterator[None]:
    """Dynamo's timers need one to be open. It would log this trace as one of the user's compilations."""
    report, context._on_exit = context._on_exit, lambda *args: None
    try:
        with context:
            yield
    finally:
        context._on_exit = report


def _observe(output: Any, observer: Observer, handling: set[CodeType]) -> None:
    class Effects(type(output.side_effects)):  # type: ignore[misc]
        def __contains__(self, value: Any) -> bool:  # The first thing that Dynamo asks about any object.
            observer.meet(value)
            return bool(super().__contains__(value))

    def create_proxy(*args: Any, **kwargs: Any) -> Any:
        frame = output.current_tx
        while frame is not None:
            if frame.block_stack or getattr(frame.current_instruction, "exn_tab_entry", None):
                handling.add(frame.f_code)
            frame = frame.parent
        return type(output).create_proxy(output, *args, **kwargs)

    output.side_effects.__class__, output.create_proxy = Effects, create_proxy
    generalize(output, observer.generalize)


def _build_guards(code: CodeType, output: Any, observer: Observer) -> tuple[Any, list[Any]]:
    from torch._dynamo.guards import CheckFunctionManager

    guarded: list[Any] = []

    class Guards(CheckFunctionManager):
        def id_ref(self, obj: object, obj_str: str) -> int:
            """Dynamo's own would tie these guards to the life of each class and function that they name."""
            guarded.append(obj)
            return id(obj)

    paths: dict[Any, Path | None] = {}
    for guard in list(output.guards):
        if observer.covers(read_guard(guard, paths), output.global_scope):
            output.guards.inner.remove(guard)
    return Guards(code, output).guard_manager.root, guarded


def _forget(outputs: list[Any]) -> None:
    """torch's caches keep a trace's ShapeEnv and fake tensors, and these must not lead to the model.

    Even a weak reference to a weight makes `swap_tensors` raise, and Dynamo's last until the collector runs.
    """
    for output in outputs:
        context = output.tracing_context
        context.tensor_to_context.clear()
        vars(context.guards_context.dynamo_guards).clear()
        for mode in (context.fake_mode, output._old_fake_mode):
            describer = mode.fake_tensor_converter.meta_converter.describer
            describer.lookup_tensor.clear()
            describer.lookup_storage.clear()
            for patched in (vars(mode), vars(mode.shape_env)):
                for name in PATCHED:
                    patched.pop(name, None)
    outputs.clear()


@contextmanager
def _silenced() -> Iterator[None]:
    """Hide this thread's warnings, and torch's log of them. `catch_warnings` would hide every thread's."""
    thread = threading.get_ident()

    class InThisThread(type):
        def __subclasscheck__(cls, category: type) -> bool:
            return threading.get_ident() == thread

    def is_wanted(record: logging.LogRecord) -> bool:
        return record.thread != thread or record.levelno < logging.WARNING

    rule: Any = ("ignore", None, InThisThread("Hidden", (Warning,), {}), None, 0)
    filters: Any = warnings.filters
    loggers = [
        x for name, x in list(logging.root.manager.loggerDict.items()) if name.partition(".")[0] == "torch"
    ]
    handlers = {handler for logger in loggers for handler in getattr(logger, "handlers", ())}
    filters.insert(0, rule)
    for handler in handlers:
        handler.addFilter(is_wanted)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(is_wanted)
        for rules in (filters, warnings.filters):  # Another thread may have swapped the list.
            with suppress(ValueError):
                rules.remove(rule)  # type: ignore[union-attr]


def path_of_input(node: Node) -> Path | None:
    """Where the forward finds the value of a placeholder."""
    source = node.meta["grapharg"].source
    return None if source is None else path_of(source)


def replace(node: Node, replacement: Node) -> None:
    """Dynamo writes the code that fetches the inputs after the graph is compiled, for those that are left."""
    set_example(replacement, example(node))
    node.replace_all_uses_with(replacement)
    if node.op == "placeholder":
        node.meta.pop("grapharg").erase()
    node.graph.erase_node(node)


def example(node: Node) -> Any:
    """The fake tensor or number that stood for a node's result while Dynamo traced."""
    return node.meta.get("example_value")


def set_example(node: Node, value: Any) -> None:
    node.meta["example_value"] = value
