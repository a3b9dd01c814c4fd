"""Users' source code: telling it from installed code, and reading it for a fingerprint."""

import ast
import importlib.util
import inspect
import linecache
import os
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Container, Iterator
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

EVALFLOW = f"{Path(__file__).parent.parent}{os.sep}"

_INSTALLED = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), EVALFLOW, "<frozen")


def is_users(code: FunctionType | type | ModuleType) -> bool:
    if isinstance(code, FunctionType):
        return is_users_file(code.__code__.co_filename)
    module = code if isinstance(code, ModuleType) else sys.modules.get(code.__module__)
    if getattr(module, "__name__", "").partition(".")[0] in sys.stdlib_module_names:
        return False
    return is_users_file(getattr(module, "__file__", None) or "")


def is_evalflows(code: FunctionType | type | ModuleType) -> bool:
    module = code.__name__ if isinstance(code, ModuleType) else code.__module__
    return str(module).partition(".")[0] == "evalflow"


def users_file(module: str) -> Path | None:
    """The source of a module that may not be imported yet, if it is the user's."""
    top = importlib.util.find_spec(module.partition(".")[0])
    if top is None or (top.origin and not (top.has_location and is_users_file(top.origin))):
        return None
    spec = importlib.util.find_spec(module)
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None


def is_users_file(file: str) -> bool:
    return not file.startswith(_INSTALLED) and "site-packages" not in file


_MUTATORS = {"add", "append", "appendleft", "clear", "extend", "insert", "setdefault", "update"}

# Functions of the standard library whose result differs from one process to the next.
_VOLATILE = {
    *("time", "time_ns", "monotonic", "perf_counter", "now", "utcnow", "today"),
    *("uuid1", "uuid4", "token_hex", "token_urlsafe", "urandom", "random", "randint", "randrange"),
    *("getpid", "gethostname", "getsockname", "mkdtemp", "mkstemp", "TemporaryDirectory"),
}

WHOLE = object()
"""Among a variable's written parts: all of it."""


def syntax(code: CodeType | type) -> ast.AST | None:
    """`None` for code that has no source, such as that typed at a prompt."""
    try:
        if isinstance(code, CodeType) and code.co_name == "<lambda>":
            return _lambda(code)
        source = inspect.getsource(code)
        # Under an `if`, since dedenting fails on a string with lines that start further left.
        return ast.parse(f"if 1:\n{source}" if source[0].isspace() else source)
    except (OSError, TypeError, SyntaxError):
        return None


def bytecode(code: CodeType) -> list[Any]:
    constants = [bytecode(item) if isinstance(item, CodeType) else item for item in code.co_consts]
    return [code.co_code.hex(), code.co_names, constants]


def names(code: CodeType) -> Iterator[str]:
    """The globals and attributes that the code mentions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names(constant)


def volatile_globals(file: str | None) -> dict[str, str]:
    """A module's variables that differ on each import, as `RUN = uuid4()` does, with their code."""
    return _volatile_in("".join(linecache.getlines(file))) if file else {}


@lru_cache(maxsize=64)
def _volatile_in(source: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for statement in ast.parse(source).body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                if any(_is_volatile(node, found) for node in ast.walk(statement)):
                    found[name] = ast.unparse(statement)
    return found


def _is_volatile(node: ast.AST, variables: Container[str]) -> bool:
    match node:
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return name in _VOLATILE
    return isinstance(node, ast.Name) and node.id in variables


def imports(tree: ast.AST | None) -> Iterator[str]:
    """The modules that import statements in the code may name."""
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


def written(tree: ast.AST | None) -> dict[str, set[object]]:
    """By variable, the keys and attributes that the code writes to as it runs."""
    parts: dict[str, set[object]] = defaultdict(set)
    for node in ast.walk(tree) if tree else ():
        target: ast.expr | None = None
        match node:
            case ast.Global(names=declared) | ast.Nonlocal(names=declared):
                for name in declared:
                    parts[name].add(WHOLE)
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
                target = node
            case ast.Call(func=ast.Attribute(attr=method, value=holder)) if method in _MUTATORS:
                target = holder
        part: object = WHOLE
        while isinstance(target, ast.Attribute | ast.Subscript):
            match target:
                case ast.Attribute(attr=key) | ast.Subscript(slice=ast.Constant(value=str(key))):
                    part = key
                case _:
                    part = WHOLE
            target = target.value
        if isinstance(target, ast.Name):
            parts[target.id].add(part)
    return parts


@lru_cache(maxsize=16)
def _lambdas_in(source: str) -> list[ast.Lambda]:
    return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Lambda)]


def _lambda(code: CodeType) -> ast.AST | None:
    # `getsource` gives whole lines, which may hold other lambdas and unrelated settings.
    starts = {(line, column) for line, _, column, _ in code.co_positions()}
    for node in _lambdas_in("".join(inspect.findsource(code)[0])):
        if node.lineno == code.co_firstlineno:
            parts = (part for part in ast.walk(node.body) if isinstance(part, ast.expr))
            if any((part.lineno, part.col_offset) in starts for part in parts):
                return node
    return None
