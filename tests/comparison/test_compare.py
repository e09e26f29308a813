"""The rows, the verdict and the text. Where a test needs a winner, the model itself moves the clock."""

import copy
import itertools
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import dnnl_ops
from dnnl_ops import compare
from dnnl_ops.comparison import contest, survey, trial

STOCK_POOL = F.max_pool2d
IMAGE = (2, 8, 48, 48)


def patched():
    return F.max_pool2d is not STOCK_POOL


def rows(result):
    return {row.way: row for row in result.rows}


def network():
    return nn.Sequential(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2))


@pytest.fixture
def spend(monkeypatch):
    now = [0.0]
    for module in (trial, survey):
        monkeypatch.setattr(module, "perf_counter", lambda: now[0])
    return lambda seconds: now.__setitem__(0, now[0] + seconds)


def test_every_way_runs_a_network_and_the_advice_is_code_that_works(capsys):
    model, x = network().eval(), torch.randn(IMAGE)
    with dnnl_ops.record() as report:
        result = compare(model, x)

    assert [row.way for row in result.rows] == ["stock", "channels_last", "patch", "optimize"]
    for row in result.rows:
        assert (row.reason, row.seconds > 0, row.first_call > 0, row.difference < 1e-5) == (
            "",
            True,
            True,
            True,
        )
    assert "simd" in {row.engine for row in report.rows}
    assert capsys.readouterr() == (f"{result}\n", "")
    names = {"torch": torch, "dnnl_ops": dnnl_ops, "model": model, "x": x}
    expected = model(x)
    exec(result.code, names)
    torch.testing.assert_close(names["model"](names["x"]), expected)


def test_the_fastest_way_wins_and_the_text_ends_with_its_code(spend):
    def function(x):
        spend(0.002 if patched() else 0.008 if x.is_contiguous() else 0.004)
        return F.max_pool2d(x, 3)

    result = compare(function, torch.randn(IMAGE))
    assert result.best == "patch"
    assert str(result).splitlines()[1:] == [
        "way               time  speed-up  first call  difference",
        "stock          8.00 ms     1.00x     8.00 ms           0",
        "channels_last  4.00 ms     2.00x     4.00 ms           0",
        "patch          2.00 ms     4.00x     2.00 ms           0",
        "optimize             -         -           -           -  "
        "not tried: it takes a module, a pipeline or one of their methods, not a function",
        "",
        "Fastest: patch, 4.00x. Use:",
        "    dnnl_ops.patch()",
    ]


@pytest.mark.parametrize("costs", [[0.97], [0.5, 0.5, 1.2], [2]], ids=["small", "unsteady", "slower"])
def test_stock_stays_unless_a_way_wins_by_more_than_the_noise(spend, costs):
    ours = itertools.cycle(costs)
    result = compare(lambda x: spend(next(ours) if patched() else 1) or x + 1, torch.randn(3))
    assert (result.best, result.code) == ("stock", "")
    assert "Nothing helps" in str(result)
    assert ("The lead of patch was not steady" in str(result)) == (len(costs) > 1)


def test_many_rounds_outweigh_a_few_disturbed_ones():
    assert contest.wins([0.8] * 25 + [3] * 6, [1] * 31)
    assert not contest.wins([0.8] * 17 + [1.1] * 14, [1] * 31)


