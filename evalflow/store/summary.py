"""A run's verdict, read from the two ends of its report.json, without the cases between them."""

from contextlib import suppress
from typing import Literal

from evalflow.core.record import Record
from evalflow.core.report import Interval
from evalflow.store.location import Location
from evalflow.store.runs import read_record

_FIRST_READ = 32_768


class RunSummary(Record):
    """The keys of report.json that a list of runs shows."""

    format: Literal[1] = 1
    exit_code: Literal[0, 1, 3]
    pass_rate: float
    interval: Interval | None
    threshold: float | None
    violations: list[str]
    seconds: float
    complete: bool
    about: object = None
    held_back: str | None = None


def read_summary(folder: Location) -> RunSummary | None:
    """`None` if the run has no report. One that is laid out in another way is read whole."""
    file = folder / "report.json"
    if (head := file.read(0, _FIRST_READ)) is None:
        return None
    # Every release has written the same order of keys, and only top-level ones at this indent.
    with suppress(ValueError):
        tail = head if len(head) < _FIRST_READ else _tail(file)
        if tail.rstrip().endswith(b"\n}"):
            verdict = head[: head.index(b'\n  "breaches":')]
            facts = tail[tail.index(b'\n  "format":') : tail.index(b'\n  "trend":')]
            return RunSummary.model_validate_json(verdict + facts.rstrip(b",\r") + b"}")
    return read_record(file, RunSummary)


def _tail(file: Location) -> bytes:
    """Enough of the file's end to hold all that follows the cases."""
    size = _FIRST_READ
    while len(tail := file.read(-size) or b"") == size and b'\n  "format":' not in tail:
        size *= 4
    return tail
