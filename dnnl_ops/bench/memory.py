"""How much memory the machine has left, and how much this process has used."""

import resource
from pathlib import Path

from dnnl_ops.bench import BenchError
from dnnl_ops.measure.text import quoted

# A container's limit and use, under cgroup v2 and v1.
CONTAINER_FILES = [
    ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.stat", "anon"),
    ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory/memory.stat", "rss"),
]


def _number(path: str, key: str) -> int:
    rows = (line.split() for line in Path(path).read_text().splitlines())
    return next(int(row[1]) for row in rows if row[0] == key)


def _own(key: str) -> int:
    return 1024 * _number("/proc/self/status", key)


def available() -> int:
    """The bytes that this process can still take without swapping or meeting a limit."""
    room = [1024 * _number("/proc/meminfo", "MemAvailable:")]
    for limit_file, use_file, key in CONTAINER_FILES:
        if Path(limit_file).exists() and (limit := Path(limit_file).read_text().strip()).isdigit():
            room.append(int(limit) - _number(use_file, key))
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    if address_space != resource.RLIM_INFINITY:
        room.append(address_space - _own("VmSize:"))
    return min(room)


def require(name: str, needed: int) -> None:
    """Refuse the workload `name` unless `needed` bytes are available."""
    if needed > (room := available()):
        raise BenchError(
            f"workload {quoted(name)} is too large for memory: checking and timing it takes about "
            f"{needed / 2**30:,.1f} GiB, and {room / 2**30:,.1f} GiB is available"
        )


def resident() -> int:
    return _own("VmRSS:")


def reset_peak() -> None:
    """Start a new reading of `peak`."""
    Path("/proc/self/clear_refs").write_text("5")


def peak() -> int:
    """The most bytes that this process has had resident."""
    return _own("VmHWM:")
