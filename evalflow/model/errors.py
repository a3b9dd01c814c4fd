"""The exceptions that users raise or catch."""

from collections.abc import Iterable
from difflib import get_close_matches


class ConfigError(ValueError):
    """The evaluation, its data or its surroundings are wrong, so nothing ran."""


class Transient(Exception):
    """Raise this from a subject, scorer or judge function to have the call tried again."""

    def __init__(self, message: str = "", *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


def choices(wrong: str, known: Iterable[str], *, most: int = 20) -> str:
    """The end of a message about an unknown name: the nearest one, and those there are."""
    names = sorted(set(known))
    if not names:
        return "There are none."
    listed = ", ".join(map(repr, names[:most]))
    if len(names) > most:
        listed += f" and {len(names) - most} more"
    near = get_close_matches(wrong, names, n=1)
    return (f"Did you mean {near[0]!r}? " if near else "") + f"There are: {listed}."
