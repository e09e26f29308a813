import json

import pytest

from dnnl_ops.bench import BenchError, workloads
from dnnl_ops.bench.case import CHANNELS_LAST, cases_of

GOOD = {"name": "größe", "op": "max_pool2d", "shape": [1, 2, 8, 8], "kwargs": {"kernel_size": 2}}


def test_built_in_cases_leave_out_layouts_that_do_not_exist():
    built_in = workloads.load()
    with_both = {case.workload.name for case in cases_of(built_in, (CHANNELS_LAST,))}
    assert len(built_in) == 30
    assert {workload.name for workload in built_in} - with_both == {
        *("superpoint-nms", "mask-dilation", "box-blur-31"),
        *("m5-audio", "autoformer-trend", "melgan-pad"),
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_reads_files_as_other_editors_save_them(tmp_path, encoding, newline):
    path = tmp_path / "w.json"
    path.write_text(json.dumps([GOOD], indent="\t", ensure_ascii=False), encoding, newline=newline)
    assert workloads.load(path) == [
        workloads.Workload("größe", "max_pool2d", (1, 2, 8, 8), {"kernel_size": 2})
    ]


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
        (b" " * (workloads.MAX_FILE_BYTES + 1), "at most 1 MiB"),
    ],
    ids=range(8),
)
def test_names_what_is_wrong_with_a_file(tmp_path, data, message):
    (tmp_path / "w.json").write_bytes(data)
    with pytest.raises(BenchError, match=f"w.json: .*{message}"):
        workloads.load(tmp_path / "w.json")


def test_whole_numbers_may_have_a_point(workload_file):
    (workload,) = workloads.load(
        workload_file([GOOD | {"shape": [1, 2, 8.0, 8], "kwargs": {"kernel_size": 2.0}}])
    )
    assert workload.output_shape == (1, 2, 4, 4)


def test_names_a_missing_file(tmp_path):
    with pytest.raises(BenchError, match=r"gone\.json: No such file"):
        workloads.load(tmp_path / "gone.json")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"op": "conv2d"}, "unknown op 'conv2d'; choose from .*max_pool2d"),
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
        workloads.load(workload_file([GOOD, GOOD | {"name": "second"} | change]))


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
        workloads.load(workload_file([GOOD, entry]))
