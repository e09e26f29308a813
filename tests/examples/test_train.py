import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = str(Path(__file__).parents[2] / "examples" / "train.py")

pytest.importorskip("sklearn")


def losses(printed):
    return [float(loss) for loss in re.findall(r"loss (\S+)", printed)]


@pytest.mark.usefixtures("dpcpp")
def test_two_processes_on_the_device_reach_stock_cpus_losses(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [SCRIPT, "--device=cpu", "--epochs=3"])
    runpy.run_path(SCRIPT, run_name="__main__")
    stock = capsys.readouterr().out

    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    done = subprocess.run(
        [sys.executable, *torchrun, SCRIPT, "--device=dpcpp", "--epochs=3"],
        env=os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr

    expected = losses(stock)
    assert len(expected) == 3 and expected[-1] < expected[0] / 2 and "max_pool2d" not in stock
    assert losses(done.stdout) == pytest.approx(expected, rel=1e-3)
    assert re.search(r"max_pool2d +backward .* (simd|onednn)", done.stdout)
