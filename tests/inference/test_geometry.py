"""The quick form of benchmarks/geometry_fuzz.py."""

import re
import runpy
from pathlib import Path

FUZZ = Path(__file__).parents[2] / "benchmarks" / "geometry_fuzz.py"


def test_random_convolutions_in_a_child_process(isa):
    first = {"avx2": 0, "avx512": 40}[isa]
    is_well, text = runpy.run_path(str(FUZZ))["fuzz"](isa, range(first, first + 40))
    assert is_well, text
    assert int(re.fullmatch(rf"{isa}: (\d+) of 40 ran in plans", text)[1]) > 30
