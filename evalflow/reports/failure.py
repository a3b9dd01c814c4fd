"""A failed gate as an exception."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from evalflow.model.report import Breach, RunRecord
from evalflow.model.results import CaseResult
from evalflow.reports.digest import Digest
from evalflow.reports.text import label, line, visible

if TYPE_CHECKING:
    from evalflow.reports.report import Report

_CASES_A_LIMIT = 10


class EvalFailure(AssertionError):
    """The gate did not pass. `report` holds everything about the run."""

    def __init__(self, report: "Report") -> None:
        super().__init__("\n".join(_message(report)))
        self.report = report

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.report,), self.__dict__


def _message(run: RunRecord) -> Iterator[str]:
    digest = Digest(run)
    # pytest's short summary shows the first line alone.
    outcome = "has no verdict" if run.exit_code == 3 else "failed"
    yield f"{label(run.name)} {outcome}: {line('; '.join(run.violations))}"
    yield digest.tally
    yield from digest.caveats
    cases = {case.name: case for case in run.cases}
    for breach in run.breaches:
        yield f"\n{line(breach.message)}"
        for name in breach.cases[:_CASES_A_LIMIT]:
            reason = _reason(breach, cases[name]) if name in cases else "did not run"
            yield f"  {label(name)}: {reason}"
        if len(breach.cases) > _CASES_A_LIMIT:
            yield f"  and {len(breach.cases) - _CASES_A_LIMIT:,} more"
    yield ""
    yield from (f"Warning: {line(warning, 1000)}" for warning in run.warnings)
    yield visible(f"Report: {run.folder.rstrip('/')}/report.html")
    if command := digest.first_rerun:
        yield visible(f"Run again: {command}")
    if run.stopped and run.resume_command:
        yield visible(f"Resume: {run.resume_command}")


def _reason(breach: Breach, case: CaseResult) -> str:
    if breach.scorer in case.scores:
        return line(case.scores[breach.scorer].explanation)
    for name, score in case.scores.items():
        if score.missed:
            return f"{label(name)}: {line(score.explanation)}"
    return "no score missed"
