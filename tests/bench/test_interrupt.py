import subprocess
import sys

DEAF = """
import signal, threading
from dnnl_ops.bench import interrupt

signal.signal(signal.SIGINT, lambda *_: None)  # As in a native call, no exception arrives.
interrupt.GRACE_SECONDS = 0.01
with interrupt.ending_on_ctrl_c():
    signal.raise_signal(signal.SIGINT)
    threading.Event().wait(300)
"""


def test_ends_a_run_that_does_not_return_to_python():
    result = subprocess.run([sys.executable, "-c", DEAF], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (130, "\nInterrupted.\n")
