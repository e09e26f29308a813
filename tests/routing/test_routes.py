import numpy as np
import pytest
import torch

from dnnl_ops.problem.arguments import InvalidCall
from dnnl_ops.problem.ops import OPS
from dnnl_ops.routing import cache


def route(*args):
    return cache.route_for(OPS["avg_pool2d"], torch.ones(1, 3, 8, 8), (), args, False, False)


@pytest.mark.parametrize("size", [2, [2, 2], torch.Size([2, 2]), np.int64(2), torch.tensor(2)], ids=repr)
def test_shapes_are_checked_once(size, monkeypatch, fresh_routes, request):
    if isinstance(size, torch.Tensor):
        request.getfixturevalue(
            "recent_torch"
        )  # On an older one, such a call goes to stock and has no route.
    first = route(size)
    monkeypatch.setattr(type(OPS["avg_pool2d"]), "check", None)
    assert route(size) is first


def test_a_route_does_not_answer_for_an_invalid_look_alike(fresh_routes):
    for valid, invalid in ((1, 1.0), (1, True), ((2, 2), (2.0, 2)), (np.int64(2), np.array([2]))):
        route(valid)
        with pytest.raises(InvalidCall):
            route(invalid)


def test_a_list_that_changes_gets_a_new_route():
    size = [2, 2]
    assert route(size).output_shape == (1, 3, 4, 4)
    size[1] = 4
    assert route(size).output_shape == (1, 3, 4, 2)


def test_20000_shapes_take_under_150_megabytes(python, onednn_library):
    program = """
        import itertools, resource
        import torch
        import dnnl_ops

        def peak():
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

        memory = torch.randn(2 * 101 * 201)
        before = peak()
        for count, (height, width) in enumerate(itertools.product(range(2, 102), range(2, 202))):
            input = memory[: 2 * height * width].view(1, height, width, 2).movedim(-1, 1)
            with dnnl_ops.options(engine="simd" if count % 4 else "onednn", strict=True):
                dnnl_ops.functional.avg_pool2d(input, 2)
        print(count + 1, peak() - before)
    """
    shapes, megabytes = map(float, python(program).split())
    assert shapes == 20_000 and megabytes < 150
