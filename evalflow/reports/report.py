"""A run's record with the ways to show it."""

from html import escape
from io import StringIO

from evalflow.model.report import RunRecord
from evalflow.reports.digest import Digest
from evalflow.reports.junit import junit
from evalflow.reports.markdown import markdown
from evalflow.reports.summary import print_summary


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

    def html(self) -> str:
        """The content of report.html: one page, which fetches nothing."""
        from evalflow.reports.html import html  # jinja2 is slow to import

        return html(self)

    def junit(self) -> str:
        """JUnit XML, with a test for each case and scorer."""
        return junit(self)

    def to_json(self) -> str:
        """The content of report.json."""
        return self.model_dump_json(indent=2)

    def __repr__(self) -> str:
        digest = Digest(self)
        return f"<Report {self.name!r}: {digest.verdict}. {digest.tally}>"

    __str__ = __repr__

    def _repr_html_(self) -> str:
        # A frame keeps the report's styles away from the notebook's. Links in it need a base.
        page = self.html().replace("<head>", '<head><base href="about:srcdoc">', 1)
        return f'<iframe sandbox width="100%" height="720" srcdoc="{escape(page)}"></iframe>'
