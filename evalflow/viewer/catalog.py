"""What a results folder holds: its evaluations, their runs, and its comparisons."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from cachetools import LRUCache
from pydantic_core import from_json

from evalflow.core.errors import ConfigError
from evalflow.core.fingerprint import digest
from evalflow.core.names import new_run_id, slug
from evalflow.core.report import RunRecord
from evalflow.core.secrets import Redactor
from evalflow.reports.document import Tone
from evalflow.reports.view import VERDICTS
from evalflow.store.location import Location, is_locked
from evalflow.store.not_started import NOTES_FOLDER, NotStarted
from evalflow.store.runs import (
    Manifest,
    Results,
    RunFolder,
    read_approval,
    read_record,
)
from evalflow.store.summary import RunSummary, read_summary
from evalflow.studies.compare.plan import ComparisonManifest

T = TypeVar("T")

RECENT = 30
"""How many of an evaluation's runs its trend and its cases' histories cover."""
CASES_IN_MEMORY = 50_000


def redacted(said: Location | Exception | str) -> str:
    """As text for a page. The URL of the results may hold a password."""
    return Redactor()(str(said))


class Status(NamedTuple):
    word: str
    tone: Tone
    why: str = ""
    summary: RunSummary | None = None


@dataclass
class Cache:
    """What is kept between pages. A verdict is not, since a resume can change it."""

    manifests: dict[str, Manifest] = field(default_factory=dict)
    parsed: LRUCache[tuple[str, str], tuple[Any, int]] = field(
        default_factory=lambda: LRUCache(CASES_IN_MEMORY, lambda each: each[1])
    )
    """By a file's path and version: its content, and its cost in cases."""

    def get(self, file: Location, parse: Callable[[], T], cases: Callable[[T], int]) -> T:
        key = file.path, file.version()
        if key not in self.parsed:
            value = parse()
            self.parsed[key] = value, min(cases(value) + 10, CASES_IN_MEMORY)
        found: T = self.parsed[key][0]
        return found


