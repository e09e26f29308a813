"""Patches come and go in any order, from any thread, and beside other libraries' patches."""

import functools
import itertools
import sys
import threading

import pytest
import torch
import torch.nn.functional as F

import dnnl_ops
from dnnl_ops.entrances import override

IMAGE = torch.arange(16.0).view(1, 1, 4, 4)


def patched():
    """The ops that reach us."""
    with dnnl_ops.record() as report:
        F.avg_pool2d(IMAGE, 2), F.pad(IMAGE, (1, 1, 1, 1), "reflect")
    return {row.op for row in report.rows}


BOTH = {"avg_pool2d", "reflection_pad2d"}


def test_only_names_the_families(level):
    with dnnl_ops.patch(level, only=["padding"]):
        assert patched() == {"reflection_pad2d"}
        with dnnl_ops.patch(level, only="pooling"):
            assert patched() == BOTH
        assert patched() == {"reflection_pad2d"}
    with dnnl_ops.patch(level, only=[]):
        assert not patched()


def test_an_unknown_family_lists_the_good_ones():
    with pytest.raises(
        ValueError, match="'pools', but must be one of: pooling, padding, filters, convolution, resampling"
    ):
        dnnl_ops.patch(only=["padding", "pools"])
    assert not patched()


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_blocks_may_end_in_any_order(order, level):
    before, blocks = dict(vars(F)), []
    for _ in order:
        blocks.append(dnnl_ops.patch(level))
        blocks[-1].__enter__()
    for index in order:
        assert patched() == BOTH
        blocks[index].__exit__(None, None, None)
    assert not patched() and all(vars(F)[name] is value for name, value in before.items())


def test_a_block_leaves_another_threads_patch(level):
    with dnnl_ops.patch(level):
        thread = threading.Thread(target=dnnl_ops.patch, args=(level, ["padding"]))
        thread.start()
        thread.join()
    assert patched() == {"reflection_pad2d"}


@pytest.mark.usefixtures("recent_torch")
def test_kernels_come_and_go_while_threads_are_inside_them(python):
    source = """
        import threading, time, torch, dnnl_ops
        from concurrent.futures import ThreadPoolExecutor

        x, done = torch.randn(2, 16, 48, 48), threading.Event()
        expected = torch.max_pool2d(x, 3, 2, 1)

        def work():
            while not done.is_set():
                assert torch.equal(torch.max_pool2d(x, 3, 2, 1), expected)

        with dnnl_ops.record() as report, ThreadPoolExecutor(3) as threads:
            workers = [threads.submit(work) for _ in range(3)]
            for _ in range(25):
                with dnnl_ops.patch("aten", ["pooling"]):
                    time.sleep(0.002)
            done.set()
        print([worker.result() for worker in workers], {row.engine for row in report.rows})
    """
    assert python(source) == "[None, None, None] {'simd'}\n"


class Interrupt:
    """Raises KeyboardInterrupt at the nth line that the patch's own modules run."""

    def __init__(self, line):
        self.left = line

    def __call__(self, frame, event, argument):
        if not frame.f_code.co_filename.endswith(("standin.py", "aten.py", "override.py")):
            return None
        self.left -= event == "line"
        if self.left == 0:
            self.left = -1
            raise KeyboardInterrupt
        return self

    def run(self, function):
        before = sys.gettrace()
        sys.settrace(self)
        try:
            function()
        except KeyboardInterrupt:
            return True
        finally:
            sys.settrace(before)
        return False


@pytest.mark.parametrize("ending", [False, True], ids=["patch", "unpatch"])
def test_ctrl_c_leaves_nothing_behind(ending, level):
    def kernels():
        names = ("avg_pool2d", "avg_pool2d_backward", "reflection_pad2d") if level == "aten" else ()
        return [repr(torch.library.get_kernel(f"aten::{name}", "CPU")) for name in names], dict(vars(F))

    before, start = kernels(), functools.partial(dnnl_ops.patch, level, ["pooling", "padding"])
    for line in itertools.count(1, 97 if level == "aten" else 7):
        if ending:
            start()
        if not Interrupt(line).run(dnnl_ops.unpatch if ending else start):
            break
        assert not patched() and kernels() == before
    assert line > 1


@pytest.mark.parametrize("when", ["before", "between", "during"])
def test_another_librarys_function_stays(when, monkeypatch):
    def install_theirs():
        beneath = F.avg_pool2d
        monkeypatch.setattr(F, "avg_pool2d", functools.wraps(beneath)(lambda *args: -beneath(*args)))
        return F.avg_pool2d

    original = F.avg_pool2d
    if when == "between":
        with dnnl_ops.patch():
            pass
    theirs = None if when == "during" else install_theirs()
    with dnnl_ops.patch():
        theirs = theirs or install_theirs()
        assert F.avg_pool2d(IMAGE, 4) == -7.5
    assert F.avg_pool2d is theirs and F.avg_pool2d(IMAGE, 4) == -7.5 and not patched()
    monkeypatch.undo()
    dnnl_ops.unpatch()
    assert F.avg_pool2d is original


@pytest.fixture
def foreign_kernel(recent_torch):
    """Overrides avg_pool2d's CPU kernel with one that negates the kernel beneath it. Gives its remover."""

    def install():
        beneath, library = (
            torch.library.get_kernel("aten::avg_pool2d", "CPU"),
            torch.library.Library("aten", "IMPL"),
        )
        library.impl("avg_pool2d", lambda *call: -beneath.call_boxed(*call), "CPU", with_keyset=True)
        libraries.append(library)

    libraries = []
    yield install, lambda: override.withdraw(libraries.pop())
    for library in libraries:
        override.withdraw(library)


@pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")
def test_stock_is_whichever_kernel_lies_beneath_ours(foreign_kernel):
    install, remove = foreign_kernel
    with dnnl_ops.patch("aten"):
        pass
    install()
    dnnl_ops.disable_auto_dnnl()
    with dnnl_ops.patch("aten"):
        assert F.avg_pool2d(IMAGE, 4) == -7.5
        remove()
        assert F.avg_pool2d(IMAGE, 4) == 7.5
        assert patched() == BOTH


@pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")
def test_a_kernel_that_calls_ours_outlives_the_patch(foreign_kernel):
    install, remove = foreign_kernel
    with dnnl_ops.patch("aten"):
        install()
    assert F.avg_pool2d(IMAGE, 4) == -7.5 and not patched()
    remove()
    assert F.avg_pool2d(IMAGE, 4) == 7.5 and not patched()
