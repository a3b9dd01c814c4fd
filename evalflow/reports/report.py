"""A run's record with the ways to show it. Each loads its libraries only when it is used."""

from io import StringIO
from typing import TextIO

from evalflow.model.report import RunRecord
from evalflow.reports.digest import Digest
from evalflow.reports.markdown import markdown


class Report(RunRecord):
    """Everything about one run."""

    def text(self) -> str:
        """The terminal's summary, without colour."""
        buffer = StringIO()
        print_summary(self, buffer)
        return buffer.getvalue()

    def markdown(self) -> str:
        """A summary that fits in a pull request comment."""
        return markdown(self)

    def to_json(self) -> str:
        """The content of report.json."""
        return self.model_dump_json(indent=2)

    def __repr__(self) -> str:
        digest = Digest(self)
        return f"<Report {self.name!r}: {digest.verdict}. {digest.tally}>"

    __str__ = __repr__


def print_summary(report: RunRecord, file: TextIO | None = None) -> None:
    from evalflow.reports.summary import write_summary

    write_summary(report, file)
