import json
from collections import Counter

import pytest
import torch

from dnnl_ops.bench import BenchError
from dnnl_ops.bench.case import CHANNELS_LAST, cases_of
from dnnl_ops.bench.workload_file import load
from dnnl_ops.bench.workloads import Workload

GOOD = {"name": "größe", "op": "max_pool2d", "shape": [1, 2, 8, 8], "kwargs": {"kernel_size": 2}}


def test_built_in_cases_leave_out_layouts_that_do_not_exist():
    built_in = load()
    with_both = {case.workload.name for case in cases_of(built_in, (CHANNELS_LAST,))}
    families = Counter(workload.family for workload in built_in)
    assert families == {"pooling": 29, "padding": 5, "filters": 12, "resampling": 13}
    assert {"resnet-stem-b1", "i3d-branch", "msssim-rows", "kornia-warp"} <= with_both
    assert not {"superpoint-nms", "m5-audio", "melgan-pad", "kornia-sobel", "monai-affine-grid"} & with_both


def operands_of(workload_file, op, shape, **kwargs):
    (workload,) = load(workload_file([GOOD | {"op": op, "shape": shape, "kwargs": kwargs}]))
    return workload.operands(torch.float32)


def test_listed_values_are_repeated_for_each_channel(workload_file):
    weight = {"shape": [2, 1, 3], "values": [-0.5, 0, 1]}
    operands = operands_of(workload_file, "conv1d", [1, 2, 9], weight=weight, bias=None, groups=2)
    assert {key: tensor.tolist() for key, tensor in operands.items()} == {"weight": [[[-0.5, 0, 1]]] * 2}


def test_a_gaussian_is_an_outer_product_that_adds_up_to_one(workload_file):
    weight = {"shape": [1, 1, 5, 7], "values": "gaussian"}
    (kernel,) = operands_of(workload_file, "conv2d", [1, 1, 9, 9], weight=weight)["weight"][0]
    torch.testing.assert_close(kernel, torch.outer(kernel.sum(1), kernel.sum(0)))
    assert kernel.argmax() == 17


def test_a_rotation_keeps_distances_from_the_centre(workload_file):
    grid = {"shape": [1, 2, 2, 2], "values": "rotation"}
    points = operands_of(workload_file, "grid_sample", [1, 1, 9, 9], grid=grid, align_corners=False)["grid"]
    torch.testing.assert_close(points.norm(dim=-1), torch.full((1, 2, 2), 0.5**0.5))
    assert (points.abs() != 0.5).all()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_reads_files_as_other_editors_save_them(tmp_path, encoding, newline):
    path = tmp_path / "w.json"
    path.write_text(json.dumps([GOOD], indent="\t", ensure_ascii=False), encoding, newline=newline)
    assert load(path) == [Workload("größe", "max_pool2d", (1, 2, 8, 8), {"kernel_size": 2})]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (json.dumps([GOOD], ensure_ascii=False).encode("cp1252"), "save the file as UTF-8"),
        (b"", "is empty"),
        (b"[\n// mine\n]", "line 2, column 1, which reads '// mine.*no comments"),
        (b'[{"name": "a", "name": "b"}]', "'name' is given 2 times"),
        (b"[]", "at least one workload"),
        (json.dumps(GOOD).encode(), "a JSON list"),
        (b"[" * 100_000, "not valid JSON"),
        (b" " * (2**20 + 1), "at most 1 MiB"),
    ],
    ids=range(8),
)
def test_names_what_is_wrong_with_a_file(tmp_path, data, message):
    (tmp_path / "w.json").write_bytes(data)
    with pytest.raises(BenchError, match=f"w.json: .*{message}"):
        load(tmp_path / "w.json")


def test_whole_numbers_may_have_a_point(workload_file):
    (workload,) = load(workload_file([GOOD | {"shape": [1, 2, 8.0, 8], "kwargs": {"kernel_size": 2.0}}]))
    assert workload.output_shape == (1, 2, 4, 4)


def test_names_a_missing_file(tmp_path):
    with pytest.raises(BenchError, match=r"gone\.json: No such file"):
        load(tmp_path / "gone.json")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"op": "relu"}, "unknown op 'relu'; choose from .*max_pool2d.*grid_sample"),
        ({"op": "conv2d", "kwargs": {"weight": [2, 1, 3, 3]}}, "an object with the keys shape for 'weight'"),
        ({"op": "conv2d", "kwargs": {"weight": {"shape": [2, 0]}}}, "of 'weight' must be a list"),
        ({"op": "conv2d", "kwargs": {"weight": {"shape": [2, 1, 3, 3]}}}, "torch refuses"),
        ({"op": "conv2d", "kwargs": {"weight": {"shape": [2, 2, 1, 3], "values": "box"}}}, "'gaussian', or"),
        ({"op": "conv2d", "kwargs": {"weight": {"shape": [2, 2, 1, 3], "values": [1, 2]}}}, "broadcast"),
        ({"op": "conv2d", "kwargs": {"weight": {"shape": [2, 2, 1, 1], "values": 1e99}}}, "finite"),
        ({"op": "interpolate", "kwargs": {"scale_factor": "2"}}, "'scale_factor' takes numbers"),
        ({"op": "interpolate", "kwargs": {"size": 4, "mode": "lanczos9"}}, "torch refuses"),
        ({"dtype": "float16"}, "--dtype chooses"),
        ({"op": "avg_pool2d", "dtype": "quint8"}, "for max pooling"),
        ({"op": ["max_pool2d"]}, "unknown op"),
        ({"shape": [1, 2, -8, 8]}, "positive integers"),
        ({"shape": [1, 2, 8.5, 8]}, "positive integers"),
        ({"shape": "1x2x8x8"}, "positive integers"),
        ({"shape": [10**30, 1, 8, 8]}, "too large"),
        ({"shape": [8]}, "torch refuses"),
        ({"kwargs": {}}, "kernel_size"),
        ({"kwargs": [2]}, "must be an object"),
        ({"kwargs": {"kernel_size": 2, "strid": 2}}, "strid"),
        ({"kwargs": {"kernel_size": 9}}, "torch refuses"),
        ({"kwargs": {"kernel_size": 2, "stride": 0}}, "torch refuses"),
        ({"kwargs": {"kernel_size": 2, "return_indices": "false"}}, "'return_indices' takes"),
        ({"op": "pad", "kwargs": {"pad": [1, 1]}}, "reflect"),
        ({"op": "adaptive_avg_pool2d", "kwargs": {"output_size": 0}}, "output is empty"),
        ({"kwarg": {}}, "unknown key 'kwarg'"),
    ],
)
def test_names_the_bad_entry(workload_file, change, message):
    with pytest.raises(BenchError, match=rf"(?s)entry 2 \('second'\): .*{message}"):
        load(workload_file([GOOD, GOOD | {"name": "second"} | change]))


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (GOOD, "same name"),
        (3, "expected an object"),
        ({"op": "max_pool2d"}, "missing key 'name'; missing key 'shape'"),
        (GOOD | {"name": ""}, "non-empty string"),
        (GOOD | {"name": "\x1b[2J"}, "control characters"),
    ],
)
def test_numbers_an_entry_without_a_usable_name(workload_file, entry, message):
    with pytest.raises(BenchError, match=f"entry 2.*{message}"):
        load(workload_file([GOOD, entry]))
