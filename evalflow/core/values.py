"""Users' values: converting them to JSON or text, copying them, and reading durations."""

import copy
import dataclasses
import io
import json
import marshal
import math
import operator
import pickle
import re
from collections import deque
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from enum import Enum
from numbers import Real
from types import SimpleNamespace
from typing import Any, TypeVar, cast

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from evalflow.core.errors import ConfigError
from evalflow.core.source import is_users

T = TypeVar("T")

SCALARS = {str, int, float, bool, bytes, type(None)}
_MUTABLE = (dict, list, deque)
_MANY = 100
"""Items from which a collection of plain data is copied more quickly by `pickle`."""
_DEEPEST = 60
_SURROGATE = re.compile("[\ud800-\udfff]")
_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:e[-+]?[0-9]{1,3})?")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class Cell(str):
    """The text of a table's cell. A table has no types, so it may stand for a number or a bool."""

    __slots__ = ()


class TableObject(dict[Any, Any]):
    """An object from a column of objects, where a null may stand for a key that the row lacks.

    Parquet gives every object in a column the same keys.
    """

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mapping) and without_nulls(self) == without_nulls(other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def without_nulls(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: value for key, value in mapping.items() if value is not None}


def spelt(text: str) -> bool | Decimal | None:
    """The bool or the number that a text spells, if any. "007" is a code, not a number."""
    text = text.strip().lower()
    return Decimal(text) if _DECIMAL.fullmatch(text) else {"true": True, "false": False}.get(text)


def spells(text: str, value: object) -> bool:
    """Whether a text spells this bool or number, as "19.90" does 19.9."""
    meant, actual = spelt(text), spelt(as_text(value))
    return meant is not None and type(meant) is type(actual) and meant == actual


def is_number(value: object) -> bool:
    """Whether it is a real number of any type. A bool is not."""
    return isinstance(value, Real | Decimal) and not isinstance(value, bool)


def is_blank(value: object) -> bool:
    """Whether it is `None`, or a text of nothing but white space."""
    return value is None or (isinstance(value, str) and not value.strip())


def is_dataclass_instance(value: object) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def encodable(text: str) -> str:
    """The text without lone surrogates, which no file or database accepts."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def to_jsonable(value: object, text: Callable[[str], str] = encodable) -> Any:
    """A copy of any value in strict JSON's types, with each string put through `text`.

    It never raises and never consumes an iterator. What has no JSON form becomes its repr.
    """
    return _convert(value, text, ())


def is_built_in(value: Any) -> bool:
    """Whether it is only data of built-in types. This is far quicker than a walk in Python."""
    try:
        return bool(marshal.dumps(value))
    except ValueError:
        return False


def identical(one: Any, other: Any) -> bool:
    """Whether two values are surely the same data. `==` alone would take `True` for 1."""
    try:
        # In later versions, the bytes depend on which objects are shared.
        return one is other or (one == other and marshal.dumps(one, 2) == marshal.dumps(other, 2))
    except Exception:  # an array, a cycle, or an object of another type
        return False


def to_jsonable_again(value: Any, before: Any) -> Any:
    """As `to_jsonable`, but it reuses the parts of an earlier result that are still the same."""
    if type(value) is not type(before) or type(value) not in (dict, list):
        return to_jsonable(value)
    if identical(value, before):
        return before
    if isinstance(value, list):
        return [*map(to_jsonable_again, value, before), *to_jsonable(value[len(before) :])]
    texts = (key if type(key) is str else as_text(key) for key in value)
    pairs = zip(texts, value.values(), strict=True)
    return {key: to_jsonable_again(item, before.get(key)) for key, item in pairs}


def from_json(value: Any) -> Any:
    """The object or array that a text holds. Anything else, broken JSON too, is left as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def as_text(value: object) -> str:
    """Text as it is, and anything else as compact JSON."""
    safe = to_jsonable(value)
    return safe if isinstance(safe, str) else _compact(safe)


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def preview(value: object, most: int = 80) -> str:
    """A value on one short line, for a message. Text keeps its quotes, so "7" differs from 7."""
    return shorten(_compact(to_jsonable(value, lambda text: encodable(text[:most]))), most)


def count(number: int, noun: str) -> str:
    """`1 case`, `2,000 cases`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _compact(safe: object) -> str:
    return json.dumps(safe, ensure_ascii=False, separators=(",", ":"))


def _convert(value: Any, text: Callable[[str], str], parents: tuple[int, ...]) -> Any:
    if type(value) is str:
        return text(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, Enum):
        return _convert(value.value, text, parents)
    if isinstance(value, str):
        return text(str(value))
    if isinstance(value, int):
        # Python refuses to write the digits of a larger one.
        return int(value) if value.bit_length() < 10_000 else text(hex(value))
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if id(value) in parents or len(parents) >= _DEEPEST:
        return "…"
    try:
        return _convert_object(value, text, (*parents, id(value)))
    except Exception:
        return f"<{type(value).__name__}>"


def _convert_object(value: Any, text: Callable[[str], str], parents: tuple[int, ...]) -> Any:
    def inner(item: object) -> Any:
        return _convert(item, text, parents)

    if isinstance(value, Mapping):
        return {
            encodable(text(key)) if type(key) is str else as_text(inner(key)): inner(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    if isinstance(value, Set):
        return sorted(map(inner, value), key=_compact)
    if isinstance(value, BaseModel):
        return inner(value.model_dump(warnings=False))
    if is_dataclass_instance(value):
        shown = (field.name for field in dataclasses.fields(value) if field.repr)
        return {name: inner(getattr(value, name)) for name in shown}
    if isinstance(value, bytes | bytearray):
        return text(value.decode(errors="backslashreplace"))
    if hasattr(value, "__array__") and hasattr(value, "tolist"):
        return inner(value.tolist())
    if hasattr(value, "__next__"):
        return text(_repr(value))
    return inner(to_jsonable_python(value, fallback=_repr))


def _repr(value: object) -> str:
    # An address would make equal values differ from run to run.
    return _ADDRESS.sub("", repr(value))


def snapshot(value: T, *, objects: bool = False) -> T:
    """A copy of collections and records, to any depth. Other objects are kept as they are.

    `deepcopy` would fail on clients, connections and files or, worse, clone them. With `objects`,
    arrays and the instances of users' own classes are copied too.
    """
    try:
        return cast(T, _copy(value, {}, objects))
    except Exception:  # taking a copy must never break a call
        return value


class _BuiltInPickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        raise pickle.PicklingError  # it is asked only about objects of other types


def _copy(value: Any, copies: dict[int, Any], objects: bool) -> Any:
    if type(value) in SCALARS:
        return value
    if id(value) in copies:
        return copies[id(value)]
    if isinstance(value, _MUTABLE):
        if len(value) > _MANY:
            with suppress(pickle.PicklingError):
                _BuiltInPickler(buffer := io.BytesIO()).dump(value)
                return copies.setdefault(id(value), pickle.loads(buffer.getvalue()))
        twin = copies[id(value)] = copy.copy(value)
        for key, item in list(twin.items() if isinstance(twin, dict) else enumerate(twin)):
            if type(item) not in SCALARS:
                twin[key] = _copy(item, copies, objects)
        return twin
    if isinstance(value, tuple):
        parts = [_copy(item, copies, objects) for item in value]
        if all(map(operator.is_, parts, value)):
            return value
        return value._make(parts) if hasattr(value, "_make") else tuple(parts)
    if isinstance(value, set | bytearray):
        return copy.copy(value)
    if fields := _fields(value, objects):
        record = copies[id(value)] = copy.copy(value)
        for name in fields:
            if type(held := getattr(value, name)) not in SCALARS:
                object.__setattr__(record, name, _copy(held, copies, objects))
        return record
    if objects and hasattr(type(value), "__array__") and hasattr(value, "copy"):
        return copies.setdefault(id(value), value.copy())
    return value


def _fields(value: Any, objects: bool) -> list[str]:
    if isinstance(value, BaseModel | SimpleNamespace):
        return list(vars(value))
    if isinstance(value, type | Enum) or hasattr(type(value), "__del__"):
        return []
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
    if objects and is_users(type(value)):
        slots = (name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ()))
        filled = [name for name in slots if name[:2] != "__" and hasattr(value, name)]
        return [*getattr(value, "__dict__", ()), *filled]
    return []


Duration = float | timedelta | str

_UNITS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600}
_WRITTEN = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(ms|s|min|m|h|)\s*", re.I)


def to_seconds(duration: Duration, argument: str, *, zero: bool = False) -> float:
    """Seconds from a number, a `timedelta` or text such as "90s". `argument` is for the error."""
    seconds = math.nan
    if isinstance(duration, timedelta):
        seconds = duration.total_seconds()
    elif isinstance(duration, str) and (written := _WRITTEN.fullmatch(duration)):
        seconds = float(written[1]) * _UNITS[written[2].lower()]
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        seconds = float(duration)
    if math.isfinite(seconds) and (seconds > 0 or (zero and seconds == 0)):
        return seconds
    least = "0 or more" if zero else "more than 0"
    raise ConfigError(
        f'{argument} must be {least} seconds, a timedelta or text like "90s", not {duration!r}.'
    )
