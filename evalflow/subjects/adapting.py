"""Telling which kind of subject the user gave."""

import inspect
from typing import Any

from evalflow.model.errors import ConfigError
from evalflow.subjects.agents import SharedAgent, is_agent, per_attempt
from evalflow.subjects.signatures import accepts, name_of
from evalflow.subjects.subject import FunctionSubject, Subject


def adapt(obj: Any) -> Subject:
    """The user's object as a subject, or a `ConfigError` that says why it cannot be one."""
    if isinstance(obj, Subject):
        return obj
    if inspect.iscoroutine(obj) or inspect.isgenerator(obj) or inspect.isasyncgen(obj):
        raise ConfigError(
            f"subject is the result of calling {name_of(obj)}(). Pass the function itself."
        )
    if is_agent(obj):
        if isinstance(obj, type):
            return per_attempt(obj)
        if not accepts(obj.send, 1):
            raise ConfigError(
                f"subject's {type(obj).__name__}.send must take one argument, the case's input."
            )
        return SharedAgent(obj)
    if accepts(obj, 1):
        return FunctionSubject(obj)
    if callable(obj):
        raise ConfigError(
            f"subject must take one argument, the case's input, and {name_of(obj)} cannot. "
            + (
                "If it makes an agent, pass it to per_attempt()."
                if accepts(obj, 0)
                else "Wrap it in a function that supplies the others."
            )
        )
    raise ConfigError(
        f"subject must be a function or an object with send(input), not {name_of(obj)}. "
        + (
            "For a URL, use http_subject(url)."
            if isinstance(obj, str)
            else "Wrap it in a function that takes the case's input and returns the output."
        )
    )
