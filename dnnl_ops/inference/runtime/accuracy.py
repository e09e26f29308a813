"""Keeps a region's narrow layers close to PyTorch's answer, by what its first informative call shows."""

import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from math import ceil, prod
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from dnnl_ops.inference import formats, ir
from dnnl_ops.inference.constants import evaluate
from dnnl_ops.inference.runtime import check, interpreter
from dnnl_ops.inference.weights import Weight
from dnnl_ops.native.matmul import Format

# A result's error, as a share of its length. For a narrow dtype, most of that is PyTorch's own.
_BOUNDS = {Format.INT8: 0.15, torch.bfloat16: 0.1, torch.float16: 0.02}
_BOUNDS |= dict.fromkeys((Format.BFLOAT16, Format.BFLOAT16_WEIGHTS), 0.05)
# The error of one layer. int8 costs an ordinary one 0.014. No norm takes a convolution's back to scale.
_RUIN = {"linear": 0.05, "convolution": 0.022}
# A few layers often cause most of an error. So these shares of the int8 ones retreat in turn, and then all.
_WORST_SHARES = 1 / 8, 1 / 3
_SAMPLED_ROWS = 32
_PRODUCTS = ("linear", "addmm", "matmul", "mm", "conv1d", "conv2d", "conv3d")


class _Verdict(NamedTuple):
    state: Any = None  # of the weight's values
    reason: str = ""  # why it stays wider than int8
    error: float = 0.0


# All of a model's regions follow the first verdict, so that no answer depends on the shape of the call.
_verdicts: "weakref.WeakKeyDictionary[Weight, _Verdict]" = weakref.WeakKeyDictionary()


class Accuracy:
    def __init__(self, graph: ir.Graph) -> None:
        self._layers = [node for node in graph.nodes() if len(node["formats"] or ()) > 1]
        self._dtypes = graph.widened
        self._samples: dict[Weight, list[Tensor]] = defaultdict(list)
        self._retreats = 0
        self.is_lossy = bool(self._layers)

    @property
    def tolerance(self) -> float:
        kinds = {*self._dtypes, *(node["format"] for node in self._layers)}
        return max((_BOUNDS[kind] for kind in kinds if kind in _BOUNDS), default=check.TOLERANCE)

    def observer(self) -> Callable[..., Any]:
        """Evaluates the reference's nodes, and keeps some of the rows that each weight meets."""
        origins: dict[fx.Node, set[Weight]] = {}  # of the nodes that need only weights
        is_judging = any(node["formats"][0] is Format.INT8 for node in self._layers)
        self._samples = defaultdict(list)
        samples = self._samples

        def call(node: fx.Node, value_of: Callable[[fx.Node], Any]) -> Any:
            sources, name = node.all_input_nodes, interpreter.name_of(node)
            if isinstance(owner := getattr(node.target, "__self__", None), Weight):
                origins[node] = {owner}
            elif sources and all(source in origins for source in sources):
                origins[node] = set().union(*map(origins.__getitem__, sources))
            elif name in _PRODUCTS:
                weights = {weight for source in sources for weight in origins.get(source, ())}
                if is_judging and weights:
                    inputs = [value_of(source) for source in sources if source not in origins]
                    input = inputs[-1 if name == "addmm" else 0]
                    rows = _some_rows(input.movedim(-1 - int(name[4]), -1) if "conv" in name else input)
                    for weight in weights:
                        samples[weight].append(rows)
                if self._dtypes and name != "conv3d":  # whose layout depends on its dtype
                    return _through_float32(node, value_of)
            return interpreter.evaluate(node, value_of)

        return call

    def judge(self, is_informative: bool) -> bool:
        """After the reference has run. Says whether a layer changed its format."""
        samples, self._samples, changed = self._samples, defaultdict(list), False
        for node in self._layers:
            if node["formats"][0] is not Format.INT8 or (weight := _matrix(node)) is None:
                continue
            weight.watch_values()
            state, reason, _ = _verdicts.get(weight, _Verdict())
            if state != weight.state:
                error = _int8_error(node, samples[weight]) if is_informative else 0.0
                reason = f"int8 would be {error:.0%} off" if error > _RUIN[node.op] else ""
                if is_informative:
                    _verdicts[weight] = _Verdict(weight.state, reason, error)
            if bool(reason) == (node["format"] is Format.INT8):
                node.attributes |= {"format": node["formats"][bool(reason)], "note": reason}
                changed = True
        return changed

    def retreat(self) -> bool:
        """After a result was too far off. Says whether any layer could take a wider format."""
        layers = [node for node in self._layers if node["format"] is not node["formats"][-1]]
        narrowest = max((node["format"] for node in layers), default=None)
        layers = [node for node in layers if node["format"] is narrowest]
        if narrowest is Format.INT8 and self._retreats < len(_WORST_SHARES):
            layers.sort(key=_known_error, reverse=True)
            del layers[ceil(len(layers) * _WORST_SHARES[self._retreats]) :]
            self._retreats += 1
        for node in layers:
            reason = f"the result was too far off in {node['format'].label}"
            if narrowest is Format.INT8 and (weight := _matrix(node)):
                _verdicts[weight] = _Verdict(weight.state, reason)
            wider = node["formats"][node["formats"].index(narrowest) + 1]
            node.attributes |= {"format": wider, "note": reason}
        return bool(layers)


def _matrix(node: ir.Node) -> Weight | None:
    weight = node["weight"]
    weights = [weight] if isinstance(weight, Weight) else weight.weights
    return max(weights, key=lambda weight: weight.tensor.numel(), default=None)


def _known_error(node: ir.Node) -> float:
    weight = _matrix(node)
    return _verdicts.get(weight, _Verdict()).error if weight else 0.0


def _some_rows(tensor: Tensor) -> Tensor:
    tensor = torch.atleast_2d(tensor)
    count = tensor[..., 0].numel()
    places = torch.arange(0, count, count // _SAMPLED_ROWS | 1, device="cpu")
    return tensor[torch.unravel_index(places, tensor.shape[:-1])].float()


def _int8_error(node: ir.Node, samples: Sequence[Tensor]) -> float:
    """Of a layer with such input."""
    if not (
        rows := [x for x in samples if x.shape[1] == node.inputs[0].shape[-1 if node.op == "linear" else 1]]
    ):
        return 0.0
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        weight, bias, up, norm = evaluate((node["weight"], node["bias"], node["up"], node["norm"]))
        if node.op == "convolution":  # Its norm may take away most of the sums, and magnify what is left.
            weight = formats.scaled(weight, evaluate(node["scale"]))
            shift = evaluate(node["shift"]) if prod(node["kernel"]) == 1 else None
            bias = None if shift is None else shift.float().expand(len(weight))
        layers = [(formats.taps_of(weight), bias), *[up] * bool(up)]
        return formats.int8_error(torch.cat(rows), norm, layers)


def _through_float32(node: fx.Node, value_of: Callable[[fx.Node], Any]) -> Any:
    """PyTorch's result of a narrow product, which its own kernels take 30 times as long for on many CPUs."""
    tensors = [value for value in map(value_of, node.all_input_nodes) if isinstance(value, Tensor)]
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else tensors[0].dtype
    if dtype not in ir.NARROW:
        return interpreter.evaluate(node, value_of)

    def widened(source: fx.Node) -> Any:
        return value.to(dtype).float() if isinstance(value := value_of(source), Tensor) else value

    with torch.autocast("cpu", enabled=False):
        return interpreter.evaluate(node, widened).to(dtype)
