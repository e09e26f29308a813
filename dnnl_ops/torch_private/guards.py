"""Dynamo's guards and their sources, as plain data: what is looked at, and what must hold of it."""

from enum import Enum, auto
from typing import Any, NamedTuple


class Access(Enum):
    ARGUMENT = auto()
    GLOBAL = auto()
    ATTRIBUTE = auto()
    ITEM = auto()
    KEY = auto()  # of a dictionary, by its position
    TYPE = auto()
    OTHER = auto()


Path = tuple[tuple[Access, Any], ...]  # from an argument or a global of the traced function


class Condition(Enum):
    IDENTITY = auto()  # It is the same object,
    VALUE = auto()  # or an equal one,
    TYPE = auto()  # or one of the same type,
    CODE = auto()  # or a function with the same code.
    KEYS = auto()  # A container has as many items, under the same keys, or still has or lacks `detail`.
    ATTRIBUTE = auto()  # It still has, or lacks, the attribute that `detail` names.
    ALIAS = auto()  # It is what the path in `detail` leads to.
    NO_HOOKS = auto()
    TENSOR = auto()
    GLOBAL_STATE = auto()  # Such as the grad mode, the default dtype and the number of threads.
    OTHER = auto()


class Guard(NamedTuple):
    path: Path | None  # None if it starts anywhere else
    condition: Condition
    detail: Any


_CONDITIONS = {
    name: condition
    for condition, names in {
        Condition.IDENTITY: "ID_MATCH CLASS_MATCH FUNCTION_MATCH MODULE_MATCH BUILTIN_MATCH NN_MODULE",
        Condition.VALUE: "CONSTANT_MATCH EQUALS_MATCH BOOL_MATCH NONE_MATCH",
        Condition.TYPE: "TYPE_MATCH",
        Condition.CODE: "CLOSURE_MATCH",
        Condition.KEYS: "SEQUENCE_LENGTH DICT_KEYS_MATCH DICT_CONTAINS DICT_NOT_CONTAINS",
        Condition.ATTRIBUTE: "HASATTR NOT_PRESENT_IN_GENERIC_DICT",
        Condition.ALIAS: "DUPLICATE_INPUT",
        Condition.NO_HOOKS: "EMPTY_NN_MODULE_HOOKS_DICT",
        Condition.TENSOR: "TENSOR_MATCH",
        Condition.GLOBAL_STATE: "GLOBAL_STATE",
    }.items()
    for name in names.split()
}
_ATTRIBUTES = {
    "ClosureSource": "__closure__",
    "CodeSource": "__code__",
    "TypeDictSource": "__dict__",
    "TypeMROSource": "__mro__",
}


def read_guard(guard: Any, paths: dict[Any, Path | None]) -> Guard:
    """`paths` remembers the sources that were read before."""
    options = getattr(guard.create_fn, "keywords", {})
    detail = (
        path_of(options["source_b"], paths)
        if "source_b" in options
        else options.get("attr", options.get("key"))
    )
    condition = _CONDITIONS.get(guard.inner_create_fn().__name__, Condition.OTHER)
    if condition is Condition.ATTRIBUTE and detail is None:  # torch 2.8 names it in the source.
        condition = Condition.OTHER
    return Guard(path_of(guard.originating_source, paths), condition, detail)


def path_of(source: Any, paths: dict[Any, Path | None] | None = None) -> Path | None:
    paths = {} if paths is None else paths
    if id(source) not in paths:
        paths[id(source)] = _path_of(source, paths)
    return paths[id(source)]


def _path_of(source: Any, paths: dict[Any, Path | None]) -> Path | None:
    from torch._dynamo import source as kinds

    if type(source) is kinds.LocalSource:
        return ((Access.ARGUMENT, source.local_name),)
    if type(source) is kinds.GlobalSource:
        return ((Access.GLOBAL, source.global_name),)
    base = path_of(source.base, paths) if hasattr(source, "base") else None
    if base is None or isinstance(source, kinds.NNModuleSource):
        return base
    if type(source) is kinds.DefaultsSource:
        return (*base, (Access.ATTRIBUTE, source.field), (Access.ITEM, source.idx_key))
    if type(source) is kinds.ConstDictKeySource:
        return (*base, (Access.KEY, source.index))
    if name := _ATTRIBUTES.get(type(source).__name__):
        return (*base, (Access.ATTRIBUTE, name))
    if isinstance(source, kinds.AttrSource | kinds.GenericAttrSource):
        return (*base, (Access.ATTRIBUTE, source.member))
    if isinstance(source, kinds.DictGetItemSource | kinds.GetItemSource) and type(source.index) in (int, str):
        return (*base, (Access.ITEM, source.index))
    return (*base, (Access.TYPE, None) if type(source) is kinds.TypeSource else (Access.OTHER, source))
