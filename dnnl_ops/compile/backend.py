"""`torch.compile(model, backend="dnnl")`: our passes and our pooling, and Inductor for the rest."""

from copy import deepcopy
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from torch.fx import Graph, GraphModule

import dnnl_ops
from dnnl_ops import selfcheck
from dnnl_ops.compile import layouts, lowering, resampling
from dnnl_ops.compile.thin_pools import inline_thin_pools
from dnnl_ops.dpcpp.compiling import generate_for_cpu, uses_dpcpp
from dnnl_ops.passes import run_to_fixed_point
from dnnl_ops.torch_private import compile as inductor
from dnnl_ops.versions import require_torch, torch_is_untested


def dnnl(
    module: GraphModule, inputs: list[Any], *, mode: str | None = None, options: dict[str, Any] | None = None
) -> Any:
    require_torch('the "dnnl" backend')
    if not torch_is_untested():
        return _compile(module, inputs, mode, options)
    untouched = GraphModule(module, deepcopy(module.graph))
    try:
        return _compile(module, inputs, mode, options)
    except Exception as error:
        compiled = inductor.compile_as_stock(untouched, inputs, mode, options)
        selfcheck.give_up('the "dnnl" backend', error)
        return compiled


def _compile(module: GraphModule, inputs: list[Any], mode: str | None, options: dict[str, Any] | None) -> Any:
    layouts.keep_eager_layouts(module)
    resampling.use_our_interpolation(module)
    settings = inductor.with_pass(inductor.settings_for(mode, options), _rewrite, _version())
    settings = inductor.with_cacheable(
        settings, [*layouts.RULES.values(), resampling.interpolate], _version()
    )
    table = inductor.Decompositions(lowering.with_our_pooling)
    around = generate_for_cpu if uses_dpcpp(module) else None
    return inductor.compile_graph(module, inputs, settings, table, around)


def _rewrite(graph: Graph) -> None:
    lowering.drop_unused_indices(graph)
    inline_thin_pools(graph)
    run_to_fixed_point(graph)


def _version() -> str:
    """Inductor's caches outlive an upgrade, and what they hold depends on our passes and our shape rules."""
    return f"{dnnl_ops.__version__}+{_source_hash()}"


@cache
def _source_hash() -> str:
    digest = sha256()
    for path in sorted(Path(dnnl_ops.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
