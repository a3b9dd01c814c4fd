"""`evalflow export`, which turns a run's cases into rows for a case file."""

import json
import sys
from typing import Any

from evalflow.cli.flags import Out, ResultsDir, SomeRun, Whose
from evalflow.core.case import Case
from evalflow.core.errors import ConfigError
from evalflow.core.report import CaseResult
from evalflow.core.secrets import REDACTED, Redactor
from evalflow.core.values import count, to_jsonable
from evalflow.engine.lookup import find_report
from evalflow.reports import Report
from evalflow.store.location import Location
from evalflow.store.runs import DEFAULT_RESULTS, as_row, read_cases

_IN_A_REPORT = ("name", "input", "expected_steps", "relevant_refs", "category", "tags", "must")
_TO_CHECK = {
    REDACTED: "had a secret taken out. Check that each still asks and expects what it should",
    '{"$file":': "named an image or a PDF. Put those beside the case file",
}


def export(
    run: SomeRun,
    /,
    *,
    failed: bool = False,
    name: Whose = None,
    results_dir: ResultsDir = DEFAULT_RESULTS,
    out: Out,
) -> None:
    """Print a run's cases as JSON Lines, ready to add to a case file.

    Parameters
    ----------
    failed
        Only the cases that failed or had an error.
    """
    report = find_report(run, results_dir, name)
    rows = _rows(report)
    if failed:
        names = {case.name for case in report.cases if case.scored and not case.passed}
        rows = [row for row in rows if row["name"] in names]
    # A trace with no content has nothing to ask a subject.
    if empty := sum(row["input"] is None for row in rows):
        _note(f"Left out {count(empty, 'case')} with no input.")
    redact = Redactor()  # this shell may know a secret that the run did not
    lines = [_line(to_jsonable(row, redact)) for row in rows if row["input"] is not None]
    if hasattr(out, "reconfigure"):
        out.reconfigure(encoding="utf-8")
    out.writelines(lines)
    for mark, advice in _TO_CHECK.items():
        if marked := sum(mark in line for line in lines):
            _note(f"{count(marked, 'case')} {advice}.")
    if failed and report.not_run:
        _note(f"The run stopped before {count(len(report.not_run), 'case')}.")
    _note(f"Exported {count(len(lines), 'case')} of run {report.run_id}.")


def _rows(report: Report) -> list[dict[str, Any]]:
    if report.outcomes_only:
        raise ConfigError(f"Only the outcomes of run {report.run_id} are here, not its cases.")
    if (rows := read_cases(Location.of(report.folder))) is not None:
        return rows
    _note(
        "This run kept only its report, so context, skip, must_mention, must_not_mention, "
        "expect_refusal and metadata are missing. Run it again to export those too."
    )
    return [as_row(_from_report(case), recorded=False) for case in report.cases]


def _from_report(result: CaseResult) -> Case:
    fields = (*_IN_A_REPORT, *["expected_output"] * result.has_expected_output)
    return Case(**{field: getattr(result, field) for field in fields})


def _line(row: object) -> str:
    """Readable in any script, with escapes for what a terminal or an editor would act on."""
    text = json.dumps(row, ensure_ascii=False)
    if not text.isprintable():
        text = "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in text)
    return f"{text}\n"


def _note(text: str) -> None:
    print(text, file=sys.stderr)
