"""Non-reentrant checkpointing hands the tensors that the recomputation saves to the first pass's backward."""

from contextlib import nullcontext
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import grad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import dnnl_ops

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def calls_of_rank(rank):
    """Each function's name, the shapes of its operands, and its other arguments."""
    linear, window = ("linear", "bilinear", "trilinear")[rank - 1], (4, 3, 2)[:rank]
    for name, kwargs in [
        (f"max_pool{rank}d", {"kernel_size": 3, "stride": 2}),
        (f"max_pool{rank}d", {"kernel_size": 2, "return_indices": True}),
        (f"avg_pool{rank}d", {"kernel_size": 3, "stride": 1}),
        (f"lp_pool{rank}d", {"norm_type": 2, "kernel_size": 2}),
        (f"adaptive_max_pool{rank}d", {"output_size": 3}),
        *((f"adaptive_avg_pool{rank}d", {"output_size": size}) for size in (1, 3)),
        *(("pad", {"pad": (1, 2) * rank, "mode": mode}) for mode in ("reflect", "replicate", "circular")),
    ]:
        yield from ((name, [(*batch, 2, *[6] * rank)], kwargs) for batch in ((2,), ()))
    for batch in ((2,), ()):
        for padding in ("same", 1):
            shapes = [(*batch, 2, *[6] * rank), (4, 1, *window), (4,)]
            yield f"conv{rank}d", shapes, {"padding": padding, "groups": 2}
    for mode in ("nearest", "area", linear):
        yield "interpolate", [(2, 2, *[6] * rank)], {"size": 4, "mode": mode}
    if rank > 1:
        yield "affine_grid", [(2, rank, rank + 1)], {"size": (2, 1, *[4] * rank), "align_corners": False}
        # With a grid of the input's shape, checkpointing would not notice that the two have changed places.
        for places in ((rank,) * rank, (5,) * rank):
            yield "grid_sample", [(2, rank, *[rank] * rank), (2, *places, rank)], {"align_corners": False}


CALLS = [call for rank in (1, 2, 3) for call in calls_of_rank(rank)]
CALLS += [("interpolate", [(2, 2, 6, 6)], {"size": 4, "mode": "bicubic", "antialias": True})]


def loss_of(name, kwargs, *tensors):
    output = getattr(F, name)(*(tensor.sin() for tensor in tensors), **kwargs)
    return (output[0] if isinstance(output, tuple) else output).square().sum()


def penalty_of(name, kwargs, *tensors):
    """A loss that holds a backward pass."""
    trained = [tensor for tensor in tensors if tensor.requires_grad]
    return grad(loss_of(name, kwargs, *tensors), trained, create_graph=True)[0].square().sum()


@pytest.mark.parametrize("patched", ["forward", "recomputation"])
@pytest.mark.parametrize("body", [loss_of, penalty_of])
def test_only_one_of_the_two_passes_is_patched(patched, body, level):
    def patch_for(step):
        return dnnl_ops.patch(level) if step == patched else nullcontext()

    ran = set()
    for name, shapes, kwargs in CALLS:
        for trained in {tuple(range(len(shapes))), (0,), (len(shapes) - 1,)}:
            tensors = [torch.randn(shape, dtype=torch.float64) for shape in shapes]
            leaves = [tensors[index].requires_grad_() for index in trained]
            function = partial(body, name, kwargs)
            try:
                expected = grad(function(*tensors), leaves)
            except RuntimeError:  # Not every torch has a second derivative of grid_sample.
                assert (name, body) == ("grid_sample", penalty_of)
                continue
            with dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
                with patch_for("forward"):
                    loss = checkpoint(function, *tensors, use_reentrant=False)
                with patch_for("recomputation"):
                    assert_close(grad(loss, leaves), expected, msg=f"{name} of {shapes} with {kwargs}")
            ran |= {name for row in report.rows if row.engine == "simd"}
    assert ran | {"grid_sample"} == {name for name, *_ in CALLS}
    assert "grid_sample" in ran or body is penalty_of
