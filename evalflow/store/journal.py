"""The journal, a run's append-only record, and the ledger that indexes its entries."""

import threading
from collections.abc import Iterable, Iterator, Sequence, Set
from functools import cache
from typing import Annotated, Literal, Protocol
from uuid import uuid4

from pydantic import Field, TypeAdapter, ValidationError

from evalflow.core.attempt import AttemptResult
from evalflow.core.errors import ConfigError
from evalflow.core.record import Name, Record, Verbatim
from evalflow.core.report import JudgeActivity
from evalflow.core.score import Score
from evalflow.core.usage import Usage, total
from evalflow.store.location import Location

_BATCH_SECONDS = 0.5


class AttemptEntry(Record):
    format: Literal[1] = 1
    kind: Literal["attempt"] = "attempt"
    case: Name
    key: Name
    """A digest of the case's content, with the attempt's number."""
    id: Name
    """Identifies this call, so that a later call with the same key does not get its scores."""
    at: float
    """Unix time. It orders the calls that have the same key."""
    result: Verbatim[AttemptResult]


class ScoreEntry(Record):
    format: Literal[1] = 1
    kind: Literal["score"] = "score"
    attempt: Name
    scorer: Name
    key: Name
    """A digest of the scorer and its judge."""
    score: Score


class JudgingEntry(Record):
    format: Literal[1] = 1
    kind: Literal["judging"] = "judging"
    id: Name
    activity: JudgeActivity


class BatchEntry(Record):
    """Written before a batch of judge requests is sent, and again once it has an id."""

    format: Literal[1] = 1
    kind: Literal["batch"] = "batch"
    id: Name
    at: float
    """Unix time, just before it was sent."""
    batch: Name | None = None
    """The provider's id for it."""
    items: dict[Name, dict[Name, tuple[Name, ...]]]
    """By the id of each request, the options of its questions by their cache keys, in order."""

    def questions(self) -> set[str]:
        """The cache keys of all its questions."""
        return {key for questions in self.items.values() for key in questions}


class RetrialEntry(Record):
    """Written before a resume tries crashes again. If one crashes again, they all still count."""

    format: Literal[1] = 1
    kind: Literal["retrial"] = "retrial"
    crashes: dict[Name, Name]
    """By the key of each attempt, the id of the call that crashed."""


Entry = AttemptEntry | ScoreEntry | JudgingEntry | BatchEntry | RetrialEntry


class Journal(Protocol):
    def append(self, entry: Entry) -> None: ...

    def close(self) -> None: ...


def open_journal(folder: Location, *, shared: bool = False) -> Journal:
    """Open a run's journal. With `shared`, the writer is one of several and gets its own file."""
    name = f"journal.{uuid4().hex[:8]}" if shared or folder.local is None else "journal"
    return _Parts(folder, name) if folder.local is None else _File(folder / f"{name}.jsonl")


def read_journal(folder: Location) -> Iterator[Entry]:
    """Read every entry. A half-written line is skipped, so the work that it held runs again."""
    for name in folder.names():
        if name.startswith("journal.") and name.endswith(".jsonl"):
            for line in ((folder / name).read() or b"").splitlines():
                try:
                    yield parse_entry(line)
                except ValidationError as error:
                    if any(fault["loc"][1:] == ("format",) for fault in error.errors()):
                        message = f"{folder / name} was written by a newer evalflow."
                        raise ConfigError(message) from None


def retrials_of(crashes: Set[str], journal: Sequence[Entry]) -> list[Entry]:
    """A journal's retrials that include one of these crashes, with their calls and scores."""
    retrials = [each for each in journal if isinstance(each, RetrialEntry)]
    retrials = [each for each in retrials if not crashes.isdisjoint(each.crashes.values())]
    keys = {key for each in retrials for key in each.crashes}
    calls = [each for each in journal if isinstance(each, AttemptEntry) and each.key in keys]
    ids = {each.id for each in calls}
    scores = [each for each in journal if isinstance(each, ScoreEntry) and each.attempt in ids]
    return [*retrials, *calls, *scores]


def parse_entry(line: str | bytes) -> Entry:
    return _entries().validate_json(line)


@cache
def _entries() -> TypeAdapter[Entry]:
    return TypeAdapter(Annotated[Entry, Field(discriminator="kind")])


class _File:
    """Each entry reaches the operating system at once, so a killed process loses none."""

    def __init__(self, file: Location) -> None:
        assert file.local is not None
        file.local.parent.mkdir(parents=True, exist_ok=True)
        self._file = file.local.open("ab+")
        if self._file.tell():
            self._file.seek(-1, 2)
            if self._file.read() != b"\n":
                self._file.write(b"\n")  # end a half-written line, or it would spoil the next

    def append(self, entry: Entry) -> None:
        self._file.write(entry.model_dump_json().encode() + b"\n")
        self._file.flush()

    def close(self) -> None:
        self._file.close()


