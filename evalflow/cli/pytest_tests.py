"""An evaluation as pytest tests: one for each case and one for the gate, from a single run."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pytest
from filelock import FileLock

from evalflow.core.case import Case
from evalflow.core.errors import ConfigError
from evalflow.core.fingerprint import digest
from evalflow.core.names import safe_name
from evalflow.core.record import Record
from evalflow.core.report import CaseResult
from evalflow.core.secrets import Redactor
from evalflow.core.values import as_text, shorten
from evalflow.engine import Run
from evalflow.reports import EvalFailure, Report
from evalflow.reports.attempts import worst_attempt
from evalflow.reports.text import label, line, visible
from evalflow.run import make_plan
from evalflow.run.cases import read_rows
from evalflow.settings import EvaluationArguments, Settings, changed
from evalflow.subjects import Subject

_PARAMETER = "evalflow_case"


def make_tests(
    evaluation: EvaluationArguments,
    fixtures: Mapping[str, str | None],
    execute: Callable[[Run], Report],
) -> type:
    """A test class. `fixtures` names the fixture that supplies each argument of the evaluation."""
    for argument, fixture in fixtures.items():
        if not isinstance(fixture, str | None):
            raise ConfigError(f"tests({argument}=) takes the name of a fixture, as text.")
    shared = _SharedRun(evaluation, {key: name for key, name in fixtures.items() if name}, execute)

    class Tests:
        __test__ = True  # so that pytest collects it under any name

        def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
            if _PARAMETER in metafunc.fixturenames:
                cases = [pytest.param(at, id=id) for at, id in enumerate(shared.ids())]
                metafunc.parametrize(_PARAMETER, cases, indirect=True)

        # pytest shows what a fixture raises as an error, and what a test raises as a failure.
        @pytest.fixture
        def evalflow_case(self, request: pytest.FixtureRequest) -> tuple[str | None, bool]:
            return shared.outcome(request).of_case(request.param)

        @pytest.fixture
        def evalflow_report(self, request: pytest.FixtureRequest) -> Report:
            report = shared.outcome(request).report
            if report.exit_code == 3:
                pytest.fail(str(EvalFailure(report)), pytrace=False)
            return report

        def test_case(self, evalflow_case: tuple[str | None, bool]) -> None:
            miss, allowed = evalflow_case
            if miss and allowed:
                pytest.xfail(miss.partition("\n")[0])
            if miss:
                pytest.fail(miss, pytrace=False)

        def test_gate(self, evalflow_report: Report) -> None:
            report = evalflow_report
            if not report.passed:
                pytest.fail(str(EvalFailure(report)), pytrace=False)
            for warning in report.warnings:
                warnings.warn_explicit(line(warning, 1000), UserWarning, label(report.name), 0)

    return Tests


class _Outcome(Record):
    report: Report
    names: list[str]
    """Each collected case's name in the report, which has no secrets."""

    @cached_property
    def results(self) -> dict[str, CaseResult]:
        return {case.name: case for case in self.report.cases}

    @cached_property
    def breaching(self) -> set[str]:
        return {name for breach in self.report.breaches for name in breach.cases}

    def of_case(self, at: int) -> tuple[str | None, bool]:
        """How the case missed, if it did, and whether that is allowed. Raises for an error."""
        case = self.results.get(self.names[at])
        if case is None:
            pytest.fail(f"The run stopped before this case: {self.report.stopped}", pytrace=False)
        statuses = {score.status for score in case.scores.values()}
        breaching = case.name in self.breaching
        if "error" in statuses and (breaching or not self._errors_are_allowed(case)):
            pytest.fail(self._explain(case), pytrace=False)
        if statuses & {"fail", "unsure", "error"}:
            return self._explain(case), not breaching
        if statuses == {"skip"} and not breaching:
            pytest.skip("every scorer skipped it")
        if not case.passed or any(case.scores[scorer].status == "skip" for scorer in case.must):
            return self._explain(case), not breaching
        return None, True

    def is_red(self, at: int) -> bool:
        """Whether the case's own test fails, or is an error."""
        try:
            return not self.of_case(at)[1]
        except (pytest.fail.Exception, pytest.skip.Exception) as ending:
            return isinstance(ending, pytest.fail.Exception)

    def _errors_are_allowed(self, case: CaseResult) -> bool:
        errored = (name for name, score in case.scores.items() if score.status == "error")
        summaries = self.report.scorers
        return self.report.passed or all(case.name in summaries[name].excused for name in errored)

    def _explain(self, case: CaseResult) -> str:
        misses = {name: score for name, score in case.scores.items() if score.missed}
        reasons = [
            f"{label(name)}: {line(each.explanation, 1000)}" for name, each in misses.items()
        ]
        attempt = worst_attempt(case, next(iter(misses or case.scores)))
        shown = {"input": case.input}
        shown |= {"expected": case.expected_output} if case.has_expected_output else {}
        shown |= {} if attempt.error else {"output": attempt.output}
        lines = [
            *(reasons or ["it does not meet its pass rule, or a scorer in `must` skipped it"]),
            *(f"  {key}: {line(as_text(value), 1000)}" for key, value in shown.items()),
            *filter(None, [attempt.traceback]),
            f"Report: {self.report.folder.rstrip('/')}/report.html",
        ]
        return visible("\n".join(lines))