def test_where_nothing_helps_it_names_the_ops_that_take_the_time(spend):
    class Slow(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            spend({"linear": 6, "softmax": 3}.get(func.__name__, 0))
            return super().__torch_function__(func, types, args, kwargs)

    result = compare(lambda x: spend(1) or F.linear(x, x).softmax(1), torch.randn(4, 4).as_subclass(Slow))
    assert str(result).endswith("The time goes to linear 60%, softmax 30%, and 10% to other ops and Python.")


def test_a_fast_way_with_another_answer_is_not_timed_or_chosen(spend):
    result = compare(
        lambda x: spend(0.1 if patched() else 1) or {"y": [x + patched()]}, torch.full((3,), 4.0)
    )
    row = rows(result)["patch"]
    assert (result.best, row.seconds, row.difference) == ("stock", None, 0.25)
    assert row.reason == "another answer: the output['y'][0] differs by 0.25 of its largest value"
    assert row.reason in str(result)


def test_a_way_that_goes_wrong_after_its_first_call_is_found(monkeypatch):
    errors = itertools.count()
    monkeypatch.setattr(torch, "compile", lambda function, backend: lambda x: function(x) + next(errors))
    monkeypatch.setattr("dnnl_ops.comparison.ways.require_torch", lambda _: None)
    result = compare.with_options(compile=True)(torch.relu, torch.ones(3))
    assert rows(result)["compile"].reason.startswith("another answer")


def test_a_way_that_raises_shows_the_cause():
    row = rows(compare(lambda x: x.view(2, -1), torch.randn(IMAGE)))["channels_last"]
    assert row.seconds is None
    assert row.reason.startswith("failed: RuntimeError: view size is not compatible")


def test_a_way_that_raises_while_it_is_timed_leaves_the_others():
    calls = itertools.count()

    def function(x):
        if not x.is_contiguous() and next(calls) == 4:
            raise MemoryError("\x1b[2Jno room\nat all")
        return x + 1

    result = compare(function, torch.randn(IMAGE))
    assert [row.way for row in result.rows if row.seconds] == ["stock", "patch"]
    assert r"failed: MemoryError: \x1b[2Jno room" + "\n" in str(result)


def test_the_models_own_error_is_raised_as_it_is():
    with pytest.raises(RuntimeError, match="to have 8 channels, but got 3"):
        compare(network(), torch.randn(1, 3, 9, 9))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((torch.ones(1), nn.ReLU()), TypeError, "a module or a function first, not Tensor"),
        ((nn.ReLU, torch.ones(1)), TypeError, "not the class ReLU"),
        ((nn.ReLU(), [torch.ones(1, device="meta")]), ValueError, "on the CPU, not on meta"),
        ((nn.Linear(1, 1, device="meta"), torch.ones(1)), ValueError, "on the CPU, not on meta"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        compare(*arguments)


def test_every_keyword_belongs_to_the_model(capsys):
    seen = []
    keywords = {"model": 1, "self": 2, "compile": 3, "train": 4, "quiet": 5}
    result = compare.with_options(quiet=True)(lambda **given: seen.append(given), **keywords)
    assert seen[0] == seen[-1] == keywords
    assert "compile" not in rows(result)
    assert capsys.readouterr() == ("", "")


def test_a_terminal_gets_a_progress_bar(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    compare(torch.relu, torch.ones(3))
    progress = capsys.readouterr().err
    assert all(part in progress for part in ("━", "Checking patch", "Timing"))


def test_a_model_in_training_mode_is_told_to_call_eval():
    assert "call model.eval()" in rows(compare(network(), torch.randn(IMAGE)))["optimize"].reason


@pytest.mark.parametrize("as_function", [False, True])
def test_a_training_step_reaches_our_backward(as_function):
    model = network()
    with dnnl_ops.record() as report:
        subject = (lambda x: model(x).square().mean()) if as_function else model
        result = compare.with_options(train=True)(subject, torch.randn(4, 8, 64, 64))
    assert [row.way for row in result.rows if row.seconds] == ["stock", "channels_last", "patch"]
    assert ("backward", "simd") in {(row.direction, row.engine) for row in report.rows}
    assert all(parameter.grad is None for parameter in model.parameters())


def test_a_training_step_checks_the_gradient():
    def function(x):
        return x + (x - x.detach()) * patched()

    result = compare.with_options(train=True)(function, torch.randn(9, requires_grad=True))
    assert rows(result)["patch"].reason == "another answer: the gradient differs by 1 of its norm"
    with pytest.raises(ValueError, match="requires_grad=True"):
        compare.with_options(train=True)(function, torch.randn(9))


def test_the_compile_backend_runs_on_request(recent_torch):
    with dnnl_ops.record() as report:
        result = compare.with_options(compile=True)(lambda x: F.max_pool1d(x, 9, 1), torch.randn(4, 32, 999))
    row = rows(result)["compile"]
    assert (row.reason, row.difference) == ("", 0)
    assert row.first_call > row.seconds
    assert "simd" in {row.engine for row in report.rows}


def test_the_aten_level_is_advised_where_it_reaches_more(spend, recent_torch):
    def imported_early(x):
        with dnnl_ops.record() as report:
            output = STOCK_POOL(x, 3)
        spend(1 if report.rows else 2)
        return output

    result = compare(imported_early, torch.randn(IMAGE))
    assert result.code == 'dnnl_ops.patch()\ndnnl_ops.patch(level="aten")'


def test_a_call_that_the_patch_leaves_to_stock_does_not_bring_in_the_aten_level(spend):
    result = compare(lambda x: spend(1 if patched() else 2) or F.max_pool2d(x, 2), torch.randn(1, 1, 4, 4))
    assert result.code == "dnnl_ops.patch()"


@pytest.mark.parametrize(("rank", "layout"), [(2, "torch.channels_last"), (3, "torch.channels_last_3d")])
def test_channels_last_converts_weights_and_inputs_of_either_rank(spend, no_optimize, rank, layout):
    def hook(module, inputs, output):
        converted = all(tensor.stride(1) == 1 for tensor in (module.weight, *inputs))
        spend(1 if converted else 2)

    model = getattr(nn, f"Conv{rank}d")(2, 2, 2).eval()
    model.register_forward_hook(hook)
    result = compare(model, torch.randn(1, 2, *[4] * rank))
    assert result.best == "channels_last"
    assert result.code.count(f"memory_format={layout})") == 2


@pytest.mark.parametrize(
    ("model", "shape", "cause"),
    [
        (nn.Conv2d(1, 1, 3, (1, 2), 1), (1, 1, 12, 2), "one output column"),
        (nn.Conv2d(8, 8, (3, 2), 1, (1, 3), (1, 2)), (1, 8, 4, 1), "only padding"),
        (nn.Conv3d(2, 2, 1, padding=(1, 0, 0)), (1, 2, 3, 3, 3), "only padding"),
        (nn.Linear(4, 4), (2, 4), "no weight or argument has 4 or 5 dimensions"),
    ],
)
def test_channels_last_is_not_tried_where_it_may_crash_or_means_nothing(model, shape, cause):
    row = rows(compare(model, torch.randn(shape)))["channels_last"]
    assert row.first_call is None
    assert cause in row.reason


def test_slow_calls_get_the_fewest_rounds_and_quick_ones_the_most(monkeypatch):
    def calls(seconds):
        monkeypatch.setattr(contest, "EFFORT", contest.EFFORT._replace(seconds=seconds))
        seen = []
        compare(lambda: seen.append(None))
        return len(seen)

    timed_ways = 2
    assert calls(1e9) - calls(1e-9) == timed_ways * (contest.EFFORT.rounds - contest.EFFORT.fewest)


class Encoder(nn.Module):
    """Its calls cost less once `optimize` has seen it, and in int8 they are less exact."""

    precision = None

    def __init__(self, spend):
        super().__init__()
        self.spend = spend

    def encode(self, x, scale=1):
        self.spend({None: 4, "float32": 2, "bfloat16": 1.5, "int8": 1}[self.precision])
        y = x * scale + {"bfloat16": 0.01, "int8": 0.04}.get(self.precision, 0)
        return y, y.round().long()


class Pipeline:
    def __init__(self, model):
        self.model = model

    def __call__(self, x):
        return self.model.encode(x)


@pytest.fixture
def marking_optimize(no_optimize, monkeypatch):
    def optimize(owner, precision="float32"):
        fast = copy.deepcopy(owner)
        getattr(fast, "model", fast).precision = precision
        return fast

    monkeypatch.setattr(dnnl_ops, "optimize", optimize)


@pytest.mark.parametrize(
    ("subject", "name"),
    [
        (lambda model: model.encode, "model"),
        (lambda model: partial(model.encode, scale=2), "model"),
        (Pipeline, "pipeline"),
        (lambda model: Pipeline(model).__call__, "pipeline"),
    ],
)
def test_it_finds_the_module_behind_a_method_or_a_pipeline(spend, marking_optimize, subject, name):
    model = Encoder(spend)
    result = compare(subject(model), torch.ones(3))
    assert (result.best, result.code) == ("optimize", f"{name} = dnnl_ops.optimize({name})")
    assert "int8" not in rows(result)
    assert model.precision is None


def test_a_lossy_way_shows_its_difference_and_wins_only_with_the_same_labels(spend, marking_optimize):
    lossy = partial(compare.with_options(lossy=True), Encoder(spend).encode)
    result = lossy(torch.ones(3))
    assert (result.best, result.code) == ("int8", 'model = dnnl_ops.optimize(model, precision="int8")')
    assert [rows(result)[way].difference for way in ("bfloat16", "int8")] == pytest.approx([0.01, 0.04], 1e-3)
    assert "check its accuracy" in str(result)

    result = lossy(torch.full((3,), 1.47))
    assert (result.best, rows(result)["int8"].seconds) == ("bfloat16", 1)
    assert rows(result)["int8"].reason.startswith("another answer: 3 of 3 elements of the output[1] differ")
