"""dnnl-ops run."""

import json
import os
import re
import signal
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def start(tmp_path):
    """Saves `source` as program.py, and starts `dnnl-ops run` with the arguments."""

    def start(source, *arguments, **environment):
        (tmp_path / "program.py").write_text(textwrap.dedent(source))
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-m", "dnnl_ops", "run", *arguments]
        return subprocess.Popen(command, cwd=tmp_path, env=os.environ | environment, text=True, **pipes)

    return start


@pytest.fixture
def run(start):
    def run(*arguments, **environment):
        process = start(*arguments, **environment)
        out, err = process.communicate("typed", timeout=600)
        return process.returncode, out, err

    return run


@pytest.mark.parametrize("program", [["program.py"], ["-m", "program"]])
def test_the_program_keeps_its_arguments_name_path_and_input(run, tmp_path, program):
    source = """
        import json, sys, __main__
        print(json.dumps([sys.argv[1:], __name__, __main__.__file__, sys.path[0], input()]))
    """
    arguments = ["--report", "--device", "x y", "--", "-m", "--help", "", "$HOME*"]
    code, out, err = run(source, *program, *arguments)
    assert json.loads(out) == [arguments, "__main__", str(tmp_path / "program.py"), str(tmp_path), "typed"]
    assert (code, err) == (0, "")


@pytest.mark.parametrize("source", ["raise SystemExit(7)", "raise SystemExit('why')", "raise EOFError('x')"])
def test_it_ends_as_under_python(run, tmp_path, source):
    ours = run(source, "program.py")
    plain = subprocess.run([sys.executable, "program.py"], cwd=tmp_path, capture_output=True, text=True)
    assert ours == (plain.returncode, plain.stdout, plain.stderr)


@pytest.mark.parametrize(
    ("sent", "code"),
    [(signal.SIGINT, -signal.SIGINT), (signal.SIGTERM, -signal.SIGTERM), (signal.SIGUSR1, 5)],
)
def test_signals_reach_the_program(start, sent, code):
    source = """
        import signal, sys, time
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
        signal.signal(signal.SIGUSR1, lambda *_: sys.exit(5))
        print("ready", flush=True)
        time.sleep(600)
    """
    process = start(source, "program.py")
    assert process.stdout.readline() == "ready\n"
    process.send_signal(sent)
    process.communicate(timeout=300)
    assert process.returncode == code


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.py"], "absent.py"),
        (["-m", "absent"], "No module named absent"),
        (["--reprot", "program.py"], "--reprot"),
        (["--device", "cuda", "program.py"], "dpcpp"),
        (["--only", "pools", "program.py"], "pooling, padding, filters, convolution, resampling"),
        ([], "SCRIPT"),
    ],
)
def test_a_bad_command_names_its_cause(run, arguments, cause):
    code, out, err = run("print('ran')", *arguments)
    assert code != 0 and out == "" and cause in err and "Traceback" not in err


@pytest.mark.parametrize("own_hook", [None, "print('hook'); mine = 1", "import absent"])
def test_the_program_finds_the_modules_that_python_gives_it(run, tmp_path, own_hook):
    (tmp_path / "app").mkdir()
    (tmp_path / "site").mkdir()
    if own_hook:
        (tmp_path / "site" / "sitecustomize.py").write_text(own_hook)
    for name in ("json", "enum", "typing", "contextlib"):
        (tmp_path / "app" / f"{name}.py").write_text("mine = 1")
    source = """
        import sys
        print(sorted(sys.modules.keys() - sys.builtin_module_names), sys.path)
        for name in ("json", "enum", "typing", "contextlib", "sitecustomize"):
            try:
                print(name, hasattr(__import__(name), "mine"))
            except ImportError as error:
                print(error)
    """
    (tmp_path / "app" / "main.py").write_text(textwrap.dedent(source))
    path = {"PYTHONPATH": str(tmp_path / "site")}
    plain = subprocess.run(
        [sys.executable, "app/main.py"], cwd=tmp_path, env=os.environ | path, capture_output=True, text=True
    )
    code, out, err = run("", "--report", "app/main.py", **path)
    assert code == 0 and "json True" in out
    assert out.endswith(plain.stdout) and plain.stderr in err  # The launcher's own start may print first.


def test_a_child_is_patched_unless_it_ignores_the_environment(run):
    source = """
        import subprocess, sys

        waiting = "import sys; print(any(type(finder).__name__ == 'Hook' for finder in sys.meta_path))"
        for flag in ("-u", "-s", "-E", "-I", "-S"):
            subprocess.run([sys.executable, flag, "-c", waiting], check=True)
    """
    assert run(source, "program.py") == (0, "True\nTrue\nFalse\nFalse\nFalse\n", "")


