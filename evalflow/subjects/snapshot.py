"""A step's arguments and output as they were at the time."""

import copy
import dataclasses
from collections import deque
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel


def snapshot(value: Any) -> Any:
    """A copy of collections and records, to any depth. Other objects are kept as they are.

    Tools also take clients, connections and files, which `deepcopy` would fail on or, worse, clone.
    """
    try:
        return _copy(value, {})
    except Exception:  # watching a call must never break it
        return value


def _copy(value: Any, copies: dict[int, Any]) -> Any:
    if id(value) in copies:
        return copies[id(value)]
    if type(value) is tuple:
        return tuple(_copy(item, copies) for item in value)
    if isinstance(value, set | bytearray):
        return copy.copy(value)
    if isinstance(value, dict):
        twin = copies[id(value)] = copy.copy(value)
        for key, item in list(twin.items()):
            twin[key] = _copy(item, copies)
        return twin
    if isinstance(value, list | deque):
        items = copies[id(value)] = copy.copy(value)
        items.clear()
        items.extend(_copy(item, copies) for item in list(value))
        return items
    if fields := _fields(value):
        record = copies[id(value)] = copy.copy(value)
        for name in fields:
            object.__setattr__(record, name, _copy(getattr(value, name), copies))
        return record
    return value


def _fields(value: Any) -> list[str]:
    if isinstance(value, BaseModel | SimpleNamespace):
        return list(vars(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [] if hasattr(value, "__del__") else [f.name for f in dataclasses.fields(value)]
    return []
