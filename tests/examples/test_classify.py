import runpy
import sys
from pathlib import Path

import pytest

SCRIPT = str(Path(__file__).parents[2] / "examples" / "classify.py")

pytest.importorskip("transformers")
pytest.importorskip("skimage")


def classify(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [SCRIPT, *arguments])
    runpy.run_path(SCRIPT, run_name="__main__")


def test_finds_the_cat_with_stocks_top_five_on_our_engines(device, monkeypatch, capsys):
    classify(monkeypatch, "--device", device.type)
    classes, report, verdict = capsys.readouterr().out.strip().split("\n\n")

    top_five = [line.split(maxsplit=2) for line in classes.splitlines()[1:]]
    assert len(top_five) == 5
    assert "cat" in top_five[0][2]
    for ours, stock, _ in top_five:
        assert float(ours.rstrip("%")) == pytest.approx(float(stock.rstrip("%")), abs=0.011)
    ours = {line.split()[0] for line in report.splitlines() if {"simd", "onednn"} & set(line.split())}
    assert ours == {"conv2d", "max_pool2d", "adaptive_avg_pool2d"}
    assert verdict == f"The top five on {device.type} are stock's."


def test_names_a_file_that_is_no_image(tmp_path, monkeypatch, capsys):
    (tmp_path / "notes.png").write_text("not a picture")
    with pytest.raises(SystemExit) as stop:
        classify(monkeypatch, str(tmp_path / "notes.png"))
    assert stop.value.code == 2
    assert "notes.png" in capsys.readouterr().err
