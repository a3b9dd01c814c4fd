"""`Report`, a run's record with the ways to show it, and `EvalFailure`."""

from collections.abc import Iterator
from html import escape
from typing import Any, TextIO

from evalflow.core.report import Breach, CaseResult, RunRecord
from evalflow.reports.junit import junit
from evalflow.reports.markdown import markdown
from evalflow.reports.rows import Rate, rates_by, rows
from evalflow.reports.summary import run_document
from evalflow.reports.terminal import as_plain_text, print_document
from evalflow.reports.text import label, line, visible
from evalflow.reports.view import ReportView


class Report(RunRecord):
    """Everything about one run. Its attributes are the keys of report.json.

    Attributes:
        passed: Whether no limit was broken.
        pass_rate: The share of the scored cases that passed.
        interval: The 95% interval of the pass rate.
        threshold: The least pass rate that the gate allowed.
        violations: Each broken limit, as text.
        added: The cases that the baseline does not have.
        removed: The baseline's cases that this run does not have.
        changes: Each case that broke or was fixed on a scorer.
        evidence: Why `confirm` counted or cleared each drop.
        gate: What fails this run and what does not, in sentences.
        quick: With `quick`, the `margin`, `cases_run`, the `interval` of the change in the pass
            rate, the `finding`, and what was `not_checked`.
        scorers: By name, each scorer's counts and limits.
        metrics: By name, each metric's `value`, `interval`, `baseline` and whether it `passed`.
        format: The version of report.json.
        name: The evaluation's name.
        about: The evaluation's `about`.
        run_id: The name of the run's folder, and of its flow run.
        flow_run_id: The flow run's id in Prefect.
        started: When the run began.
        seconds: How long it took.
        baseline_pass_rate: The pass rate of what it was compared with.
        difference: The change from the baseline in pass rate, cost and time.
        branch: Its line of history; `None` for the main line.
        strict: Whether `strict` was on, as it is by default.
        repeats: The most attempts that a case had.
        rerun: With `failed`, the cases that are `fixed`, still `failing`, or `left` to run.
        replay: With `replay`, the model calls that were `reused` and `sent`, and the usage `saved`.
        subject_usage: The subject's tokens and cost, if it reported any.
        judging: The judges' requests, cache hits, tokens and cost.
        trend: The recent runs, and the cases that are failing or flaky in them.
        folder: Where the run's files are.
        resume_command: The shell command that resumes it.
        causes: The failing cases by cause, largest first. Each has a `title` and `cases`.
        slices: The kinds of case that fail more often: `title`, `cases`, `pass_rate` and `p`.
        variations: For each variation, by name: what its copies `lost`, and which cases it `broke`.
        failed_command: The shell command that runs its failures again.
        commit: The git commit that it ran on: its `id`, and whether the tree was `clean`, which
            is `None` if git took over 3 seconds to say.
        baseline_commit: The same for its baseline.
        bisect_command: After a drop, the shell command that finds the commit that caused it.
        experiment: Its outcomes, which a later run can take as `compare`.
    """

    def show(self, file: TextIO | None = None) -> None:
        """Print the summary.

        Args:
            file: Where to; stdout by default.
        """
        print_document(run_document(self, "terminal"), file)

    def text(self) -> str:
        """The terminal's summary, without colour."""
        return as_plain_text(run_document(self, "terminal"))

    def markdown(self) -> str:
        """A summary that fits in a pull request comment."""
        return markdown(run_document(self, "markdown"))

    def html(self) -> str:
        """The content of report.html: one page, which fetches nothing."""
        from evalflow.reports.html import CaseList, html  # jinja2 is slow to import

        return html(run_document(self, "html"), CaseList(self) if self.cases else None)

    def junit(self) -> str:
        """JUnit XML, with a test for each case and scorer."""
        return junit(self.name, self.seconds, [self])

    def to_json(self) -> str:
        """The content of report.json."""
        return self.model_dump_json(indent=2)

    def rows(self) -> list[dict[str, Any]]:
        """One flat dict for each case, attempt and scorer.

        [Reports](reports.md#rows) lists the columns.

        Example:
            `[row["explanation"] for row in report.rows() if row["status"] == "fail"]`
        """
        return list(rows(self))

    def to_df(self) -> Any:
        """`rows()` as a pandas DataFrame. It needs pandas, which evalflow does not install.

        Example:
            `report.to_df().pivot_table(index="case", columns="scorer", values="value")`
        """
        try:
            import pandas  # type: ignore[import-untyped]
        except ImportError:
            raise ImportError(
                "to_df() needs pandas: `pip install pandas`, or use rows()."
            ) from None
        return pandas.DataFrame(self.rows())

    def by(self, column: str, scorer: str | None = None) -> dict[Any, Rate]:
        """The pass rate for each value of a column, the lowest first.

        Args:
            column: "category", "tags", "group", "scorer", or any other column of the cases. A
                case with a list there counts for each item, and one with no value for `None`.
            scorer: Count this scorer's passes, in place of the cases'.

        Returns:
            By value: the rate's `value` and 95% `interval`, and the `passes` and `cases` behind it.

        Example:
            `report.by("language")["de"].interval`
        """
        return rates_by(self, column, scorer)

    def __repr__(self) -> str:
        view = ReportView(self)
        return f"<Report {self.name!r}: {view.verdict}. {view.tally}>"

    __str__ = __repr__

    def _repr_html_(self) -> str:
        # A frame keeps the report's styles away from the notebook's. Links in it need a base.
        page = self.html().replace("<head>", '<head><base href="about:srcdoc">', 1)
        frame = 'sandbox="allow-scripts allow-popups" width="100%" height="720"'
        return f'<iframe {frame} srcdoc="{escape(page)}"></iframe>'


