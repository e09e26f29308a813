import threading

import torch

import dnnl_ops
from dnnl_ops import functional


def test_rows_count_each_kind_of_call():
    input = torch.ones(2, 3, 8, 8, requires_grad=True)
    with dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        for _ in range(3):
            output = functional.max_pool2d(input, 2)
        output.sum().backward()
        functional.pad(torch.ones(2, 5, dtype=torch.int64), (1, 1), "reflect")
    functional.avg_pool2d(input, 2)
    assert [(r.op, r.direction, r.shape, r.dtype, r.engine, r.reason, r.calls) for r in report.rows] == [
        ("max_pool2d", "forward", (2, 3, 8, 8), torch.float32, "simd", "", 3),
        ("max_pool2d", "backward", (2, 3, 8, 8), torch.float32, "simd", "", 1),
        ("reflection_pad1d", "forward", (2, 5), torch.int64, "stock", "no SIMD kernel for torch.int64", 1),
    ]
    assert all(row.seconds > 0 for row in report.rows)
    header, first, _, last = str(report).splitlines()
    assert header.split() == ["op", "direction", "shape", "dtype", "engine", "calls", "ms", "reason"]
    assert first.split()[:6] == ["max_pool2d", "forward", "2x3x8x8", "float32", "simd", "3"]
    assert last[header.index("reason") :] == "no SIMD kernel for torch.int64"


def test_an_empty_report_says_so():
    with dnnl_ops.record() as report:
        functional.pad(torch.ones(2, 5), (1, 1))
    assert (report.rows, str(report)) == ([], "No call reached dnnl-ops.")


def pool(width):
    functional.avg_pool1d(torch.ones(1, width), 2)


def widths(report):
    return [row.shape[-1] for row in report.rows]


def test_reports_nest():
    with dnnl_ops.record() as outer:
        pool(2)
        with dnnl_ops.record() as inner:
            pool(3)
        pool(4)
    assert (widths(outer), widths(inner)) == ([2, 3, 4], [3])


def test_the_main_threads_report_covers_every_thread_and_anothers_only_its_own():
    reports, turn = [], threading.Barrier(2)

    def worker():
        with dnnl_ops.record() as report:
            pool(2)
            turn.wait()
            turn.wait()
        reports.append(report)

    with dnnl_ops.record() as main:
        thread = threading.Thread(target=worker)
        thread.start()
        turn.wait()
        pool(3)
        turn.wait()
        thread.join()
    assert (widths(main), widths(*reports)) == ([2, 3], [2])
