"""Python in a forward is not frozen at its first value, and a capture leaves its process as it was."""

import functools
import itertools
import os
import random

import pytest
import torch
from support.networks import Wired, assert_same, check, left_out, planned, unit

import dnnl_ops


def shuffles(self, x):
    order = list(range(8))
    random.shuffle(order)
    return self.a(x)[:, order]


@functools.cache
def noise(size):
    return torch.rand(size)


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (shuffles, "it uses Python's random numbers"),
        (lambda self, x: self.a(x)[:, random.sample(range(8), 2)], "it uses Python's random numbers"),
        (lambda self, x: self.a(x) * self.rng.random(), "it uses Python's random numbers"),
        (lambda self, x: self.a(x) * next(self.steps), "it takes from an iterator"),
        (lambda self, x: self.a(x) * noise(20), "it draws random numbers, and calls a cached function"),
    ],
)
def test_it_runs_as_written_and_its_parts_gain(x, forward, reason):
    model = Wired(forward, a=unit(3), rng=random.Random(1), steps=itertools.count())
    fast = dnnl_ops.optimize(model)
    for seed in range(3):
        results = [(random.seed(seed), module(x).detach())[1] for module in (fast, model)]
        assert_same(*results)
    assert left_out(fast, x) == {"Wired": reason} and planned(fast, x)


def test_the_environment_and_the_number_of_threads(x, monkeypatch):
    model = Wired(lambda self, x: self.a(x) * float(os.getenv("GAIN", "1")))
    fast = check(model, x)
    monkeypatch.setenv("GAIN", "2")
    assert not left_out(check(model, x, fast=fast), x)
    model = Wired(lambda self, x: self.a(x) + torch.get_num_threads())
    fast = check(model, x)
    torch.set_num_threads(torch.get_num_threads() + 1)
    assert planned(check(model, x, fast=fast), x)


@pytest.mark.parametrize("has_effects", [False, True])
def test_an_except_clause_runs_when_an_op_raises(has_effects):
    def forward(self, x):
        if has_effects:
            x += 0.01
        try:
            return self.a(x).sum() + torch.linalg.cholesky(x[0, 0])
        except RuntimeError:
            return torch.zeros(12, 12)

    model, x = Wired(forward), torch.eye(12).repeat(2, 3, 1, 1)
    assert planned(check(model, -x, fast=check(model, x)), x)


def test_side_effects_alone_do_not_end_a_capture(x):
    fast = check(Wired(lambda self, x: self.a(x.add_(1)) + torch.randn(20)), x)
    assert left_out(fast, x).keys() == {"add_", "randn"}


def test_a_squeezed_batch_of_one(x):
    model = Wired(lambda self, x: self.b(y[None] if (y := self.a(x).squeeze()).ndim == 3 else -y))
    for order in ((x, x[:1]), (x[:1], x)):
        fast = dnnl_ops.optimize(model)
        assert all(len(planned(check(model, input, fast=fast), input)) > 1 for input in order)


def test_a_branch_on_a_lazily_traced_mask(x):
    model = Wired(lambda self, x, mask, flag=False: self.a(x) if mask is None and flag else self.a(x) * mask)
    mask = torch.rand(2, 1, 1, 20).expand(2, 1, 16, 20)
    assert not left_out(dnnl_ops.optimize(model), x, mask)


def test_the_compiler_s_stance_does_not_matter(x):
    with torch.compiler.set_stance("force_eager"):
        assert planned(check(Wired(lambda self, x: self.a(x)), x), x)


def test_a_capture_leaves_the_process_alone(python):
    source = """
        import functools, gc, logging, os, random, signal, sys, threading, warnings, weakref
        import torch, torch._dynamo, dnnl_ops
        from torch import nn

        class Model(nn.Sequential):
            def forward(self, x):
                return super().forward(x) * scale()

        @functools.cache  # Dynamo warns of it.
        def scale():
            return 2

        def state():
            return [
                torch.distributions.Distribution._validate_args, torch.compiler.is_compiling(),
                torch.is_grad_enabled(), torch.are_deterministic_algorithms_enabled(),
                torch.get_num_threads(), torch.manual_seed, torch.jit.trace, torch.optim.Adam.step,
                nn.Module.__init__, nn.Module.__setstate__,
                torch.fx._symbolic_trace.Tracer.trace,
                torch.__version__ < "2.13" or torch._dynamo.config.specialize_float,  # 2.8 has one for all.
                sys.getrecursionlimit(), gc.isenabled(), dict(os.environ), logging.root.level,
            ]

        def meanwhile():
            while not done.wait(0.005):
                drawn.extend([random.random(), torch.rand((), dtype=torch.float64).item()])
                states.append(state())
                if len(states) == 40:
                    if not os.fork():
                        signal.alarm(100)
                        with dnnl_ops.record() as report:
                            fast(torch.randn(2, 8, 5, 7))
                        os._exit(report.rows[0].engine != "plan")
                    print("the child planned:", os.wait()[1] == 0)

        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".*fork")
        fast = dnnl_ops.optimize(Model(*(nn.Conv2d(8, 8, 1) for _ in range(8))).eval())
        drawn, states, done, filters = [], [state()], threading.Event(), warnings.filters[:]
        thread = threading.Thread(target=meanwhile)
        thread.start()
        fast(torch.randn(2, 8, 6, 6))
        while len(states) < 60:
            done.wait(0.01)
        done.set(), thread.join()
        has_filters = filters == warnings.filters[-len(filters) :]
        print("the same:", all(each == state() for each in states), has_filters)
        print("no number repeats:", len(set(drawn)) == len(drawn))
        storage = weakref.ref(fast[0].weight.untyped_storage())
        del fast
        gc.collect()
        print("freed:", storage() is None)
    """
    assert python(source).splitlines() == [
        "the child planned: True",
        "the same: True True",
        "no number repeats: True",
        "freed: True",
    ]


def test_a_terminal_is_told_of_a_long_first_call(x, monkeypatch, capsys):
    monkeypatch.setattr("dnnl_ops.inference.capture.tracing._NOTICE_SECONDS", 0)
    check(Wired(lambda self, x: self.a(x)), x)
    assert not capsys.readouterr().err
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    check(Wired(lambda self, x: self.a(x)), x)
    assert capsys.readouterr().err.startswith("dnnl-ops: planning Wired")
