"""Whether the output has the right shape."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from evalflow.model.attempt import Attempt
from evalflow.model.errors import ConfigError
from evalflow.model.score import Score
from evalflow.model.values import preview, shorten, to_jsonable
from evalflow.scorers.check import Check, some, verdict
from evalflow.scorers.difference import located

Faults = Callable[[Any], list[str]]


def fits_schema(schema: Any) -> Check:
    """A pydantic model, a type or a JSON Schema accepts the output, or the JSON that it spells."""
    if isinstance(schema, Mapping):
        from evalflow.scorers.json_schema import json_schema_faults  # slow to import

        faults, settings = json_schema_faults(dict(schema)), [schema]
    else:
        adapter = _adapter(schema)
        faults, settings = _type_faults(adapter), [schema]
        with suppress(PydanticUserError):  # a fingerprint cannot see into `list[Order]`
            settings.append(adapter.json_schema())

    def score(attempt: Attempt) -> Score:
        found = faults(attempt.output)
        if found and (spelled := _spelled(attempt.output)) is not None:
            found = faults(spelled)
        return verdict(some(found, "; ", most=3))

    return Check("fits_schema", tuple(settings), score)


def _adapter(schema: Any) -> TypeAdapter[Any]:
    wanted = "fits_schema takes a pydantic model, a type or a JSON Schema as a dict"
    if isinstance(schema, str | int | float | list | None):
        raise ConfigError(f"{wanted}, not {preview(schema)}.")
    try:
        adapter = schema if isinstance(schema, TypeAdapter) else TypeAdapter(schema)
        adapter.rebuild()
    except (PydanticUserError, NameError, TypeError, AttributeError) as error:
        raise ConfigError(f"{wanted}, not {schema!r}: {str(error).splitlines()[0]}") from None
    if adapter.core_schema["type"] == "call":
        raise ConfigError(f"{wanted}, not a function. A function can be a scorer by itself.")
    if adapter.core_schema["type"] == "any":
        raise ConfigError(f"fits_schema({schema!r}) accepts anything. Give a narrower type.")
    return adapter


def _type_faults(adapter: TypeAdapter[Any]) -> Faults:
    def faults(value: Any) -> list[str]:
        try:
            adapter.validate_python(value)
        except ValidationError as error:
            # As JSON, a strict model takes a date's text, and any model takes another's fields.
            if isinstance(data := to_jsonable(value), dict | list):
                try:
                    adapter.validate_json(json.dumps(data))
                except ValidationError as as_json:
                    return _explain(as_json)
                return []
            return _explain(error)
        return []

    return faults


def _explain(error: ValidationError) -> list[str]:
    return [
        located(
            fault["loc"],
            "missing"
            if fault["type"] == "missing"
            else f"{shorten(fault['msg'], 160)}, got {preview(fault['input'])}",
        )
        for fault in error.errors(include_url=False)
    ]


def _spelled(output: Any) -> Any:
    """The object or array in a text that is JSON, which is how a model gives one."""
    if isinstance(output, str) and output.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(output, parse_constant=int)  # which refuses NaN
    return None
