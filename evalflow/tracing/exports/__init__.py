"""`load_traces`: reads exported traces, which may be far larger than memory, as recorded rows.

Each product's format has a reader: a module with a `NAME`, `fits(record)` and `spans(record)`.
"""

import csv
import pickle
import sqlite3
import weakref
import zlib
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import starmap
from os import PathLike
from typing import Any, overload

from evalflow.core.case import Case
from evalflow.core.errors import ConfigError, describe
from evalflow.core.values import count, preview
from evalflow.datasets.loader import find_files
from evalflow.datasets.rows import RowError, naming_source
from evalflow.tracing.conventions import is_model_or_agent
from evalflow.tracing.exports import jaeger, langfuse, langsmith, otlp
from evalflow.tracing.exports.files import read_records
from evalflow.tracing.recorded import to_case
from evalflow.tracing.spans import Span

_READERS = (otlp, jaeger, langsmith, langfuse)
# The keys under which an API's response holds its records.
_ENVELOPES = ("data", "runs", "result", "trace")
_NOT_TEXT = "it is not UTF-8 text. Export JSON, not protobuf, or name it .gz or .parquet."
_MALFORMED = (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError)


def load_traces(
    path: str | PathLike[str], *, since: datetime | None = None, until: datetime | None = None
) -> Sequence[Case]:
    """Read exported traces as recorded rows, to score with an evaluation that has no subject.

    Each trace in which a model or an agent ran is one row, named by the trace's id. It has the
    user's last message as `input`, and `output`, `steps`, `seconds` and `usage`, or an `error`.
    Its `group` is its session, if the trace names one.

    Args:
        path: A file from an OpenTelemetry Collector, Tempo, Jaeger, Langfuse or LangSmith, or a
            glob. It is JSON, JSON Lines, `.csv` or `.parquet`. A `.gz` file is unpacked.
        since: Leave out the traces that began before this. With no time zone, it is local time.
        until: Leave out those that began at this time or later.

    Returns:
        The rows, oldest first. They are kept on disk and made when read, so a sample of a large
        file takes little memory.

    Raises:
        ConfigError: A file is none of those exports, or there are no such traces.

    Example:
        `Evaluation("traffic", load_traces("traces/*.jsonl"), scorers={"quick": under(5)})`
    """
    if not isinstance(path, str | PathLike):
        raise ConfigError(f"load_traces takes the path of a file, not {preview(path)}.")
    if not all(isinstance(each, datetime | None) for each in (since, until)):
        raise ConfigError("since and until must be datetimes, such as datetime(2026, 3, 1).")
    store = _SpanStore()
    for file in find_files(path):
        with naming_source(file, "row" if file.suffix.lower() == ".parquet" else "line"):
            try:
                store.add(
                    span for line, value in read_records(file) for span in _spans(value, line)
                )
            except UnicodeError:
                raise ConfigError(_NOT_TEXT) from None
            except (EOFError, RecursionError, csv.Error, zlib.error, sqlite3.Error) as error:
                raise ConfigError(f"it cannot be read: {error}.") from None
    if not (starts := store.starts()):
        raise ConfigError(
            f"{path}: no trace has a span of a model or an agent. evalflow reads the GenAI, "
            "OpenInference and OpenLLMetry conventions."
        )
    first, last = since.timestamp() if since else 0, until.timestamp() if until else float("inf")
    if not (names := [name for name, started in starts if first <= started < last]):
        raise ConfigError(
            f"{path}: of its {count(len(starts), 'trace')}, none began between "
            f"{since or 'the start'} and {until or 'the end'}."
        )
    return Traces(store, names)


class _SpanStore:
    """Groups spans by trace, in a temporary database. A trace's spans may be anywhere in a file."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.execute("CREATE TABLE spans (trace, started, body)")
        self._answering = set[str]()

    def add(self, spans: Iterable[tuple[str, Span]]) -> None:
        with self._db:
            self._db.executemany("INSERT INTO spans VALUES (?, ?, ?)", starmap(self._stored, spans))

    def _stored(self, trace: str, span: Span) -> tuple[str, float, bytes]:
        if trace not in self._answering and is_model_or_agent(span.attributes):
            self._answering.add(trace)
        return trace, span.started, pickle.dumps(span)

    def starts(self) -> list[tuple[str, float]]:
        """Each trace in which a model or an agent ran, with its start. Call it after `add`."""
        self._db.execute("CREATE INDEX by_trace ON spans (trace, started)")
        every = self._db.execute("SELECT trace, min(started) FROM spans GROUP BY 1 ORDER BY 2, 1")
        answering, self._answering = self._answering, set()
        return [(trace, started) for trace, started in every if trace in answering]

    def row(self, trace: str) -> Case:
        bodies = self._db.execute("SELECT body FROM spans WHERE trace = ?", (trace,)).fetchall()
        try:
            spans = [pickle.loads(body) for (body,) in bodies]
            # An exporter that tries again sends the same span twice.
            return to_case(trace, list({span.id: span for span in spans}.values()))
        except _MALFORMED as error:
            why = f"the trace could not be read ({describe(error)})"
            return Case(name=trace, input=None, error=why)


class Traces(Sequence[Case]):
    """The rows of some traces. Their `names` are known without making them."""

    def __init__(self, store: _SpanStore, names: list[str]) -> None:
        self._store, self.names = store, names

    def __len__(self) -> int:
        return len(self.names)

    @overload
    def __getitem__(self, at: int) -> Case: ...
    @overload
    def __getitem__(self, at: slice) -> list[Case]: ...
    def __getitem__(self, at: int | slice) -> Case | list[Case]:
        if isinstance(at, slice):
            return list(map(self._store.row, self.names[at]))
        return self._store.row(self.names[at])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Traces | list) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{count(len(self), 'trace')}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def _spans(value: Any, line: int) -> Iterator[tuple[str, Span]]:
    """Each span in a record, after the id of its trace."""
    if isinstance(value, list):
        for item in value:
            yield from _spans(item, line)
    elif not isinstance(value, dict):
        raise RowError(line, _not_traces(value))
    elif reader := next((each for each in _READERS if each.fits(value)), None):
        try:
            yield from reader.spans(value)
        except _MALFORMED as error:
            problem = f"a span is not in {reader.NAME}'s form ({describe(error)})."
            raise RowError(line, problem) from None
    elif value.get("errors") or value.get("status") == "PARTIAL":
        why = preview(value.get("errors") or value.get("message"), 200)
        raise RowError(line, f"the server says that this export is not whole: {why}.")
    elif key := next((key for key in _ENVELOPES if isinstance(value.get(key), list | dict)), None):
        yield from _spans(value[key], line)
    else:
        raise RowError(line, _not_traces(value))


def _not_traces(value: Any) -> str:
    match value:
        case {"context": {"trace_id": _}}:
            found = "the output of the SDK's console exporter. Use the Collector's file exporter"
        case {"traces": [{"traceID": _}, *_]}:
            found = "the result of a Tempo search, which has no spans. Fetch each trace by its id"
        case {"localEndpoint": _}:
            found = "a Zipkin span"
        case {"id": _, "timestamp": _, "input": _}:
            found = "a Langfuse trace without its observations. Export the observations"
        case {"input": _} | {"messages": _}:
            found = f"a case, with the keys {preview(list(value))}. Read it with load_cases"
        case dict():
            found = f"an object with the keys {preview(list(value), 200)}"
        case _:
            found = preview(value)
    return f"expected an export of OTLP, Tempo, Jaeger, Langfuse or LangSmith, but found {found}."
