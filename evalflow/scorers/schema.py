"""`fits_schema`, which validates the output against a type or a JSON Schema."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails, to_jsonable_python

from evalflow.core.attempt import Attempt
from evalflow.core.errors import ConfigError
from evalflow.core.score import Score
from evalflow.core.values import preview, shorten
from evalflow.scorers.base import Check, some, verdict
from evalflow.scorers.causes import caused, general_path
from evalflow.scorers.matches import Path, located

if TYPE_CHECKING:
    from referencing import Resource


class _Fault(NamedTuple):
    path: Path
    rule: str
    """The schema's keyword, or pydantic's type of error."""
    problem: str

    def __str__(self) -> str:
        return located(self.path, self.problem)


Faults = Callable[[Any], list[_Fault]]
"""Lists what is wrong with a value."""

_MOST_FAULTS = 100


def fits_schema(schema: Any) -> Check:
    """Make a scorer that passes when the output is valid under a schema.

    An output that is the text of a JSON object or array is parsed first.

    Args:
        schema: A pydantic model, a type such as `list[int]`, or a JSON Schema as a dict.

    Raises:
        ConfigError: The schema is invalid, accepts everything, or has a `$ref` to another document.
    """
    settings = [schema]
    if isinstance(schema, Mapping):
        faults = _schema_faults(dict(schema))
    else:
        adapter = _adapter(schema)
        faults = _type_faults(adapter)
        with suppress(PydanticUserError):  # a fingerprint cannot see into a `TypeAdapter`
            settings.append(adapter.json_schema())

    def score(attempt: Attempt) -> Score:
        if isinstance(attempt.output, Iterator):
            return Score.error("the output is an iterator, which checking would use up")
        found = faults(attempt.output)
        if found and (parsed := _parsed(attempt.output)) is not None:
            found = faults(parsed)
        if not found:
            return Score(passed=True)
        path, rule, _ = found[0]
        where = f"{general_path(path)} in the output" if path else "the output"
        score = verdict(some(list(map(str, found)), "; ", most=3))
        return caused(score, "schema", f"{where} breaks the schema ({rule})")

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


def _schema_faults(schema: dict[str, Any]) -> Faults:
    """Validates against a JSON Schema, and never uses the network."""
    # These are slow to import.
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.exceptions import best_match
    from jsonschema.validators import validator_for
    from referencing import Registry, Resource
    from referencing.jsonschema import DRAFT202012

    kind = validator_for(schema, default=Draft202012Validator)
    try:
        kind.check_schema(schema)
    except SchemaError as error:
        raise ConfigError(f"The JSON Schema is not valid: {_schema_fault(error)}.") from None
    if schema.keys().isdisjoint(kind.VALIDATORS):
        raise ConfigError(
            f"The JSON Schema {preview(schema)} accepts anything. "
            'Give it keywords such as "type", "properties" and "required".'
        )
    # Unlike the default registry, an empty one fetches nothing.
    registry: Registry[Any] = Registry()
    resource = Resource.from_contents(schema, default_specification=DRAFT202012)
    _check_refs(resource, registry.resolver_with_root(resource))
    validator = kind(schema, registry=registry, format_checker=kind.FORMAT_CHECKER)

    def faults(value: Any) -> list[_Fault]:
        if not (text := _as_json(value)):
            return [_Fault((), "not JSON", f"{preview(value)} has no JSON form")]
        errors = islice(validator.iter_errors(json.loads(text)), _MOST_FAULTS)
        return [_schema_fault(best_match([error])) for error in errors]

    return faults


def _check_refs(resource: "Resource[Any]", resolver: Any) -> None:
    from referencing.exceptions import Unresolvable

    if isinstance(resource.contents, dict) and (ref := resource.contents.get("$ref")):
        try:
            resolver.lookup(ref)
        except Unresolvable:
            raise ConfigError(
                f"The JSON Schema's $ref {ref!r} is not inside it, and nothing is fetched. "
                'Put that schema under "$defs".'
            ) from None
    for part in resource.subresources():
        _check_refs(part, resolver.in_subresource(part))


def _schema_fault(error: Any) -> _Fault:
    # The message starts with the whole value, however long.
    message = error.message.replace(repr(error.instance), preview(error.instance), 1)
    rule = error.validator or "not allowed"
    if rule == "required" and isinstance(error.validator_value, list):
        rule += f" {next(key for key in error.validator_value if key not in error.instance)}"
    return _Fault(tuple(error.absolute_path), rule, shorten(message, 200))


def _type_faults(adapter: TypeAdapter[Any]) -> Faults:
    def faults(value: Any) -> list[_Fault]:
        found = _rejections(adapter.validate_python, value)
        # Validating as JSON lets a strict model accept a date as text, and any model accept
        # an instance of another class with the same fields.
        if found and (text := _as_json(value)).startswith(("{", "[")):
            return _rejections(adapter.validate_json, text)
        return found

    return faults


def _as_json(value: Any) -> str:
    """Return the value as JSON, or "" if it has no JSON form. `as_text` would use its repr."""
    try:
        data = to_jsonable_python(value, fallback=lambda array: array.tolist())
        return json.dumps(data, allow_nan=False)
    except (ValueError, AttributeError):
        return ""


def _rejections(validate: Callable[[Any], object], value: Any) -> list[_Fault]:
    try:
        validate(value)
    except ValidationError as error:
        return [_Fault(fault["loc"], fault["type"], _explain(fault)) for fault in error.errors()]
    return []


def _explain(fault: ErrorDetails) -> str:
    if fault["type"] == "missing":
        return "missing"
    return f"{shorten(fault['msg'], 160)}, got {preview(fault['input'])}"


def _parsed(output: Any) -> Any:
    """Parse an output that is the text of a JSON object or array. Return `None` for any other."""
    if isinstance(output, str) and output.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(output, parse_constant=int)  # which refuses NaN
    return None
