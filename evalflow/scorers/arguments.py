"""Checks of a scorer's arguments, made when the scorer is."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

from evalflow.model.errors import ConfigError


def share(value: object, argument: str) -> float:
    """At 0 a scorer could not fail, and above 1 it could not pass."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= 1:
        raise ConfigError(f"{argument} must be a share above 0 and up to 1, not {value!r}.")
    return float(value)


def whole_number(value: object, argument: str, *, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise ConfigError(f"{argument} must be a whole number, {least} or more, not {value!r}.")
    return value


def flag(value: object, argument: str) -> bool:
    if not isinstance(value, bool):
        raise ConfigError(f"{argument} must be True or False, not {value!r}.")
    return value


def texts(value: Any, argument: str, *, empty: bool = False) -> list[str]:
    """One text or several. A blank one would be found in anything."""
    several = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    items = list(value) if several else [value]
    for item in items:
        if not isinstance(item, str) or not item.strip():
            raise ConfigError(f"{argument} must be texts that are not blank, not {item!r}.")
    if not items and not empty:
        raise ConfigError(f"{argument} is empty, so there is nothing to check. Give at least one.")
    return sorted(items) if isinstance(value, Set) else items
