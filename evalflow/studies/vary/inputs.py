"""Finds the user's own words in an input: a text, a field of a structure, or chat messages."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from evalflow.core.case import Case
from evalflow.core.errors import ConfigError, choices
from evalflow.core.values import is_dataclass_instance, preview

_Path = tuple[str | int, ...]


def user_texts(case: Case, field: str | None) -> list[str]:
    return [text for _, text in _find(case, field)]


def edit_texts(
    case: Case, field: str | None, edit: Callable[[str], str], *, only_last: bool = False
) -> Case:
    """The case with the user's texts edited. Its own input is not changed."""
    found, edited = _find(case, field), case.input
    for path, text in found[-1:] if only_last else found:
        edited = _replaced(edited, path, edit(text))
    return case.model_copy(update={"input": edited})


def _find(case: Case, field: str | None) -> list[tuple[_Path, str]]:
    value, whose = case.input, f"the input of {preview(case.name)}"
    path = tuple(field.split(".")) if field else ()
    for key in path:
        if key not in (fields := _fields(value)):
            raise ConfigError(f"vary: {whose} has no field {key!r}. {choices(key, fields)}")
        value = fields[key]
    if found := list(_texts(value, path)):
        return found
    raise ConfigError(
        f"vary cannot tell which text of {whose} the user wrote. Name its field, as in "
        f'typos(field="question"). It is {preview(value)}.'
    )


def _texts(value: Any, path: _Path) -> Iterator[tuple[_Path, str]]:
    fields = _fields(value)
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, list):
        for at, item in enumerate(value):
            yield from _texts(item, (*path, at))
    elif "role" in fields:
        if fields["role"] in ("user", "human"):
            key = "parts" if "parts" in fields else "content"
            yield from _parts(fields.get(key), (*path, key))
    elif "messages" in fields:
        yield from _texts(fields["messages"], (*path, "messages"))
    elif len(texts := [key for key in fields if isinstance(fields[key], str)]) == 1:
        yield (*path, texts[0]), fields[texts[0]]


def _parts(content: Any, path: _Path) -> Iterator[tuple[_Path, str]]:
    """The texts of a message, without its images and tool results."""
    if isinstance(content, str):
        yield path, content
    for at, part in enumerate(content if isinstance(content, list) else ()):
        if isinstance(part, str):
            yield (*path, at), part
        elif isinstance(text := _fields(part).get("text"), str):
            yield (*path, at, "text"), text


def _fields(value: Any) -> Mapping[str, Any]:
    if isinstance(value, BaseModel):
        return dict(value)
    if is_dataclass_instance(value):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    return value if isinstance(value, Mapping) else {}


def _replaced(value: Any, path: _Path, text: str) -> Any:
    if not path:
        return text
    key, rest = path[0], path[1:]
    if isinstance(key, int):
        return [*value[:key], _replaced(value[key], rest, text), *value[key + 1 :]]
    change = {key: _replaced(_fields(value)[key], rest, text)}
    if isinstance(value, BaseModel):
        return value.model_copy(update=change)
    return (
        {**value, **change} if isinstance(value, Mapping) else dataclasses.replace(value, **change)
    )
