"""What a user's file says reaches the terminal as text, and cut short."""

import pytest

from dnnl_ops.measure.text import plain

GOOD = {"name": "good", "op": "avg_pool1d", "shape": [1, 2, 9], "kwargs": {"kernel_size": 2}}
# Clears the screen, sets the window's title, does the first again in one byte, and reverses the line.
ESCAPES = "\x1b[2J\x1b]0;title\x07\x9b2J\u202e"


def prints_as_text(output):
    return output.replace("\n", "").isprintable()


@pytest.mark.parametrize("text", [ESCAPES, "x" * 200_000], ids=["escapes", "long"])
@pytest.mark.parametrize(
    "change",
    [
        lambda text: {"name": text, "op": "relu"},
        lambda text: {"name": [text]},
        lambda text: {"op": text},
        lambda text: {text: 1},
        lambda text: {"dtype": text},
        lambda text: {"shape": text},
        lambda text: {"shape": [-1] * len(text)},
        lambda text: {"kwargs": text},
        lambda text: {"kwargs": {"kernel_size": text}},
        lambda text: {"kwargs": {"kernel_size": 2, text: 1}},
        lambda text: {"kwargs": {"kernel_size": [2] * len(text)}},
        lambda text: {"op": "pad", "kwargs": {"pad": [1, 1], "mode": text}},
        lambda text: {"op": "interpolate", "kwargs": {"size": 4, "mode": text}},
        lambda text: {"op": "conv1d", "kwargs": {"weight": {"shape": [2, 2, 1], "values": text}}},
    ],
)
def test_an_error_quotes_any_part_of_an_entry_briefly(bench, workload_file, change, text):
    result = bench("--workloads", workload_file([GOOD | change(text)]))
    assert result.exit_code == 1
    assert "entry 1" in result.stderr
    assert prints_as_text(result.stderr)
    assert len(result.stderr) < 2100


def test_the_cause_survives_a_long_name(bench, workload_file):
    result = bench("--workloads", workload_file([GOOD | {"name": "x" * 300_000, "op": "relu"}]))
    assert "unknown op 'relu'" in result.stderr


def test_a_files_name_and_a_list_of_its_workloads_are_text_too(bench, workload_file, tmp_path):
    many = workload_file([GOOD | {"name": f"\u202e{number}" * 100} for number in range(100)])
    for arguments in ([tmp_path / ESCAPES], [many, "--filter", "nothing"]):
        result = bench("--workloads", *arguments)
        assert result.exit_code == 1
        assert r"\u202e" in result.stderr
        assert len(result.stderr) < 2100


def test_a_run_shows_a_name_briefly_and_saves_it_whole(bench, measured, workload_file):
    name = "\u202e\u2028" + "x" * 300_000
    results, printed = measured("--workloads", workload_file([GOOD | {"name": name}]))
    assert results["cases"][0]["name"] == name
    assert prints_as_text(printed)
    assert len(printed) < 4000


@pytest.mark.parametrize("name", ["größe", "池化 層", "می\u200cشود", "a\\b [red] 'c'"])
def test_ordinary_names_are_unchanged(name):
    assert plain(name) == name