def test_the_report_ends_a_failing_run_and_torch_sees_the_programs_environment(run):
    source = """
        import os
        os.environ["OMP_NUM_THREADS"] = "1"
        import torch
        from torch.nn.functional import avg_pool2d, max_pool2d

        print(torch.get_num_threads(), hasattr(torch, "dpcpp"))
        max_pool2d(torch.randn(2, 8, 64, 64), 3)
        avg_pool2d(torch.ones(1, 4, 4, dtype=torch.int64), 2)
        raise ValueError("late")
    """
    code, out, err = run(source, "--report", "program.py", OMP_NUM_THREADS="2")
    assert (code, out) == (1, "1 False\n")
    assert re.search(r"ValueError: late\n(?s:.*)max_pool2d +forward +2x8x64x64 +float32 +(simd|onednn)", err)
    assert re.search(r"avg_pool2d +forward +1x4x4 +int64 +stock .*int64", err)
    assert "1 of 2 calls were accelerated" in err and "time goes elsewhere" in err


def test_the_report_covers_workers_even_when_they_are_killed(run, tmp_path):
    source = """
        import multiprocessing, os, signal, torch
        import torch.nn.functional as F

        def pool(index):  # A tensor would come back through a socket, for which TMPDIR is too long a path.
            return F.max_pool2d(torch.ones(3, 128, 128), 3).numel()

        def killed():
            F.avg_pool2d(torch.ones(3, 128, 128), 3)
            os.kill(os.getpid(), signal.SIGKILL)

        F.max_pool2d(torch.ones(3, 256, 256), 3)
        for _ in torch.utils.data.DataLoader(range(6), num_workers=2, collate_fn=pool):
            pass
        child = multiprocessing.get_context("fork").Process(target=killed)
        child.start()
        child.join()
    """
    (tmp_path / "temporary").mkdir()
    code, _, err = run(source, "--report", "program.py", TMPDIR=str(tmp_path / "temporary"))
    assert code == 0 and "8 of 8 calls were accelerated" in err and "3 worker processes ran" in err
    assert re.search(r"max_pool2d +forward +3x128x128 +float32 +simd +6 ", err)
    assert len(re.findall(r"\(\d+\.\d%\)\. Estimated time saved: -?\d", err)) == 2
    assert not list((tmp_path / "temporary").glob("dnnl-ops*"))


def test_only_patches_the_named_families(run):
    source = """
        import torch, torch.nn.functional as F
        x = torch.ones(8, 8, 64, 64)
        F.max_pool2d(x, 2), torch.max_pool2d(x, 2), F.pad(x, (1, 1, 1, 1), "circular")
    """
    code, _, err = run(source, "--only", "padding, filters", "--report", "program.py")
    assert code == 0 and "1 of 1 calls" in err and "circular_pad2d" in err


@pytest.mark.usefixtures("dpcpp")
def test_the_device_and_the_patch_reach_child_processes(run):
    source = """
        from dnnl_ops import options  # before torch
        import subprocess, sys, torch

        x = torch.randn(2, 8, 64, 64, device="dpcpp", requires_grad=True)
        with options(strict=True):
            torch.max_pool2d(x, 3).sum().backward()
            torch.max_pool3d(x.detach().cpu(), 2)
        print(x.grad.device, flush=True)
        if not sys.argv[1:]:
            subprocess.run([sys.executable, __file__, "child"], check=True)
    """
    code, out, err = run(source, "--device", "dpcpp", "--report", "program.py", OMP_NUM_THREADS="1")
    assert (code, out) == (0, "dpcpp:0\ndpcpp:0\n")
    assert "6 of 6 calls were accelerated" in err and "1 worker process ran" in err


@pytest.mark.usefixtures("recent_torch")
def test_a_device_that_cannot_be_built_stops_the_program_with_the_reason(run, tmp_path):
    environment = {"CXX": "no-such-compiler", "DNNL_OPS_CACHE_DIR": str(tmp_path)}
    code, out, err = run("import torch; print('ran')", "--device", "dpcpp", "program.py", **environment)
    assert (code, out) == (1, "") and "no C++ compiler" in err and "Traceback" not in err


@pytest.mark.usefixtures("dpcpp")
def test_a_torchvision_script_that_knows_nothing_of_us_trains_on_the_device(run, tmp_path):
    pytest.importorskip("torchvision")
    source = """
        import sys, torch, torchvision
        from torchvision import datasets, transforms

        device = torch.device(sys.argv[1])
        torch.manual_seed(0)
        images = datasets.FakeData(12, (3, 48, 48), 4, transforms.ToTensor())
        model = torchvision.models.squeezenet1_1(num_classes=4).to(device)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
        for batch, labels in torch.utils.data.DataLoader(images, 4, shuffle=True, num_workers=1):
            loss = torch.nn.functional.cross_entropy(model(batch.to(device)), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(loss.item())
    """
    code, out, err = run(source, "--device", "dpcpp", "--report", "program.py", "dpcpp")
    stock = subprocess.check_output([sys.executable, "program.py", "cpu"], cwd=tmp_path, text=True)
    assert code == 0, err
    assert list(map(float, out.split())) == pytest.approx(list(map(float, stock.split())), rel=1e-4)
    assert set(re.findall(r"max_pool2d +(forward|backward) .* simd", err)) == {"forward", "backward"}
