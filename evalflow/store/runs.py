"""The results folder, with one folder for each run, and the files in that."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any, Literal, Self, TypeVar

from pydantic import Field, ValidationError

from evalflow.core.case import RECORDED_FIELDS, TRACE_METADATA, UNCHECKED_FIELDS, Case
from evalflow.core.errors import ConfigError
from evalflow.core.experiment import Approval, Commit, ConfigDigests, Experiment, RunFacts
from evalflow.core.names import RUN_ID, slug
from evalflow.core.record import Name, Record, Verbatim, optional
from evalflow.core.report import RunRecord, SomeReport
from evalflow.core.secrets import Redactor
from evalflow.core.values import to_jsonable
from evalflow.datasets.columns import columns_read_as_fields
from evalflow.store import upgrade
from evalflow.store.baselines import dump_experiment, read_experiment, without_run
from evalflow.store.location import Location

Stored = TypeVar("Stored", bound=Record)

DEFAULT_RESULTS = "evals/results"
CASES_FILE, APPROVAL_FILE = "cases.json", "approval.json"
_RUN_FILE = re.compile(r"(?<![^/])(report|experiment)\.json\Z")

# The fields of a case that record an attempt at it, which cases.json leaves out.
_OF_AN_ATTEMPT = ("output", "steps", "retrieved_refs", "attempt", "labels")


class NoSuchRun(ConfigError):
    """The results folder lacks the run that was named. A server may still have it."""


class Manifest(Record):
    """run.json, which is written before the first call and makes the folder a run."""

    format: Literal[1] = 1
    name: Name
    run_id: Name
    started: datetime
    flow_run_id: Name | None
    defined_in: Name | None = optional()
    """The file or module that holds the evaluation."""
    subject: Name | None
    """The subject's fingerprint."""
    commit: Commit | None = optional()
    surroundings: dict[Name, Name] | None = optional()
    """Digests of the variables and files that the subject names. `None` if they are unknown."""
    stored_outputs: bool = optional(False)
    """It scored outputs that were stored earlier, so it cannot be resumed."""
    gated: bool = optional(True)
    """A run without a gate is never meant by `latest`."""
    selection: list[str] = Field(default_factory=list)
    """The flags that left cases out."""
    settings: dict[Name, Any] = Field(default_factory=dict)
    """The settings that a resume restores, without their secrets."""
    baseline: Name | None = None
    """Where the folder's baseline.json came from, if the run has one."""
    branch: Name | None = optional()
    terms: Verbatim[ConfigDigests]
    resumed_from: Name | None = optional()
    """The run whose journal this one began with."""
    overtaken: bool = optional(False)
    """It was resumed after a later run had finished, so its outputs are out of date."""
    mixed: bool = optional(False)
    """It was resumed when its subject may have changed."""

    def facts(self, report: RunRecord | None = None) -> RunFacts:
        """The run as history sees it. With no report, it has no verdict."""
        return RunFacts(
            run_id=self.run_id,
            started=self.started,
            passed=report is not None and report.passed,
            complete=report is not None and report.complete,
            inconclusive=report is None or report.inconclusive,
            pass_rate=report.pass_rate if report else 0,
            branch=self.branch,
            overtaken=self.overtaken,
            mixed=self.mixed,
            held_back=report is not None and report.held_back is not None,
        )


class StoredApproval(Approval):
    """approval.json: a copy of what history has, for a reader with no server."""

    format: Literal[1] = 1


class Timings(Record):
    """timings.json: each case's usual seconds, so that the next run starts the slowest first."""

    format: Literal[1] = 1
    seconds: dict[str, float]


