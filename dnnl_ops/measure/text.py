"""Figures, and text from a user's file, made fit for a terminal, a table or a plot."""

import reprlib
import unicodedata

NAME_LENGTH, MESSAGE_LENGTH = 120, 600
# Control characters, halves of surrogate pairs, unassigned code points, line breaks, and format characters
# such as the one that reverses the rest of a line.
_UNSAFE = ("Cc", "Cs", "Cn", "Zl", "Zp", "Cf")
_JOINERS = "\u200c\u200d"  # Format characters that Persian, Indic scripts and emoji are spelled with.

_short = reprlib.Repr()
_short.maxlevel, _short.maxlist, _short.maxdict, _short.maxstring = 3, 8, 8, 60


def plain(text: str, length: int = MESSAGE_LENGTH) -> str:
    """One line of at most `length` characters, with an escape in place of each that does not print."""
    shown = "".join(
        ascii(character)[1:-1]
        if unicodedata.category(character) in _UNSAFE and character not in _JOINERS
        else character
        for character in text[: length + 1]
    )
    return shown if len(shown) <= length else f"{shown[: length - 3]}..."


def quoted(value: object) -> str:
    """A JSON value as Python writes it, cut short."""
    return plain(_short.repr(value), 2 * NAME_LENGTH)


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def duration(seconds: float) -> str:
    scale, unit = (1e6, "us") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{_digits(seconds * scale)} {unit}"


def times(ratio: float | None) -> str:
    return "-" if ratio is None else f"{_digits(ratio)}x"


def figure(value: float) -> str:
    return f"{value:.4f}" if 0.98 < value < 1 else _digits(value)  # Cosines differ in their last places.


def _digits(value: float) -> str:
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f}"
