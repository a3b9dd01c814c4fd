"""Turns a suite's settings into those of each evaluation, and plans its run."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from evalflow.core.case import Case
from evalflow.core.errors import ConfigError, NothingToRun
from evalflow.core.names import flow_name
from evalflow.core.origin import program
from evalflow.core.record import Name, Record
from evalflow.core.secrets import Redactor
from evalflow.core.values import count
from evalflow.engine.lookup import find_last_green, plan_run
from evalflow.run import Plan
from evalflow.run.cases import case_filter, read_rows
from evalflow.run.estimate import DryRun, dry_run
from evalflow.run.loader import load_evaluation, users_code
from evalflow.run.resume import restore_settings
from evalflow.settings import LAST_GREEN, SETTINGS, Given, Settings, to_restore
from evalflow.store.location import Location
from evalflow.store.not_started import source_of
from evalflow.store.runs import DEFAULT_RESULTS, Results, read_record
from evalflow.studies.suite.members import Member, find_members, suite_name
from evalflow.studies.suite.report import NotRun

_COPIES = {"html_out": "html", "json_out": "json", "junit_out": "junit"}


class SuiteManifest(Record):
    """suite.json, which a resume goes by. It is written first, and again as each run starts."""

    format: Literal[1] = 1
    targets: list[Name]
    runs: dict[Name, Name]
    """By evaluation, the id of its run, once that has started."""
    settings: dict[Name, Any]
    """Those that a resume restores, for the evaluations that had not started."""

    def is_like(self, new: "SuiteManifest") -> bool:
        """Whether it has the same targets, and the same branch if the new one names any."""
        branch = new.settings.get("branch")
        return self.targets == new.targets and branch in (None, self.settings.get("branch"))


@dataclass(kw_only=True)
class SuitePlan:
    name: str
    given: Given
    results: Location
    """Each suite gets a folder under `suites` here."""
    copies: dict[str, Location]
    manifest: SuiteManifest
    helpers: list[str]
    plans: list[Plan] = field(default_factory=list)
    not_run: list[NotRun] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def plan_suite(targets: Sequence[str], given: Given) -> SuitePlan:
    """Raises `ConfigError` for a mistake in the command. One in an evaluation stops only that."""
    redact = Redactor()  # made first, since the user's code may unset a variable
    _refuse_what_fits_only_one(given)
    copies = {kind: Location.of(given[name]) for name, kind in _COPIES.items() if name in given}
    for kind, file in copies.items():
        file.check_writable(f"--{kind}-out")
    found = find_members(targets)
    own_results = (member.evaluation.results_dir for member in found.members)
    suite = SuitePlan(
        name=suite_name(targets),
        given=given,
        results=Location.of(given.get("results_dir") or next(own_results, DEFAULT_RESULTS)),
        copies=copies,
        manifest=SuiteManifest(
            targets=sorted(map(os.path.normpath, targets)),
            runs={},
            settings=to_restore(given),
        ),
        helpers=found.helpers,
        not_run=[NotRun(name=source_of(x), error=redact(why)) for x, why in found.errors.items()],
    )
    planner = _Planner(suite, found.members)
    for member in found.members:
        name = str(member.evaluation.name)
        try:
            plan = users_code(f"Checking {name}", partial(planner.plan, member))
            suite.plans.append(replace(plan, quick_is_optional=True))
        except NothingToRun as why:
            suite.left_out[name] = redact(str(why))
        except ConfigError as error:
            suite.not_run.append(NotRun(name=name, error=redact(str(error))))
    if planner.unmatched and not suite.not_run:  # otherwise a broken one may have them
        raise ConfigError(f"No evaluation has a case for {', '.join(sorted(planner.unmatched))}.")
    return suite


def dry_run_suite(suite: SuitePlan) -> DryRun:
    ready = [dry_run(plan, find_last_green) for plan in suite.plans]
    lines = [line for each in ready for line in (*each.lines, "")]
    lines += (f"{name} is left out. {why}" for name, why in suite.left_out.items())
    lines += (f"{each.name} cannot run. {each.error}" for each in suite.not_run)
    lines.append(
        f"Ready: {len(ready):,} of {count(len(ready) + len(suite.not_run), 'evaluation')}."
    )
    members = [*(each.as_json() for each in ready), *(each.model_dump() for each in suite.not_run)]
    facts = {"evaluations": members, "left_out": suite.left_out, "warnings": suite.warnings}
    exit_code = 2 if suite.not_run or not ready else 0
    return DryRun(suite.name, facts, [*lines, *suite.warnings], exit_code)


def _refuse_what_fits_only_one(given: Given) -> None:
    for name in ("compare", "save"):
        runs = (LAST_GREEN.value, "latest") if name == "compare" else ()
        if (path := given.get(name)) and path not in runs and "{name}" not in path:
            raise ConfigError(
                f"Each evaluation of a suite needs a baseline of its own. Put {{name}} in the "
                f"path, as in {SETTINGS[name].flag} 'evals/{{name}}.baseline.json'."
            )
    if "cause" in given or given.get("failed") not in (None, True, False, "latest"):
        raise ConfigError(
            "--cause and --failed RUN are about one run. Give that run's evaluation alone, or give "
            "the suite a plain --failed."
        )


class _Planner:
    def __init__(self, suite: SuitePlan, members: Sequence[Member]) -> None:
        self._members = members
        self._names = Counter(str(member.evaluation.name) for member in members)
        self._given = {k: v for k, v in suite.given.items() if k not in (*_COPIES, "resume")}
        self._resumed = _to_resume(suite)
        if self._resumed:
            settings = to_restore(restore_settings(self._given, self._resumed.settings))
            changes = {"runs": self._resumed.runs, "settings": settings}
            suite.manifest = suite.manifest.model_copy(update=changes)
        self._missing: set[str] = set()
        self._matched: set[str] = set()

    @property
    def unmatched(self) -> set[str]:
        """The `--case` and `--filter` flags that fit no evaluation, and so may be mistyped."""
        return self._missing - self._matched

    def plan(self, member: Member) -> Plan:
        name = str(member.evaluation.name)
        if self._names[name] > 1:
            namesakes = [each for each in self._members if each.evaluation.name == name]
            places = " and ".join(each.target or each.place for each in namesakes)
            raise ConfigError(
                f"{places} have the same name, and so would share one history. Rename one."
            )
        given = dict(self._resuming(name, self._resumed) if self._resumed else self._given)
        for setting in {"compare", "save"} & given.keys():
            given[setting] = given[setting].replace("{name}", flow_name(name))
        if given.get("cases") or given.get("filter"):
            given |= self._selection(read_rows(Settings.of(member.evaluation, given)), given)
        if (target := member.target) is None:
            return plan_run(member.evaluation, given)
        load, command = partial(load_evaluation, target), [program("evalflow"), "run", target]
        return plan_run(member.evaluation, given, load=load, command=command)

    def _resuming(self, name: str, suite: SuiteManifest) -> Given:
        """One that had not started starts now. Its latest run may be of another day."""
        if name in suite.runs:
            return {**self._given, "resume": suite.runs[name]}
        return restore_settings(self._given, suite.settings)

    def _selection(self, rows: Sequence[Case], given: Given) -> Given:
        """`--case` and `--filter`, without the names and values that only other members have."""
        names = {row.name for row in rows}
        cases = [x for x in given.get("cases", ()) if self._note(f"--case {x}", x in names)]
        filters = [self._narrowed(written, rows) for written in given.get("filter", ())]
        if (given.get("cases") and not cases) or not all(filters):
            raise NothingToRun("None of its cases is selected.")
        return {"cases": cases, "filter": filters}

    def _narrowed(self, written: str, rows: Sequence[Case]) -> str:
        def fits(each: str) -> bool:
            with suppress(ConfigError):
                return bool(case_filter(each, rows))
            return False

        column, _, listed = written.partition("=")
        values = [value.strip() for value in listed.split(",") if value.strip()] or [""]
        whole = fits(written)  # a value may hold a comma
        known = [
            value
            for value in values
            if self._note(f"--filter {column}={value}", whole or fits(f"{column}={value}"))
        ]
        return written if whole else f"{column}={','.join(known)}" if known else ""

    def _note(self, flag: str, matches: bool) -> bool:
        (self._matched if matches else self._missing).add(flag)
        return matches


def _to_resume(suite: SuitePlan) -> SuiteManifest | None:
    if not (named := suite.given.get("resume")):
        return None
    is_latest, folder = named in (True, "latest"), suite.results / "suites"
    ids = (found[0] for found in Results(folder).ids())
    for each in (each for each in ids if is_latest or named in each):
        earlier = read_record(folder / each / "suite.json", SuiteManifest)
        if earlier and (earlier.is_like(suite.manifest) or not is_latest):
            return earlier
    if not is_latest:
        raise ConfigError(f"There is no suite {named!r} in {folder}.")
    suite.warnings.append("There was no suite to resume, so this one started afresh.")
    return None