@dataclass(frozen=True)
class RunFolder:
    location: Location
    manifest: Manifest

    @classmethod
    def open(cls, location: Location) -> Self | None:
        manifest = read_record(location / "run.json", Manifest, upgrade.manifest)
        return None if manifest is None else cls(location, manifest)

    @classmethod
    def at(cls, path: str) -> Self | None:
        """The run whose folder, report or experiment has this path."""
        return cls.open(Location.of(_RUN_FILE.sub("", path) or "."))

    def report(self, kind: type[SomeReport]) -> SomeReport:
        report = read_record(self.location / "report.json", kind)
        if report is None:
            raise ConfigError(
                f"Run {self.manifest.run_id} has no report: it is still going, or was killed. "
                "Finish it with --resume."
            )
        approval = read_approval(self.location) if report.exit_code or report.held_back else None
        report = upgrade.report(report)
        return report.model_copy(update={"approval": approval}) if approval else report

    def baseline(self) -> Experiment:
        """The copy that the run took when it began."""
        file = self.location / "baseline.json"
        if (kept := read_experiment(file, self.manifest.name)) is None:
            raise ConfigError(f"Run {self.manifest.run_id} cannot go on: {file} is missing.")
        return kept

    def write(self, baseline: Experiment | None = None) -> Self:
        if baseline is not None:
            outcomes = without_run(baseline, about=None, approval=None)  # they may hold anything
            (self.location / "baseline.json").write(dump_experiment(outcomes))
        (self.location / "run.json").write(self.manifest.model_dump_json(indent=2))
        return self

    def copy_journal(self, source: "RunFolder") -> None:
        for name in source.location.names():
            if name.startswith("journal."):
                content = (source.location / name).read() or b""
                (self.location / name).write(content.decode(errors="replace"))


@dataclass(frozen=True)
class Results:
    location: Location

    def folder(self, manifest: Manifest) -> RunFolder:
        """A new run's folder, which is not yet written."""
        return RunFolder(self.location / manifest.run_id, manifest)

    def finished_since(self, manifest: Manifest) -> Iterator[RunFacts]:
        """The evaluation's runs that began after this one and have a report."""
        for folder in self.runs(manifest.name):
            if folder.manifest.started <= manifest.started:
                return
            with suppress(ConfigError):
                yield folder.manifest.facts(folder.report(RunRecord))

    def relatives(self, manifest: Manifest) -> list[RunFolder]:
        """The other runs that a chain of resumes links to this one."""
        folders = list(self.runs(manifest.name))
        first: dict[str, str] = {}
        for each in (folder.manifest for folder in reversed(folders)):
            source = each.resumed_from or each.run_id
            first[each.run_id] = first.get(source, source)
        own = first.pop(manifest.run_id, manifest.run_id)
        return [each for each in folders if first.get(each.manifest.run_id) == own]

    def runs(self, name: str | None = None) -> Iterator[RunFolder]:
        """Newest first; of one evaluation, if named."""
        for found in self.ids():
            if name is None or found["slug"] == slug(name):
                folder = RunFolder.open(self.location / found[0])
                if folder and name in (None, folder.manifest.name):
                    yield folder

    def find(self, run: str, name: str | None = None) -> RunFolder:
        """`run` is `latest`, a run's id or a part of one, or the path of its folder or report."""
        if not run:  # as from an unset shell variable; it would be a part of every id
            raise ConfigError("Name a run: its id, its folder, latest or last-green.")
        if run == "latest":
            if (folder := self.latest(name or self._only_name())) is None:
                whose = f" of {name!r}" if name else ""
                raise NoSuchRun(f"There is no run{whose} in {self.location}.")
            return folder
        folder = RunFolder.at(run) or self._match(run, name)
        if name not in (None, folder.manifest.name):
            raise ConfigError(f"Run {run} is of {folder.manifest.name!r}, not of {name!r}.")
        return folder

    def latest(
        self, name: str | None, fits: Callable[[RunFolder], object] = bool
    ) -> RunFolder | None:
        """The evaluation's newest run that has a gate, among those that fit a caller's need."""
        return next((each for each in self.runs(name) if each.manifest.gated and fits(each)), None)

    def timings(self, name: str) -> dict[str, float]:
        """From the last run that has any. They only set an order, so a bad file is no fault."""
        with suppress(ConfigError, OSError):
            for folder in self.runs(name):
                if timings := read_record(folder.location / "timings.json", Timings):
                    return timings.seconds
        return {}

    def experiments(self, name: str, most: int) -> list[tuple[datetime, Experiment]]:
        """Of the last runs, with the time when each began. These too only set an order."""
        found = []
        with suppress(ConfigError, OSError):
            for folder in islice(self.runs(name), most):
                if experiment := read_experiment(folder.location / "experiment.json", name):
                    found.append((folder.manifest.started, experiment))
        return found

    def _only_name(self) -> str | None:
        names = {each.manifest.name: None for each in self.runs() if each.manifest.gated}
        if len(names) > 1:
            listed = ", ".join(map(repr, names))
            raise ConfigError(f"There are runs of {listed}. Say which with --name, or give an id.")
        return next(iter(names), None)

    def _match(self, run: str, name: str | None) -> RunFolder:
        ids = [found[0] for found in self.ids()]
        matching = [each for each in ids if run in each]
        if name and len(matching) > 1:
            matching = [each for each in matching if f"-{slug(name)}-" in each] or matching
        if len(matching) == 1 and (folder := RunFolder.open(self.location / matching[0])):
            return folder
        if len(matching) > 1:
            raise ConfigError(f"{run!r} fits several runs, such as {', '.join(matching[:3])}.")
        newest = f" The newest are {', '.join(ids[:3])}." if ids else ""
        raise NoSuchRun(f"There is no run {run!r} in {self.location}.{newest}")

    def ids(self) -> list[re.Match[str]]:
        """Of the folders that are named as runs are, newest first."""
        ids = filter(None, map(RUN_ID.fullmatch, self.location.names()))
        return sorted(ids, key=lambda found: (found["time"], found["fraction"]), reverse=True)


