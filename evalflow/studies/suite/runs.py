"""Carries out a suite: its runs side by side, with one budget and one limit for each judge."""

import asyncio
import posixpath
import shlex
import threading
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from urllib.parse import quote

from evalflow.core.errors import ConfigError, describe
from evalflow.core.origin import program
from evalflow.core.secrets import Redactor, path_secrets
from evalflow.judges import Judge
from evalflow.reports import Report
from evalflow.run import Run, Session, StopReason
from evalflow.run.judge_queue import JudgeSlots
from evalflow.run.state import Progress, ProgressListener, overall
from evalflow.run.study import Study, StudyFlow
from evalflow.settings import SETTINGS, as_flags
from evalflow.store.location import Location
from evalflow.store.not_started import NotStarted
from evalflow.studies.suite.plan import SuitePlan
from evalflow.studies.suite.report import NotRun, SuiteReport

_AT_ONCE = 4


class SuiteRuns(Study[SuiteReport]):
    kind = "suite"
    description = "The verdict of each evaluation. Its subflow has its own report."

    def __init__(self, plan: SuitePlan, listener: ProgressListener | None = None) -> None:
        redact = Redactor(path_secrets(plan.given.get("judge_url", "")))
        super().__init__(plan.name, redact, listener)
        self.plan = plan
        self._folder = plan.results / "suites" / self.id
        self._runs = [Run(each, listener and self.show_progress) for each in plan.plans]
        if "budget" in plan.given:
            for run in self._runs:
                run.shares_budget_with = self._runs
        self._slots = _shared_slots([judge for each in plan.plans for judge in each.judges])
        self._outcomes: dict[Run, Report | NotRun] = {}
        self._writing = threading.Lock()

    def prepare(self) -> None:
        self._folder.check_writable("results_dir", folder=True)
        self._write_manifest()
        self._note_not_started()

    def _note_not_started(self) -> None:
        """It is first written for all, in case the suite is killed. A later run outranks it."""
        waiting = NotRun(name="", error="Its suite is still going, or ended before its turn.")
        outcomes = [(run.name, self._outcomes.get(run, waiting)) for run in self._runs]
        outcomes += [(each.name, each) for each in self.plan.not_run]
        note = NotStarted(
            targets=self.plan.manifest.targets,
            started=self.started,
            suite=True,
            reasons={name: each.error for name, each in outcomes if isinstance(each, NotRun)},
        )
        try:
            self.encoder.record(note).write(self.plan.results, self.plan.given)
        except OSError as error:
            self.warn(f"The viewer may not show which did not start: {describe(error)}")

    def _write_manifest(self) -> None:
        earlier = self.plan.manifest
        with self._writing:
            runs = earlier.runs | {run.name: run.id for run in self._runs if run.id}
            manifest = self.encoder.record(earlier.model_copy(update={"runs": runs}))
            (self._folder / "suite.json").write(manifest.model_dump_json(indent=2))

    async def _note_started(self, run: Run) -> None:
        try:
            await asyncio.to_thread(self._write_manifest)
        except OSError as error:
            self.warn(f"A resume of the suite may start {run.name} afresh: {describe(error)}")

    async def body(self, flow: StudyFlow) -> SuiteReport:
        room = asyncio.Semaphore(_AT_ONCE)

        async def in_turn(runs: Sequence[Run]) -> None:
            async with room:
                for run in runs:
                    self._outcomes[run] = await self._carry_out(flow, run)

        # Runs of one subject take turns, so that it never gets more calls than either allows.
        by_subject: dict[int, list[Run]] = {}
        for run in (run for run in self._runs if not _runs_alone(run)):
            subject = run.plan.settings.subject
            by_subject.setdefault(id(run if subject is None else subject), []).append(run)
        try:
            await asyncio.gather(*map(in_turn, by_subject.values()))
            await in_turn(list(filter(_runs_alone, self._runs)))
        finally:
            await asyncio.gather(*(judge.aclose() for judge in self._slots), return_exceptions=True)
        await flow.settle()
        return await asyncio.to_thread(self.conclude)

    async def _carry_out(self, flow: StudyFlow, run: Run) -> Report | NotRun:
        if why := self.stopped or run.stopped:
            return NotRun(name=run.name, exit_code=3, error=f"It did not start: {why}.")
        work = partial(Session.work, judge_slots=self._slots)
        try:
            report = await flow.start(run, None if run.plan.settings.dask else work)
            await self._note_started(run)
            return await report
        except ConfigError as error:
            return NotRun(name=run.name, error=run.encoder.text(str(error)))
        except Exception as error:
            why = run.encoder.text(f"Unexpected {describe(error)}")
            return NotRun(name=run.name, exit_code=3, error=why)

    def overall_progress(self) -> Progress:
        return overall(self._runs)

    def conclude(self) -> SuiteReport:
        """Gather the verdicts, and write the index page and the copies."""
        self._note_not_started()
        plan = self.plan
        spent = (run.stops.get(StopReason.BUDGET) for run in self._runs if "budget" in plan.given)
        report = SuiteReport(
            name=plan.name,
            id=self.id,
            started=self.started,
            seconds=(datetime.now(UTC) - self.started).total_seconds(),
            evaluations=[*(self._outcomes[run] for run in self._runs), *plan.not_run],
            left_out=plan.left_out,
            helpers=plan.helpers,
            stopped=self.stopped or next(filter(None, spent), None),
            warnings=[*plan.warnings, *self.warnings],
            folder=str(self._folder),
            url=self.flow_run.url,
            resume_command=self._resume_command(),
        )
        files = [("index", self._folder / "index.html"), *plan.copies.items()]
        return self._write(self.encoder.record(report), files)

    def _resume_command(self) -> str:
        given, words = self.plan.given, [program("evalflow"), "run", *self.plan.manifest.targets]
        for name in ("cases", "filter"):  # without them, a resume would run every case
            words += (word for each in given.get(name, ()) for word in SETTINGS[name].words(each))
        words += SETTINGS["limit"].words(given["limit"]) if "limit" in given else []
        flags = [*as_flags(given, "rerun"), *as_flags(given, "resume")]
        return shlex.join([*words, *flags, "--resume", self.id])

    def _write(self, report: SuiteReport, files: Sequence[tuple[str, Location]]) -> SuiteReport:
        """If one file cannot be written, the others are written again to say so."""
        for at, (kind, file) in enumerate(files):
            try:
                if kind in ("json", "junit"):
                    file.write(report.to_json() if kind == "json" else report.junit())
                else:
                    file.write(report.html(_links(report, file, copy=kind == "html")))
            except (OSError, ConfigError) as error:
                lost = self.encoder.text(f"{file} could not be written: {describe(error)}")
                failed = report.model_copy(update={"lost": [*report.lost, lost]})
                return self._write(failed, [*files[:at], *files[at + 1 :]])
        return report


