"""Reading a user's JSON file, with errors that say what to change."""

import json
from collections import Counter
from pathlib import Path

from dnnl_ops.bench import BenchError
from dnnl_ops.measure.text import quoted


def read(path: Path, kind: str, most_mebibytes: int) -> object:
    try:
        with path.open("rb") as file:
            data = file.read(most_mebibytes * 2**20 + 1)
    except OSError as error:
        raise BenchError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > most_mebibytes * 2**20:
        raise BenchError(f"{path}: a {kind} file may hold at most {most_mebibytes} MiB")
    try:
        return json.loads(data, object_pairs_hook=_without_repeats, parse_float=_number)
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            raise BenchError(f"{path}: the file is empty") from None
        raise BenchError(
            f"{path}: not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}, "
            f"which reads {error.doc[error.pos : error.pos + 30]!r}. "
            "JSON has straight double quotes, no comments, and no comma after the last item."
        ) from None
    except UnicodeDecodeError as error:
        raise BenchError(f"{path}: unknown text encoding; save the file as UTF-8 ({error})") from None
    except (ValueError, RecursionError) as error:
        raise BenchError(f"{path}: not valid JSON: {error}") from None


def _number(text: str) -> float:
    """Some tools save 3 as 3.0."""
    value = float(text)
    return int(value) if value.is_integer() and abs(value) <= 2**53 else value


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{quoted(key)} is given {count} times in {quoted(dict(pairs))}")
    return dict(pairs)
