"""What a user's callable accepts, as far as can be told without calling it."""

import inspect
from collections.abc import Iterable
from functools import partial
from types import FunctionType, MethodType
from typing import Any

TRACED_MARK = "__evalflow_traced__"
_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def traced_function(fn: Any) -> object:
    """The `@traced` function that calling `fn` enters first, if any."""
    while isinstance(fn, partial):
        fn = fn.func
    return getattr(fn, TRACED_MARK, None) or getattr(type(fn).__call__, TRACED_MARK, None)


def accepts(fn: Any, count: int, names: Iterable[str] = ()) -> bool:
    """False only if calling `fn` with that many arguments, and those names, is sure to fail."""
    if not callable(fn):
        return False
    try:
        _signature(fn, through=False).bind(*[None] * count, **dict.fromkeys(names))
    except TypeError:
        return False
    except ValueError:  # some built-ins have no signature
        pass
    return True


def wanted(fn: Any, count: int, *, through_decorators: bool = False) -> list[str]:
    """Which of `env` and `case` are required parameters of `fn`, after its first `count`."""
    try:
        parameters = list(_signature(fn, through=through_decorators).parameters.values())[count:]
    except (TypeError, ValueError):
        return []
    return [
        each.name
        for each in parameters
        if each.name in ("env", "case") and each.default is each.empty and each.kind in _BY_NAME
    ]


def fits(fn: Any, count: int) -> bool:
    """Whether `fn` takes that many arguments, apart from `env` and `case`."""
    return accepts(fn, count, wanted(fn, count))


def _signature(fn: Any, *, through: bool) -> inspect.Signature:
    # An unknown decorator may supply some of the arguments of the function that it wraps.
    known = not isinstance(fn, FunctionType | MethodType) or traced_function(fn) is not None
    return inspect.signature(fn, follow_wrapped=through or known)


def name_of(obj: Any) -> str:
    """For messages. Never a repr, which may hold a key."""
    name = getattr(obj, "__name__", None)
    return name if isinstance(name, str) else f"an object of type {type(obj).__name__}"


def is_instance(obj: object, package: str, name: str) -> bool:
    """`isinstance` for a class of a package that evalflow must not import here."""
    return any(
        kind.__name__ == name and kind.__module__.partition(".")[0] == package
        for kind in type(obj).__mro__
    )
