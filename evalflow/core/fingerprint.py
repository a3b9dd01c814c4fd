"""Short digests that change when a case, subject, scorer or judge is edited.

A function counts with its source, defaults and closure, and with the helpers and constants that it
names. What it writes to, such as a counter or a memo, is its state and does not count. Code in
installed packages counts by name alone, so that an upgrade does not erase history.

Users' code can depend on what no fingerprint sees, such as a file or a service. So a changed
fingerprint shows an edit, but an equal one shows nothing unless `is_self_contained` holds.
"""

import ast
import dataclasses
import hashlib
import json
import os
import re
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from enum import Enum
from functools import partial
from inspect import getmembers, ismemberdescriptor
from pathlib import Path, PurePath
from string import Template
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, get_args, get_origin

from pydantic import BaseModel

from evalflow.core.secrets import secrets_in
from evalflow.core.source import (
    WHOLE,
    bytecode,
    imports,
    is_evalflows,
    is_users,
    names,
    syntax,
    users_file,
    volatile_globals,
    written,
)
from evalflow.core.values import to_jsonable

_VERSION = 2
"""Raise this when `fingerprint` would give another digest for something that was not edited."""
_DEEPEST = 40
# Attributes that Python puts on a class.
_OF_PYTHON = re.compile(r"_\w+_|_abc_impl")