@dataclass
class _SharedRun:
    evaluation: EvaluationArguments
    fixtures: Mapping[str, str]
    execute: Callable[[Run], Report]

    def __post_init__(self) -> None:
        self._outcomes: dict[object, _Outcome | BaseException] = {}

    @cached_property
    def rows(self) -> list[Case]:
        """Read once, so that the run has the cases that were collected."""
        has_subject = self.fixtures.get("subject") or self.evaluation.subject
        return read_rows(Settings.of(self.evaluation, {"subject": has_subject}))

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(row.name for row in self.rows))

    def ids(self) -> list[str]:
        try:
            subject = self.evaluation.subject
            redact = Redactor(subject.secrets if isinstance(subject, Subject) else ())
            return [shorten(safe_name(name, redact), 150) for name in self.names]
        except ConfigError as error:
            problem = str(error)
        pytest.fail(visible(Redactor()(problem)), pytrace=False)

    def outcome(self, request: pytest.FixtureRequest) -> _Outcome:
        """The first test to ask makes the run. The others share its result, or its fault."""
        __tracebackhide__ = True
        key = request.node.parent
        if key not in self._outcomes:
            try:
                self._outcomes[key] = made = self._shared_run(request)
                self._keep_session_red(request, made)
            except ConfigError as error:
                message = visible(Redactor()(str(error)))
                self._outcomes[key] = pytest.fail.Exception(message, pytrace=False)
            except (Exception, pytest.fail.Exception, pytest.skip.Exception) as error:
                self._outcomes[key] = error
        if isinstance(outcome := self._outcomes[key], BaseException):
            raise outcome
        return outcome

    def _keep_session_red(self, request: pytest.FixtureRequest, outcome: _Outcome) -> None:
        """If no selected test would show that the run is not green, the tests' teardown does."""
        shown = (at is None or outcome.is_red(at) for at in _selected(request))
        if not outcome.report.passed and not any(shown):
            reason = str(EvalFailure(outcome.report))
            request.node.parent.addfinalizer(lambda: pytest.fail(reason, pytrace=False))

    def _shared_run(self, request: pytest.FixtureRequest) -> _Outcome:
        """Under pytest-xdist, one worker makes the run, and the others wait for its result."""
        worker = getattr(request.config, "workerinput", None)
        if worker is None:
            return self._run(request)
        own_folder = Path(request.config.option.basetemp or "")
        if not own_folder.name.startswith("popen-"):
            raise ConfigError("Each remote xdist worker would run it again. Use -n, not --tx.")
        identity = digest([worker["testrunuid"], request.node.parent.nodeid])
        file = own_folder.parent / f"evalflow-{identity[:16]}.json"
        with FileLock(file.with_suffix(".lock")):
            if not file.exists():
                # Left in place if the run breaks down, so that no other worker pays for it again.
                file.write_text("The run broke down on another worker.")
                try:
                    file.write_text(self._run(request).model_dump_json(), "utf-8")
                except pytest.skip.Exception:
                    file.unlink()
                    raise
                except ConfigError as error:
                    file.write_text(f"Cannot run: {Redactor()(str(error))}", "utf-8")
            text = file.read_text("utf-8")
        if not text.startswith("{"):
            raise ConfigError(text)
        return _Outcome.model_validate_json(text)

    def _run(self, request: pytest.FixtureRequest) -> _Outcome:
        chosen = dict.fromkeys(self.names[at] for at in _selected(request) if at is not None)
        given = {key: request.getfixturevalue(name) for key, name in self.fixtures.items()}
        # If only the gate's test was selected, no case is named, and so all of them run.
        cases = list(chosen) if len(chosen) < len(self.names) else []
        plan = make_plan(changed(self.evaluation, data=self.rows, **given), {"cases": cases})
        run = Run(replace(plan, asserts_fail=True))
        report = self.execute(run)
        if run.interruption.signal is not None:
            raise run.interruption.signal
        return _Outcome(report=report, names=[safe_name(name, plan.redact) for name in self.names])


def _selected(request: pytest.FixtureRequest) -> list[int | None]:
    """For each of the class's selected tests, the position of its case. `None` is the gate's."""
    tests = (item for item in request.session.items if item.parent is request.node.parent)
    return [
        each.callspec.params.get(_PARAMETER) if hasattr(each, "callspec") else None
        for each in tests
    ]
