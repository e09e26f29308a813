import signal
import threading

import pytest
import torch

import dnnl_ops
from dnnl_ops import functional
from dnnl_ops.routing.table import Row, table


def test_rows_count_each_kind_of_call():
    input = torch.ones(2, 3, 8, 8, requires_grad=True)
    with dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        for _ in range(3):
            output = functional.max_pool2d(input, 2)
        output.sum().backward()
        functional.pad(torch.ones(2, 5, dtype=torch.int64), (1, 1), "reflect")
    functional.avg_pool2d(input, 2)
    reason = report.rows[-1].reason
    assert reason.startswith("no SIMD kernel for torch.int64: convert")
    assert [(r.op, r.direction, r.shape, r.dtype, r.engine, r.reason, r.calls) for r in report.rows] == [
        ("max_pool2d", "forward", (2, 3, 8, 8), torch.float32, "simd", "", 3),
        ("max_pool2d", "backward", (2, 3, 8, 8), torch.float32, "simd", "", 1),
        ("reflection_pad1d", "forward", (2, 5), torch.int64, "stock", reason, 1),
    ]
    assert all(row.seconds > 0 for row in report.rows)
    header, first, _, last = str(report).splitlines()
    assert header.split() == ["op", "direction", "shape", "dtype", "engine", "calls", "ms", "reason"]
    assert first.split()[:6] == ["max_pool2d", "forward", "2x3x8x8", "float32", "simd", "3"]
    assert last[header.index("reason") :] == reason


def test_a_long_report_is_grouped_by_op_with_the_costliest_first():
    rows = [Row("max_pool2d", "forward", (1, n), torch.float32, "simd", "", 2, n / 1e3) for n in range(30)]
    rows.append(Row("max_pool2d", "forward", (9, 9), torch.int64, "stock", "why", 1, 0.0))
    rows.append(Row("avg_pool2d", "forward", (3, 3), torch.float32, "simd", "", 1, 0.3))
    rows.append(Row("avg_pool2d", "backward", (3, 3), torch.float32, "simd", "", 1, 0.4))
    assert [" ".join(line.split()) for line in table(rows).splitlines()[1:]] == [
        "avg_pool2d backward 3x3 float32 simd 1 400.000",
        "avg_pool2d forward 3x3 float32 simd 1 300.000",
        "max_pool2d forward 1x29 and 29 more float32 simd 60 435.000",
        "max_pool2d forward 9x9 int64 stock 1 0.000 why",
    ]


@pytest.mark.filterwarnings("ignore:.*quantize")
def test_a_reason_says_what_the_user_can_do():
    image = torch.ones(1, 2, 8, 8)
    quantized = torch.quantize_per_tensor(image, 0.1, 0, torch.quint8)
    for input, advice in ((quantized, "dequantize()"), (image.cfloat().conj().imag, "resolve_neg()")):
        with dnnl_ops.record() as report:
            functional.avg_pool2d(input, 2)
        assert advice in report.rows[0].reason


def test_a_signal_handler_may_pool_while_a_call_is_counted(monkeypatch):
    def interrupted(*call):
        monkeypatch.undo()
        signal.raise_signal(signal.SIGUSR1)
        return Row(*call)

    before = signal.signal(signal.SIGUSR1, lambda *_: pool(3))
    monkeypatch.setattr("dnnl_ops.routing.report.Row", interrupted)
    try:
        with dnnl_ops.record() as report:
            pool(2)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert widths(report) == [3, 2]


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
