"""Notes of the evaluations that a command could not start.

Such an evaluation gets no run folder, so without a note its last pass would still look current.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, Literal

from evalflow.core.errors import ConfigError
from evalflow.core.fingerprint import digest
from evalflow.core.names import side_branch
from evalflow.core.record import Name, Record
from evalflow.core.secrets import Redactor, path_secrets
from evalflow.store.location import Location
from evalflow.store.runs import DEFAULT_RESULTS

NOTES_FOLDER = "not-started"
_SELECTING = ("cases", "filter", "failed", "cause", "limit", "quick", "resume")


class NotStarted(Record):
    """The note of the last command with these targets. The next such command replaces it."""

    format: Literal[1] = 1
    targets: list[Name]
    started: datetime
    suite: bool
    reasons: dict[Name, str]
    """By evaluation, or by the file or module that could not be imported."""

    def write(self, results: Location, given: Mapping[str, Any]) -> None:
        """A run of some cases, or of a branch, would have given no verdict, and leaves no note."""
        if not (any(map(given.get, _SELECTING)) or side_branch(given.get("branch"))):
            file = results / NOTES_FOLDER / f"{digest([self.suite, *self.targets])[:16]}.json"
            file.write(self.model_dump_json(indent=2))


def source_of(target: str) -> str:
    """The file or module in `FILE_OR_MODULE[:NAME]`."""
    place, colon, name = target.rpartition(":")
    place = place if colon and name.isidentifier() else target
    return os.path.relpath(place) if place.endswith(".py") else place


@contextmanager
def noting_failure(what: str, given: Mapping[str, Any], evaluation: Any = None) -> Iterator[None]:
    """Leave a note if the block raises `ConfigError`, and there are earlier results.

    Args:
        what: The evaluation's name or, until it is imported, its file or module.
        given: The settings of the command.
        evaluation: Has the settings that the command does not give.
    """
    own = {key: getattr(evaluation, key) for key in ("results_dir", "branch") if evaluation}
    settings = {**own, **given}
    # Made first, since the user's code may unset a variable.
    redact, started = Redactor(path_secrets(settings.get("judge_url") or "")), datetime.now(UTC)
    try:
        yield
    except ConfigError as error:
        reasons = {what: redact(str(error))}
        note = NotStarted(targets=[what], started=started, suite=False, reasons=reasons)
        with suppress(ConfigError, OSError, TypeError):  # results_dir may be what is wrong
            if (results := Location.of(settings.get("results_dir", DEFAULT_RESULTS))).names():
                note.write(results, settings)
        raise
