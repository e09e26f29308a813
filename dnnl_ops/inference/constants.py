"""A graph's constants: the model's own tensors, and what is computed from those alone."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from dnnl_ops.inference.weights import Weight


class Computed:
    """A call that is made when a plan is built. Equal ones share a packed copy, across graphs too."""

    def __init__(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        self.weights: tuple[Weight, ...] = tuple(dict.fromkeys(_weights_in((args, tuple(kwargs.values())))))
        self._key = function, _key(args), _key(tuple(kwargs.items()))
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Computed) and self._key == other._key

    def __repr__(self) -> str:
        return f"{self.function.__name__.strip('_')}({', '.join(map(repr, self.weights))})"


Constant: TypeAlias = Weight | Computed


def evaluate(value: Any) -> Any:
    """What a constant holds now. Anything else stands for itself."""
    if type(value) is tuple:
        return tuple(map(evaluate, value))
    if isinstance(value, Computed):
        return value.function(
            *evaluate(value.args), **{name: evaluate(x) for name, x in value.kwargs.items()}
        )
    return value.tensor if isinstance(value, Weight) else value


def _weights_in(value: Any) -> Iterator[Weight]:
    if type(value) is tuple:
        for item in value:
            yield from _weights_in(item)
    elif isinstance(value, Constant):
        yield from value.weights if isinstance(value, Computed) else [value]


def _key(value: Any) -> Any:
    """1, 1.0 and True are equal in Python, and so are both zeros."""
    if type(value) is tuple:
        return tuple(map(_key, value))
    return (repr(value), None) if isinstance(value, int | float) else value