def read_approval(folder: Location) -> Approval | None:
    with suppress(ConfigError, OSError):  # then the run's own verdict stands
        if stored := read_record(folder / APPROVAL_FILE, StoredApproval):
            return Approval(by=stored.by, at=stored.at, reason=stored.reason)
    return None


def read_record(
    file: Location, kind: type[Stored], upgraded: Callable[[dict[str, Any]], object] = dict
) -> Stored | None:
    """`None` if there is no such file. `upgraded` turns an older release's keys into today's."""
    content = file.read()
    if content is None:
        return None
    try:
        stored = json.loads(content)
        return kind.model_validate(upgraded(stored) if isinstance(stored, dict) else stored)
    except ValidationError as error:
        newer = any(fault["loc"] == ("format",) for fault in error.errors())
        why = "it was written by a newer evalflow" if newer else "it is damaged"
    except (json.JSONDecodeError, UnicodeError):
        why = "it is not JSON"
    except (ValueError, TypeError):  # from the upgrade
        why = "it is damaged"
    raise ConfigError(f"Cannot read {file}: {why}.")


class StoredCases(Record):
    """cases.json: a run's cases, uncut, so that `evalflow export` can give them back."""

    format: Literal[1] = 1
    cases: list[dict[str, Any]]
    """As rows of a case file."""


def dump_cases(cases: Iterable[Case], redact: Redactor, *, recorded: bool) -> str:
    rows = [to_jsonable(as_row(case, recorded=recorded), redact) for case in cases]
    return StoredCases(cases=rows).model_dump_json()


def read_cases(folder: Location) -> list[dict[str, Any]] | None:
    """`None` for a run that did not store its cases."""
    stored = read_record(folder / CASES_FILE, StoredCases)
    return stored.cases if stored else None


def as_row(case: Case, *, recorded: bool) -> dict[str, Any]:
    """What a case asks and expects, without any recorded attempt at it."""
    unwanted = (*RECORDED_FIELDS, *TRACE_METADATA) if recorded else ()
    row: dict[str, Any] = {"name": case.name}
    row |= {k: v for k, v in case if case.has(k) and k not in (*_OF_AN_ATTEMPT, *unwanted)}
    if "group" in case.metadata:  # as it was written, whatever `group_by` made of it
        row["group"] = case.metadata["group"]
    # A row cannot have one name both as a column and in its metadata.
    columns = {*columns_read_as_fields(case).values(), *row.keys() & {*UNCHECKED_FIELDS}, *unwanted}
    metadata = {key: value for key, value in case.metadata.items() if key not in columns}
    steps = [step.model_dump(exclude_defaults=True) for step in case.expected_steps or ()]
    row.pop("metadata", None)
    return row | {key: v for key, v in [("expected_steps", steps), ("metadata", metadata)] if v}