class _Parts:
    """An object store cannot append, so entries are uploaded as numbered files."""

    def __init__(self, folder: Location, name: str) -> None:
        self._folder, self._name = folder, name
        self._lines: list[str] = []
        self._parts = 0
        self._failure: Exception | None = None
        self._closing = threading.Event()
        self._uploader = threading.Thread(target=self._upload, daemon=True)
        self._uploader.start()

    def append(self, entry: Entry) -> None:
        self._lines.append(entry.model_dump_json() + "\n")
        if self._failure:
            raise self._failure

    def close(self) -> None:
        self._closing.set()
        self._uploader.join()
        if self._failure:
            raise self._failure

    def _upload(self) -> None:
        last = False
        while not last:
            last = self._closing.wait(_BATCH_SECONDS)
            if batch := self._lines[:]:
                try:
                    (self._folder / f"{self._name}.{self._parts:06}.jsonl").write("".join(batch))
                except Exception as error:
                    self._failure = error
                else:
                    self._failure = None
                    self._parts += 1
                    del self._lines[: len(batch)]


class Ledger:
    """An index of journal entries, which may arrive in any order and more than once."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self._attempts: dict[str, AttemptEntry] = {}
        self._calls: set[str] = set()
        self._crashes: dict[str, AttemptEntry] = {}
        """By key, the first call that crashed."""
        self._crashed_again: set[str] = set()
        self._retrials: list[RetrialEntry] = []
        self._scores: dict[tuple[str, str, str], Score] = {}
        self._judging: dict[str, JudgeActivity] = {}
        self._batches: dict[str, BatchEntry] = {}
        self._usages: dict[str, Usage] = {}
        self._user_usages: dict[str, Usage] = {}
        self.extend(entries)

    def extend(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        match entry:
            case AttemptEntry():
                if entry.at >= self._attempts.get(entry.key, entry).at:
                    self._attempts[entry.key] = entry
                self._calls.add(entry.id)
                if entry.result.crashed:
                    self._add_crash(entry)
                if entry.result.usage:
                    self._usages[entry.id] = entry.result.usage
                if entry.result.user_usage:
                    self._user_usages[entry.id] = entry.result.user_usage
            case ScoreEntry():
                key = (entry.attempt, entry.scorer, entry.key)
                if key not in self._scores or self._scores[key].status == "error":
                    self._scores[key] = entry.score
            case JudgingEntry():
                self._judging[entry.id] = entry.activity
            case BatchEntry():
                if entry.batch is not None or entry.id not in self._batches:
                    self._batches[entry.id] = entry
            case RetrialEntry():
                self._retrials.append(entry)

    def holds(self, entry: Entry) -> bool:
        match entry:
            case AttemptEntry():
                latest = self._attempts.get(entry.key, entry)
                return self.has_call(entry) and (latest.id != entry.id or latest == entry)
            case ScoreEntry():
                return self._scores.get((entry.attempt, entry.scorer, entry.key)) == entry.score
            case JudgingEntry():
                return entry.id in self._judging
            case BatchEntry():
                return self._batches.get(entry.id) == entry
            case RetrialEntry():
                return entry in self._retrials

    def has_call(self, entry: AttemptEntry) -> bool:
        return entry.id in self._calls

    def batches(self) -> list[BatchEntry]:
        return list(self._batches.values())

    def attempt(self, key: str) -> AttemptEntry | None:
        """The call that counts for an attempt, which is usually the latest.

        If a resume tried several crashes again and any crashed again, the first crash counts.
        """
        retrials = (each.crashes.keys() for each in self._retrials if key in each.crashes)
        stands = any(not keys.isdisjoint(self._crashed_again) for keys in retrials)
        return self._crashes[key] if stands and key in self._crashes else self._attempts.get(key)

    @property
    def crashes_stand(self) -> bool:
        """Whether an attempt has crashed twice, which shows that the crashes were no outage."""
        return bool(self._crashed_again)

    def next_retrial(self) -> RetrialEntry:
        """The crashes that a resume may try again."""
        latest = () if self.crashes_stand else self._attempts.values()
        return RetrialEntry(crashes={each.key: each.id for each in latest if each.result.crashed})

    def score(self, attempt: AttemptEntry, scorer: str, key: str) -> Score | None:
        return self._scores.get((attempt.id, scorer, key))

    def entries(self, keys: Iterable[str]) -> Iterator[Entry]:
        """The attempts under these keys, with their scores, and every batch."""
        yield from self._batches.values()
        attempts = list(filter(None, map(self.attempt, keys)))
        yield from attempts
        ids = {attempt.id for attempt in attempts}
        for (attempt, scorer, key), score in self._scores.items():
            if attempt in ids:
                yield ScoreEntry(attempt=attempt, scorer=scorer, key=key, score=score)

    def subject_usage(self) -> Usage | None:
        """What the subject used, including calls that were later replaced."""
        return total(self._usages.values())

    def user_usage(self) -> Usage | None:
        """The same for the simulated user."""
        return total(self._user_usages.values())

    def judging(self) -> JudgeActivity:
        parts = self._judging.values()
        return JudgeActivity(
            requests=sum(part.requests for part in parts),
            cached=sum(part.cached for part in parts),
            usage=total(part.usage for part in parts),
        )

    def _add_crash(self, entry: AttemptEntry) -> None:
        known = self._crashes.setdefault(entry.key, entry)
        if known.id != entry.id:
            self._crashed_again.add(entry.key)
            self._crashes[entry.key] = min(known, entry, key=lambda each: each.at)
