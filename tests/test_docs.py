"""The README and the manual: their code samples run, and their links lead somewhere."""

import re
from pathlib import Path

import pytest

import dnnl_ops

ROOT = Path(__file__).parents[1]
PAGES = {
    page: page.read_text(encoding="utf-8") for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
}
SAMPLES = {page: re.findall(r"^```python\n(.*?)^```", text, re.M | re.S) for page, text in PAGES.items()}


def name(page):
    return page.name


@pytest.mark.parametrize("page", [page for page in PAGES if SAMPLES[page]], ids=name)
def test_samples_run_in_order_and_reach_an_engine(page, recent_torch, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level("NOTSET", "dnnl_ops.optimize")  # so that it is put back
    namespace = {"__name__": "sample"}
    with dnnl_ops.record() as report:
        for sample in SAMPLES[page]:
            exec(compile(sample, str(page), "exec"), namespace)
    assert {row.engine for row in report.rows} - {"stock"}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / path).resolve() if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[target], re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], (
                anchor
            )


def test_make_has_every_target_that_a_page_names():
    targets = set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(encoding="utf-8"), re.M))
    named = {
        target for text in PAGES.values() for target in re.findall(r"(?:`|^)make ([a-z][\w-]*)", text, re.M)
    }
    assert {"bench", "test"} <= named <= targets