class StoredRun:
    """A folder that is named as a run is. Reading it raises only where a method says so."""

    def __init__(self, results: Location, run_id: str, cache: Cache) -> None:
        self.id, self.location, self._cache = run_id, results / run_id, cache
        self.manifest, self._fault = cache.manifests.get(run_id), "It has no run.json."
        try:
            if self.manifest is None and (folder := RunFolder.open(self.location)):
                self.manifest = cache.manifests[run_id] = folder.manifest
        except (ConfigError, OSError) as error:
            self._fault = redacted(error)

    @property
    def branch(self) -> str | None:
        return self.manifest.branch if self.manifest else None

    @cached_property
    def started(self) -> datetime:
        with suppress(ValueError):
            if self.manifest is None:
                return datetime.fromisoformat(f"{self.id.partition('-')[0]}Z")
        return self.manifest.started if self.manifest else datetime.fromtimestamp(0, UTC)

    @cached_property
    def status(self) -> Status:
        try:
            summary = read_summary(self.location) if self.manifest else None
            if summary is None and is_locked(self.location):
                return Status("running", "accent", "It has no report yet.")
        except (ConfigError, OSError) as error:
            return Status("damaged", "error", redacted(error))
        if self.manifest is None:
            return Status("damaged", "error", self._fault)
        if summary is None:
            return Status("unfinished", "warn", "It ended with no report. Finish it with --resume.")
        if (summary.exit_code or summary.held_back) and (given := read_approval(self.location)):
            why = f"By {given.by}: {given.reason or 'no reason given'}"
            return Status("approved", "good", why, summary)
        if summary.exit_code == 0 and not summary.complete:
            return Status("partial", "skip", "It passed, but is not a complete run.", summary)
        if summary.exit_code == 0 and summary.held_back:
            return Status("passed, held back", "warn", summary.held_back, summary)
        word, tone = VERDICTS[summary.exit_code]
        return Status(word.lower(), tone, "; ".join(summary.violations), summary)

    @property
    def rate(self) -> float | None:
        """`None` for a partial run, whose cases may be just the failing ones."""
        summary = self.status.summary
        return summary.pass_rate if summary and summary.interval and summary.complete else None

    def report(self) -> RunRecord:
        """Raises `ConfigError` or `OSError` if it cannot be read."""
        if self.manifest is None or self.status.summary is None:
            raise ConfigError(self.status.why)
        folder = RunFolder(self.location, self.manifest)

        def parse() -> RunRecord:  # the folder may have been moved, or downloaded from CI
            return folder.report(RunRecord).model_copy(update={"folder": str(self.location)})

        return self._cache.get(self.location / "report.json", parse, lambda run: len(run.cases))

    @cached_property
    def outcomes(self) -> dict[str, Tone]:
        """How each scored case did. It is empty if that cannot be read."""
        file = self.location / "experiment.json"

        def parse() -> dict[str, Tone]:  # as plain JSON, which is five times as fast as records
            cases = from_json(file.read() or b"")["cases"]
            return {name: _outcome(scores.values()) for name, scores in cases.items()}

        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            return self._cache.get(file, parse, lambda cases: len(cases) // 100)
        return {}


class MissedRun(StoredRun):
    """Stands for the run of an evaluation that did not start."""

    def __init__(self, results: Location, name: str, started: datetime, why: str) -> None:
        self.id, self.manifest, self.started = new_run_id(name, started), None, started
        self.location, self.outcomes = results / self.id, {}
        self.status = Status("not started", "warn", why)


def _outcome(scores: Iterable[dict[str, Any]]) -> Tone:
    errors = [score.get("error") or score.get("crashes") for score in scores if not score["pass"]]
    return "pass" if not errors else "error" if all(errors) else "fail"


class Streak(NamedTuple):
    """The failed runs since the last one that passed."""

    failed: list[StoredRun]
    """Newest first."""
    last_passed: StoredRun | None
    whole: bool
    """False if it may go further back than the runs that were read."""


@dataclass
class EvaluationRuns:
    name: str
    runs: list[StoredRun]
    """Newest first."""

    @cached_property
    def key(self) -> str:
        """Names it in an address. Two names may share a slug."""
        short = slug(self.name)
        return short if short == self.name else f"{short}_{digest(self.name)[:8]}"

    @cached_property
    def main_line(self) -> list[StoredRun]:
        """All the runs, if there are only those of branches."""
        return [run for run in self.runs if run.branch is None] or self.runs

    @property
    def recent(self) -> list[StoredRun]:
        return self.main_line[:RECENT]

    @cached_property
    def latest(self) -> StoredRun:
        """The run that gives the verdict. A pass on a few cases, or on a branch, clears nothing."""
        telling = (run for run in self.main_line if run.status.word not in ("partial", "running"))
        return next(telling, self.main_line[0])

    @property
    def defined_in(self) -> str | None:
        """The file or module that it was last run from."""
        places = (run.manifest.defined_in for run in self.runs if run.manifest)
        return next(filter(None, places), None)

    def tried_since(self, time: datetime) -> bool:
        later = (run for run in self.runs if run.started >= time and run.branch is None)
        return any(run.status.word != "partial" for run in later)

    def streak(self, most: int | None = None) -> Streak:
        failed: list[StoredRun] = []
        for run in self.main_line[:most]:
            if run.status.tone == "good":
                return Streak(failed, run, whole=True)
            failed += [run] * (run.status.tone == "bad")
        return Streak(failed, None, whole=most is None or len(self.main_line) <= most)


class Catalog:
    """The folder as it is now. Each run's verdict is read when it is first needed."""

    def __init__(self, results: Location, cache: Cache | None = None) -> None:
        self.results, self.cache = results, cache or Cache()
        ids = Results(results).ids()
        runs = self._each(lambda found: StoredRun(results, found[0], self.cache), ids)
        self.runs = {run.id: run for run in runs}
        self.evaluations = self._by_name([found["slug"] for found in ids], runs)
        for note in self._notes():
            for what, why in note.reasons.items():
                self._add_missed(note, what, why)

    @cached_property
    def comparisons(self) -> dict[str, ComparisonManifest | None]:
        """By id, newest first; `None` for one that is damaged."""

        def read(name: str) -> ComparisonManifest | None:
            with suppress(ConfigError, OSError):
                return read_record(folder / name / "lineup.json", ComparisonManifest)
            return None

        folder = self.results / "comparisons"
        ids = [found[0] for found in Results(folder).ids()]
        return dict(zip(ids, self._each(read, ids), strict=True))

    def _by_name(self, slugs: list[str], runs: list[StoredRun]) -> dict[str, EvaluationRuns]:
        """The runs of variants and of calibrations belong to none."""
        variants = {run for each in self.comparisons.values() if each for run in each.runs.values()}
        found = list(zip(slugs, runs, strict=True))
        names = {short: run.manifest.name for short, run in found if run.manifest}
        evaluations: dict[str, EvaluationRuns] = {}
        for short, run in found:
            if run.id not in variants and (run.manifest is None or run.manifest.gated):
                name = run.manifest.name if run.manifest else names.get(short, short)
                evaluations.setdefault(name, EvaluationRuns(name, [])).runs.append(run)
        return evaluations

    def _notes(self) -> list[NotStarted]:
        """Newest first. One that is damaged is shown under its file's name."""
        folder, notes = self.results / NOTES_FOLDER, []
        for file in (each for each in folder.names() if each.endswith(".json")):
            try:
                notes.append(read_record(folder / file, NotStarted))
            except (ConfigError, OSError) as error:
                reasons, now = {file: redacted(error)}, datetime.now(UTC)
                notes.append(NotStarted(targets=[], started=now, suite=True, reasons=reasons))
        return sorted(filter(None, notes), key=lambda note: note.started, reverse=True)

    def _add_missed(self, note: NotStarted, what: str, why: str) -> None:
        """A suite's member that has never run gets a row. A mistyped target does not."""
        known = [each for each in self.evaluations.values() if what in (each.name, each.defined_in)]
        for each in known or [EvaluationRuns(what, [])] * note.suite:
            if not each.tried_since(note.started):
                missed = MissedRun(self.results, each.name, note.started, why)
                runs = sorted([*each.runs, missed], key=lambda run: run.started, reverse=True)
                self.evaluations[each.name] = EvaluationRuns(each.name, runs)
                self.runs[missed.id] = missed

    def evaluation_of(self, run: StoredRun) -> EvaluationRuns | None:
        return next((each for each in self.evaluations.values() if run in each.runs), None)

    def worst_first(self) -> list[EvaluationRuns]:
        def rank(each: EvaluationRuns) -> tuple[bool, bool, str]:
            tone = each.latest.status.tone
            return tone != "bad", tone == "good", each.name.casefold()

        self.read_ahead([run for each in self.evaluations.values() for run in each.recent])
        return sorted(self.evaluations.values(), key=rank)

    def read_ahead(self, runs: Sequence[StoredRun]) -> None:
        self._each(lambda run: run.status, runs)

    def _each(self, read: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """An object store answers slowly, so it is asked for many files at once."""
        if self.results.local:
            return list(map(read, items))
        with ThreadPoolExecutor(32) as pool:
            return list(pool.map(read, items))
