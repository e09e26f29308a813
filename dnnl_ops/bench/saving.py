"""The results file, and writing files so that a failure leaves the old ones whole."""

import json
import os
import shutil
import uuid
from dataclasses import asdict
from pathlib import Path
from typing import Any

from dnnl_ops.bench import BenchError
from dnnl_ops.bench.results import Row, groups, summaries

FORMAT_VERSION = 1


def document(head: dict[str, Any], rows: list[Row]) -> bytes:
    """The results file, as docs/benchmark.md describes it."""
    cases = [
        {
            "name": row.name,
            "layout": row.layout,
            "direction": row.direction,
            **row.details,
            "results": {name: _describe_result(row, name) for name in row.results},
        }
        for row in rows
    ]
    summary = [
        {"layout": layout, "direction": direction, **asdict(line)}
        for (layout, direction), group in groups(rows, by_family=False).items()
        for line in summaries(group)
    ]
    by_family = [
        {"layout": layout, "direction": direction, "family": family, **asdict(line)}
        for (layout, direction, family), group in groups(rows).items()
        for line in summaries(group)
        if family
    ]
    body = {"cases": cases, "summary": summary, "families": by_family, "targets": []}
    return (json.dumps({"format_version": FORMAT_VERSION, **head, **body}, indent=1) + "\n").encode()


def _describe_result(row: Row, name: str) -> dict[str, Any]:
    result = row.results[name]
    timing = result.timing
    return {
        "role": result.role,
        "seconds": timing and timing.seconds,
        "spread": timing and timing.spread,
        "speedup": row.speedup(name),
        "engine": result.engine,
        "note": result.note,
        "first_call": result.first_call,
        "lossy": result.lossy,
        "figures": result.figures,
        "samples": timing.samples if timing else [],
    }


def _is_stream(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()


def require_writable(path: Path) -> None:
    """Fail before a run, not after it."""
    if _is_stream(path):
        return
    folder = path.resolve().parent
    if path.is_dir():
        raise BenchError(f"cannot write {path}: it is a directory")
    if not folder.is_dir():
        raise BenchError(f"cannot write {path}: there is no directory {folder}")
    if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise BenchError(f"cannot write {path}: permission denied")


def write(path: Path, data: bytes) -> None:
    """Give `path` all of `data`, or leave it as it was."""
    try:
        if _is_stream(path):
            path.write_bytes(data)
            return
        target = path.resolve()
        draft = target.with_name(f".dnnl-ops-{uuid.uuid4().hex}")
        try:
            draft.write_bytes(data)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise BenchError(f"cannot write {path}: {error.strerror}") from None