_CASES_A_LIMIT = 10


class EvalFailure(AssertionError):
    """The run failed or gave no verdict. The message names each broken limit, with its cases.

    Attributes:
        report: Everything about the run.
    """

    def __init__(self, report: "Report") -> None:
        super().__init__(visible("\n".join(_message(report))))
        self.report = report

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.report,), self.__dict__


def _message(run: RunRecord) -> Iterator[str]:
    view = ReportView(run)
    # pytest's short summary shows the first line alone.
    outcome = "has no verdict" if run.exit_code == 3 else "failed"
    yield f"{label(run.name)} {outcome}: {line('; '.join(run.violations))}"
    yield view.tally
    yield from view.caveats
    cases = {case.name: case for case in run.cases}
    for breach in run.breaches:
        yield f"\n{line(breach.message)}"
        for name in breach.cases[:_CASES_A_LIMIT]:
            reason = _reason(breach, cases[name]) if name in cases else "is not in this run"
            yield f"  {label(name)}: {reason}"
        if len(breach.cases) > _CASES_A_LIMIT:
            yield f"  and {len(breach.cases) - _CASES_A_LIMIT:,} more"
    yield ""
    yield from (f"Warning: {line(warning, 1000)}" for warning in run.warnings)
    yield f"Report: {run.folder.rstrip('/')}/report.html"
    if command := view.first_rerun:
        yield f"Run again: {command}"
    if view.rerun_failures:
        yield f"Run the failures again: {view.rerun_failures}"
    if view.resume:
        yield f"Resume: {view.resume}"
    if view.approve:
        yield f"Approve: {view.approve}"


def _reason(breach: Breach, case: CaseResult) -> str:
    if breach.scorer in case.scores:
        return line(case.scores[breach.scorer].explanation)
    if breach.metric and not any(score.missed for score in case.scores.values()):
        return "it is among the cases that moved this most"
    for name, score in case.scores.items():
        if score.missed:
            return f"{label(name)}: {line(score.explanation)}"
    return "no score missed"