def digest(value: object) -> str:
    """A digest of plain data, whatever the order of its keys."""
    text = json.dumps(to_jsonable(value, str), sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def fingerprint(value: object) -> str:
    """A digest of data and code. An object can say what counts with `__fingerprint__()`."""
    return f"{_VERSION}:{digest(description(value))[:12]}"


def description(value: object) -> Any:
    """The plain data that a value's fingerprint is a digest of."""
    return _CodeDescriber().describe(value)


def differs(old: str | None, new: str | None) -> bool:
    """Whether two fingerprints show an edit.

    One that is missing, or of another version, is unknown and shows none.
    """
    return bool(old and new and old != new and old.rpartition(":")[0] == new.rpartition(":")[0])


def is_self_contained(value: object) -> bool:
    """Whether it is only data and evalflow's own code, of which a fingerprint sees all."""
    describer = _CodeDescriber()
    describer.describe(value)
    return describer.saw_everything


def data_fingerprint(value: object) -> str:
    """For a case: its objects count by their fields, without their classes' code.

    It has no version and must not change, since journals keep attempts under it.
    """
    return digest(_Describer().describe(value))[:12]


def settings_of(instance: object) -> dict[str, Any]:
    """An object's attributes, less those that its methods write to."""
    return _without(vars(instance), _state_of(type(instance))) or {}


class _Describer:
    """Turns a value into plain data for a digest."""

    def __init__(self) -> None:
        self._seen: dict[int, object] = {}
        self._depth = 0
        self.saw_everything = True

    def describe(self, value: Any) -> Any:
        if value is None or isinstance(value, str | int | float):
            return value
        if id(value) in self._seen:
            return "…"
        if self._depth >= _DEEPEST:
            self.saw_everything = False
            return "…"
        self._seen[id(value)] = value  # held, so that its id is not given to another
        self._depth += 1
        try:
            return self._parts(value)
        except Exception:
            self.saw_everything = False
            return type(value).__name__
        finally:
            self._depth -= 1

    def _parts(self, value: Any) -> Any:
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, ModuleType):
            return value.__name__
        if hasattr(type(value), "__fingerprint__"):
            return self.describe(value.__fingerprint__())
        if isinstance(value, Mapping):
            return {str(to_jsonable(key)): self.describe(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.describe(item) for item in value]
        if isinstance(value, Set):
            return to_jsonable(value)
        if isinstance(value, Enum):
            return [value.name, self.describe(value.value)]
        if isinstance(value, PurePath):  # where the checkout lies is no part of it
            here = Path.cwd()
            return (value.relative_to(here) if value.is_relative_to(here) else value).as_posix()
        if isinstance(value, SimpleNamespace | Namespace | Template):
            return self.describe(vars(value))
        if isinstance(value, re.Pattern):
            return [value.pattern, value.flags]
        if isinstance(value, partial):
            return self.describe([value.func, value.args, value.keywords])
        if isinstance(value, MethodType):
            return self.describe([value.__func__, value.__self__])
        if isinstance(value, FunctionType):
            return self._function(value)
        if hasattr(value, "__wrapped__"):
            return self.describe(value.__wrapped__)
        if isinstance(value, BaseModel):
            return self._instance(value, dict(value))
        if dataclasses.is_dataclass(value):
            fields = (field.name for field in dataclasses.fields(value) if field.compare)
            return self._instance(value, {name: getattr(value, name) for name in fields})
        if is_users(type(value)):
            return self._instance(value, getattr(value, "__dict__", {}))
        return self._library_object(value)

    def _library_object(self, value: Any) -> Any:
        """One with attributes, such as a client, counts by its type, since they are its state."""
        return type(value).__name__ if hasattr(value, "__dict__") else to_jsonable(value)

    def _instance(self, value: Any, fields: Mapping[str, Any]) -> Any:
        return self.describe([type(value).__name__, fields])

    def _class(self, kind: type) -> Any:
        if not is_users(kind):
            return kind.__name__
        fields = [field.annotation for field in getattr(kind, "model_fields", {}).values()]
        tree = syntax(kind)
        return [tree and ast.unparse(tree), self.describe([kind.__bases__, _methods(kind), fields])]

    def _globals(self, namespace: Mapping[str, Any], wanted: Sequence[str], depth: int = 4) -> Any:
        """The wanted variables of a module, and those of the user's modules among them."""
        return {
            name: self._narrowed(namespace[name], wanted, depth)
            for name in wanted
            if name in namespace
        }

    def _narrowed(self, value: Any, wanted: Sequence[str], depth: int = 4) -> Any:
        is_module = depth and isinstance(value, ModuleType) and is_users(value)
        return self._globals(vars(value), wanted, depth - 1) if is_module else value

    def _function(self, function: FunctionType) -> Any:
        code = function.__code__
        used: dict[str, Any] = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not yet assigned
                used[name] = cell.cell_contents
        if not is_users(function):
            if hasattr(function, "__wrapped__"):
                return self.describe(function.__wrapped__)
            return [function.__qualname__, self.describe(used)]
        mentioned = sorted(set(names(code)))
        used = {name: self._narrowed(held, mentioned) for name, held in used.items()}
        used |= self._globals(function.__globals__, mentioned)
        tree = syntax(code)
        state = written(tree)
        used = {name: _without(held, state[name]) for name, held in used.items()}
        used |= {f"import {module}": _imported(module) for module in imports(tree)}
        # Unparsed source has no comments or layout, and is the same on every Python version.
        text = ast.unparse(tree) if tree else bytecode(code)
        return [text, self.describe([function.__defaults__, function.__kwdefaults__, used])]


class _CodeDescriber(_Describer):
    """Also sees into classes, and leaves out what differs from one process to the next."""

    def _parts(self, value: Any) -> Any:
        if _runs_foreign_code(value):
            self.saw_everything = False
        if (origin := get_origin(value)) is not None:  # an annotation such as list[Item] | None
            return self.describe([origin, get_args(value)])
        return super()._parts(value)

    def _library_object(self, value: Any) -> Any:
        self.saw_everything = False
        is_used_up = isinstance(value, Iterator)  # such as `itertools.count()`
        return type(value).__name__ if is_used_up else super()._library_object(value)

    def _instance(self, value: Any, fields: Mapping[str, Any]) -> Any:
        kind = type(value)
        slots = getmembers(kind, ismemberdescriptor) if is_users(kind) else []
        held = {name: getattr(value, name, None) for name, _ in slots if name[:2] != "__"}
        return self.describe([kind, _without({**fields, **held}, _state_of(kind))])

    def _class(self, kind: type) -> Any:
        if not is_users(kind):
            return super()._class(kind)
        constants = {
            name: held
            for name, held in vars(kind).items()
            if not (_OF_PYTHON.fullmatch(name) or hasattr(held, "__get__"))
        }
        constants = _without(constants, _state_of(kind)) or {}
        return [*super()._class(kind), *map(self.describe, constants.items())]

    def _globals(self, namespace: Mapping[str, Any], wanted: Sequence[str], depth: int = 4) -> Any:
        """A start time counts by the code that makes it. A key does not count, so it can change."""
        volatile, secrets = volatile_globals(namespace.get("__file__")), secrets_in(os.environ)
        return {
            name: volatile.get(name, held)
            for name, held in super()._globals(namespace, wanted, depth).items()
            if not (isinstance(held, str) and held in secrets)
        }


def _runs_foreign_code(value: object) -> bool:
    """Whether it is a function from outside evalflow, or a class of the user's or its instance."""
    if isinstance(value, FunctionType | ModuleType):
        return not is_evalflows(value)
    return is_users(value if isinstance(value, type) else type(value))


def _state_of(kind: type) -> set[object]:
    """The attributes that a class's methods write to once an instance is made."""
    state: set[object] = set()
    for method in _methods(kind):
        parts = written(syntax(method.__code__))
        state |= parts["cls"] | parts[kind.__name__]
        if method.__name__ not in ("__init__", "__post_init__"):
            state |= parts["self"]
    return state


def _imported(module: str) -> str | None:
    """A module that a function imports for itself counts whole."""
    with suppress(Exception):
        if file := users_file(module):
            return ast.unparse(ast.parse(file.read_bytes()))
    return None


def _methods(kind: type) -> list[FunctionType]:
    members = (member for base in kind.__mro__ if is_users(base) for member in vars(base).values())
    unwrapped = (getattr(each, "__func__", getattr(each, "fget", each)) for each in members)
    functions = (member for member in unwrapped if isinstance(member, FunctionType))
    # Those that `dataclass` generates have no file, and differ between Python versions.
    return [
        each for each in functions if is_users(each) and each.__code__.co_filename != "<string>"
    ]


def _without(value: Any, parts: Set[object]) -> Any:
    """The value less the parts that its function writes to."""
    if not parts:
        return value
    if WHOLE in parts:
        return None
    items = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
    return {key: item for key, item in items.items() if key not in parts}
