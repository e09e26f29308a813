import runpy
import sys
from pathlib import Path

import pytest

import dnnl_ops
from dnnl_ops.native import library

SCRIPT = str(Path(__file__).parents[2] / "examples" / "semantic_search.py")


def search(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [SCRIPT, *map(str, arguments)])
    runpy.run_path(SCRIPT, run_name="__main__")


def test_finds_a_paragraph_that_shares_no_word_with_the_question(tmp_path, monkeypatch, capsys):
    pytest.importorskip("sentence_transformers")
    paragraphs = ["Trains leave from platform two.", "Cats eat fish and mice.", "It rained all day in Oslo."]
    (tmp_path / "notes.txt").write_text("\n\n".join(paragraphs))
    with dnnl_ops.record() as report:
        search(monkeypatch, "What do kittens feed on?", "--text", tmp_path / "notes.txt")
    assert capsys.readouterr().out.endswith("    Cats eat fish and mice.\n")
    assert "plan" in {row.engine for row in report.rows} or library.instruction_set() == "baseline"


@pytest.mark.parametrize(("content", "message"), [(b"\xff", "cannot read"), (b"", "has no paragraph")])
def test_names_a_file_that_it_cannot_search(tmp_path, monkeypatch, capsys, content, message):
    (tmp_path / "notes.txt").write_bytes(content)
    with pytest.raises(SystemExit):
        search(monkeypatch, "--text", tmp_path / "notes.txt")
    assert message in capsys.readouterr().err
