"""Short digests that change when a case, scorer or judge does.

They decide whether an old result may stand for a new one, so in doubt they change. A function
counts with its source, defaults and closure, and with the helpers and constants that it names.
Code in installed packages counts by name alone, so that an upgrade does not erase history.
"""

import ast
import dataclasses
import hashlib
import inspect
import json
import re
import sys
import sysconfig
import textwrap
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from pydantic import BaseModel

from evalflow.model.values import to_jsonable

_INSTALLED = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parent.parent / "_")[:-1],
)
_DEEPEST = 40


def digest(value: object) -> str:
    """A digest of plain data, whatever the order of its keys."""
    text = json.dumps(to_jsonable(value, str), sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def fingerprint(value: object) -> str:
    """A digest of data and code. An object can say what counts with `__fingerprint__()`."""
    return digest(_Describer().describe(value))[:12]


class _Describer:
    def __init__(self) -> None:
        self._seen: dict[int, object] = {}
        self._depth = 0

    def describe(self, value: Any) -> Any:
        if value is None or isinstance(value, str | int | float):
            return value
        if id(value) in self._seen or self._depth >= _DEEPEST:
            return "…"
        self._seen[id(value)] = value  # held, so that its id is not given to another
        self._depth += 1
        try:
            return self._parts(value)
        except Exception:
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
            return self.describe([type(value), dict(value)])
        if dataclasses.is_dataclass(value):
            fields = (field.name for field in dataclasses.fields(value) if field.compare)
            return self.describe([type(value), {name: getattr(value, name) for name in fields}])
        if _is_users(type(value)):
            return self.describe([type(value), getattr(value, "__dict__", None)])
        # A client or a model from a library: its state is not the scorer's definition.
        return type(value).__name__ if hasattr(value, "__dict__") else to_jsonable(value)

    def _class(self, kind: type) -> Any:
        if not _is_users(kind):
            return kind.__name__
        methods = [item for item in vars(kind).values() if isinstance(item, FunctionType)]
        fields = [field.annotation for field in getattr(kind, "model_fields", {}).values()]
        own = [method for method in methods if _is_users(method)]
        return [_source(kind), self.describe([kind.__bases__, own, fields])]

    def _function(self, function: FunctionType) -> Any:
        closure = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not yet assigned
                closure.append(cell.cell_contents)
        if not _is_users(function):
            if hasattr(function, "__wrapped__"):
                return self.describe(function.__wrapped__)
            return [function.__qualname__, self.describe(closure)]
        names = set(_names(function.__code__))
        used = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
        for name, module in list(used.items()):
            if isinstance(module, ModuleType) and _is_users(module):
                used[name] = {key: vars(module)[key] for key in sorted(names & vars(module).keys())}
        defaults = [function.__defaults__, function.__kwdefaults__]
        bound = [defaults, closure, dict(sorted(used.items()))]
        return [_source(function.__code__) or _bytecode(function.__code__), self.describe(bound)]


def _is_users(code: Any) -> bool:
    if isinstance(code, FunctionType):
        file = code.__code__.co_filename
    else:
        module = code if isinstance(code, ModuleType) else sys.modules.get(code.__module__)
        if getattr(module, "__name__", "").partition(".")[0] in sys.stdlib_module_names:
            return False
        file = getattr(module, "__file__", None) or ""
    return not file.startswith((*_INSTALLED, "<frozen")) and "site-packages" not in file


def _source(code: CodeType | type) -> str | None:
    """The source without comments and layout, which is the same on every Python version."""
    try:
        if isinstance(code, CodeType) and code.co_name == "<lambda>":
            return _lambda_source(code)
        source = textwrap.dedent(inspect.getsource(code))
    except (OSError, TypeError, SyntaxError):
        return None
    try:
        return ast.unparse(ast.parse(source))
    except SyntaxError:
        return source


def _lambda_source(code: CodeType) -> str | None:
    # `getsource` gives whole lines, which may hold other lambdas and unrelated settings.
    starts = {(line, column) for line, _, column, _ in code.co_positions()}
    for node in ast.walk(ast.parse("".join(inspect.findsource(code)[0]))):
        if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno:
            parts = (part for part in ast.walk(node.body) if isinstance(part, ast.expr))
            if any((part.lineno, part.col_offset) in starts for part in parts):
                return ast.unparse(node)
    return None


def _bytecode(code: CodeType) -> list[Any]:
    constants = [_bytecode(item) if isinstance(item, CodeType) else item for item in code.co_consts]
    return [code.co_code.hex(), code.co_names, constants]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
