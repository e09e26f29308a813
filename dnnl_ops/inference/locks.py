"""The locks of `optimize`. A fork waits for them, so that a child never inherits half a capture."""

import os
import threading

compiling = threading.RLock()  # Dynamo's state belongs to the process.
watching = threading.RLock()  # It is taken after `compiling`.

for _lock in (watching, compiling):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