def _runs_alone(run: Run) -> bool:
    """Whether it limits its calls in a way that another run's calls would undo."""
    settings = run.plan.settings
    return settings.concurrency == 1 or bool(settings.throttle_seconds or settings.dask)


def _shared_slots(judges: Sequence[Judge]) -> dict[Judge, JudgeSlots]:
    """Each file makes its own judge. Those of one kind and model share the lowest limit."""
    alike: dict[object, list[Judge]] = {}
    for judge in judges:
        alike.setdefault((judge.name, judge.model, id(judge.users_code)), []).append(judge)
    slots: dict[Judge, JudgeSlots] = {}
    for group in alike.values():
        slots |= dict.fromkeys(group, JudgeSlots(min(judge.concurrency for judge in group)))
    return slots


def _links(suite: SuiteReport, index: Location, *, copy: bool) -> dict[str, str]:
    """By run id, the way from an index page to that run's page.

    A copy of the index is published without the results folder, so the pages are copied beside it.
    """
    links, folder = {}, posixpath.dirname(index.path)
    for report in suite.reports if not index.is_stream else ():
        page = Location.of(report.folder) / "report.html"
        if copy and (content := page.read()):
            beside = Location(index.system, f"{posixpath.splitext(index.path)[0]}_files")
            (page := beside / f"{report.run_id}.html").write(content)
        if page.system.protocol == index.system.protocol:
            links[report.run_id] = quote(posixpath.relpath(page.path, folder))
    return links
