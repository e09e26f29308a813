"""Sizes that vary from call to call, as polynomials.

sympy, in which Dynamo keeps them, takes a hundred times as long over the strides of a plan. An atom is any
Python expression for an integer, so `str(size)` is code that computes it. `==` says whether two sizes are
always equal.
"""

from collections.abc import Iterable
from typing import Any, TypeAlias

Monomial = tuple[str, ...]  # its atoms, sorted
Size: TypeAlias = "int | Polynomial"
Shape: TypeAlias = "tuple[int | Polynomial, ...]"


class Polynomial:
    """Never a constant: arithmetic gives an int for that."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms, self._hash = terms, hash(frozenset(terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __repr__(self) -> str:
        ordered = sorted(self.terms.items(), key=lambda term: _precedence(term[0]), reverse=True)
        products = (
            "*".join(atoms if count == 1 and atoms else (str(count), *atoms)) for atoms, count in ordered
        )
        return "+".join(products).replace("+-", "-")

    def __add__(self, other: Size) -> Size:
        return _sum([*self.terms.items(), *_terms(other).items()])

    def __mul__(self, other: Size) -> Size:
        if other == 1:
            return self
        theirs = _terms(other).items()
        return _sum((tuple(sorted(a + b)), m * n) for a, m in self.terms.items() for b, n in theirs)

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    __radd__, __rmul__ = __add__, __mul__


def atom(expression: str) -> Polynomial:
    return Polynomial({(expression if expression.isidentifier() else f"({expression})",): 1})


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total *= size
    return total


def quotient(dividend: Size, divisor: Size) -> "Size | None":
    """The size that always gives the dividend when it is multiplied by the divisor, if there is one."""
    if isinstance(dividend, int) and isinstance(divisor, int):
        return None if dividend % divisor else dividend // divisor
    leading = max(_terms(divisor), key=_precedence)
    factor = _terms(divisor)[leading]
    result: Size = 0
    while dividend != 0:
        highest = max(_terms(dividend), key=_precedence)
        atoms, (count, rest) = list(highest), divmod(_terms(dividend)[highest], factor)
        if rest or any(atoms.count(x) < leading.count(x) for x in leading):
            return None
        for x in leading:
            atoms.remove(x)
        term = _sum([(tuple(atoms), count)])
        result, dividend = result + term, dividend - term * divisor
    return result


def nominal(size: Size) -> int:
    """A stand-in by which to sort strides: a multiple of a size comes after it."""
    return sum(abs(count) << 12 * len(atoms) for atoms, count in _terms(size).items())


def is_negative(size: Size) -> bool:
    """As far as its form shows."""
    return all(count < 0 for count in _terms(size).values())


def is_static(values: Iterable[Any]) -> bool:
    """Whether none is a polynomial, at any depth of tuples."""
    return all(is_static(x) if type(x) is tuple else type(x) is not Polynomial for x in values)


def _terms(size: Size) -> dict[Monomial, int]:
    return size.terms if isinstance(size, Polynomial) else {(): size}


def _precedence(atoms: Monomial) -> tuple[int, Monomial]:
    return len(atoms), atoms


def _sum(terms: Iterable[tuple[Monomial, int]]) -> Size:
    total: dict[Monomial, int] = {}
    for atoms, count in terms:
        total[atoms] = total.get(atoms, 0) + count
    total = {atoms: count for atoms, count in total.items() if count}
    return Polynomial(total) if any(total) else total.get((), 0)
