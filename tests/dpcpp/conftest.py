import os
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture(autouse=True)
def _needs_the_device(dpcpp):
    """Also builds the runtime before any test starts a process that needs it."""


@pytest.fixture
def python(tmp_path):
    """Runs a program in a fresh process, which must end cleanly, and returns what it printed."""

    def run(source, *args, **environment):
        script = tmp_path / "program.py"
        script.write_text(textwrap.dedent(source))
        done = subprocess.run(
            [sys.executable, script, *args],
            env=os.environ | {"OMP_NUM_THREADS": "1"} | environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run
