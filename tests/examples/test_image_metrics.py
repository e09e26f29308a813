import runpy
import sys
from pathlib import Path

import pytest

SCRIPT = str(Path(__file__).parents[2] / "examples" / "image_metrics.py")

pytest.importorskip("skimage")


def score(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [SCRIPT, *arguments])
    runpy.run_path(SCRIPT, run_name="__main__")


def test_the_scores_are_pytorchs_and_come_from_our_kernels(monkeypatch, capsys):
    score(monkeypatch, "--runs", "1")
    scores, report = capsys.readouterr().out.strip("\n").split("\n\n")
    theirs, ours = ([float(word) for word in line.split()[1:4]] for line in scores.splitlines()[1:])
    assert ours == pytest.approx(theirs, abs=2e-4) and all(0.3 < value < 0.95 for value in ours)
    accelerated = {line.split()[0] for line in report.splitlines() if " simd " in line}
    assert {"conv2d", "grid_sample2d"} < accelerated and len(accelerated) >= 4


def test_names_a_file_that_is_no_image(tmp_path, monkeypatch, capsys):
    (tmp_path / "notes.png").write_text("not a picture")
    with pytest.raises(SystemExit):
        score(monkeypatch, str(tmp_path / "notes.png"))
    assert "notes.png" in capsys.readouterr().err
