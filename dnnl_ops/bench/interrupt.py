"""Ctrl-C that works even inside a long native call, where Python cannot raise KeyboardInterrupt."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

STATUS = 128 + signal.SIGINT
GRACE_SECONDS = 2.0


@contextmanager
def ending_on_ctrl_c() -> Iterator[None]:
    """End the process with one line on Ctrl-C: by unwinding, or by force if that has not begun in time."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    unwound = threading.Event()

    def watch() -> None:
        with open(reader, "rb", buffering=0) as signals:
            while number := signals.read(1):
                if number[0] == signal.SIGINT and not unwound.wait(GRACE_SECONDS):
                    _say_so()
                    os._exit(STATUS)

    threading.Thread(target=watch, daemon=True).start()
    previous = signal.set_wakeup_fd(writer)
    try:
        yield
    except KeyboardInterrupt:
        _say_so()
        sys.exit(STATUS)
    finally:
        unwound.set()
        signal.set_wakeup_fd(previous)
        os.close(writer)


def _say_so() -> None:
    print("\nInterrupted.", file=sys.stderr, flush=True)
