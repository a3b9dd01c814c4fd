"""Telling which kind of subject the user gave."""

from typing import Any

from evalflow.model.errors import ConfigError
from evalflow.subjects.subject import FunctionSubject, Subject


def adapt(obj: Any) -> Subject:
    """The user's object as a subject, or a `ConfigError` that says why it cannot be one."""
    if isinstance(obj, Subject):
        return obj
    if not callable(obj):
        raise ConfigError(f"subject must be a function, not a {type(obj).__name__}.")
    return FunctionSubject(obj)
