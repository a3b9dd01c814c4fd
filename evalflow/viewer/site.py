"""Draws the page at an address, for the server and for an export alike."""

import re
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, islice, pairwise

from evalflow.core.errors import ConfigError
from evalflow.reports.diff import diff_document
from evalflow.reports.document import Document, Fact, name
from evalflow.reports.html import CaseList, Navigation, card_scripts, html
from evalflow.reports.summary import run_document
from evalflow.reports.text import label, line
from evalflow.store.location import Location
from evalflow.store.runs import read_record
from evalflow.studies.compare.report import Comparison, comparison_document
from evalflow.viewer import addresses, layouts
from evalflow.viewer.catalog import Catalog, EvaluationRuns, StoredRun, redacted

_MARKER = ".evalflow-export"
_CASES_EXPORTED, _RUNS_PAIRED = 200, 10


class NoSuchPage(LookupError):
    """The results folder has nothing at that address."""


class Site:
    """An address is only ever looked up among what the catalog lists, never opened as a path.

    Args:
        only: The addresses of an export. No link then leads to another.
    """

    def __init__(self, catalog: Catalog, only: Container[str] | None = None) -> None:
        self._catalog, self._only = catalog, only

    def page(self, address: str) -> str:
        pages: dict[str, Callable[..., str]] = {
            r"index\.html": self._overview,
            r"evaluations/([\w-]+)\.html": self._evaluation,
            r"(cases/([\w-]+)\.\w+\.html)": self._case,
            r"comparisons/([\w-]+)/comparison\.html": self._comparison,
            r"([\w-]+)/report\.html": self._report,
            r"([\w-]+)/cards-(\d{1,6})\.js": self._cards,
            r"([\w-]+)/since-([\w-]+)\.html": self._diff,
        }
        for pattern, draw in pages.items():
            if found := re.fullmatch(pattern, address):
                return draw(*found.groups())
        raise NoSuchPage("There is no page at this address.")

    def run(self, run_id: str) -> StoredRun:
        if run_id not in self._catalog.runs:
            raise NoSuchPage(f"There is no run {run_id} in {self._catalog.results}.")
        return self._catalog.runs[run_id]

    def comparison(self, id: str) -> Comparison | None:
        """`None` if it has not finished."""
        if id not in self._catalog.comparisons:
            raise NoSuchPage(f"There is no comparison {id}.")
        folder = self._catalog.results / "comparisons" / id
        found = read_record(folder / "comparison.json", Comparison)
        return found and found.model_copy(update={"folder": str(folder)})

    def _link(self, address: str, root: str = "../") -> str | None:
        return root + address if self._only is None or address in self._only else None

    def _overview(self) -> str:
        link = partial(self._link, root="")
        return html(
            layouts.overview(self._catalog, link, ages=self._only is None), None, Navigation()
        )

    def _evaluation(self, key: str) -> str:
        evaluation = self._find(key)
        self._catalog.read_ahead(evaluation.runs)
        links = [
            ("Runs", "#runs", ""),
            ("Report", self._link(addresses.report(evaluation.latest)), "r"),
        ]
        return html(
            layouts.evaluation_page(evaluation, self._link), None, self._around(None, links)
        )

    def _case(self, address: str, key: str) -> str:
        evaluation = self._find(key)
        cases = (case for run in evaluation.recent for case in run.outcomes)
        case = next((each for each in cases if addresses.case(evaluation, each) == address), None)
        if case is None:
            raise NoSuchPage("No recent run on the main line has scored this case.")
        return html(layouts.case_page(evaluation, case, self._link), None, self._around(evaluation))

    def _comparison(self, id: str) -> str:
        try:
            found = self.comparison(id)
        except (ConfigError, OSError) as error:
            return message("Damaged", str(error), "../../")
        if found is None:
            return message("Unfinished", "It is still going, or was killed.", "../../")
        document = comparison_document(found, "html")
        if self._only is None and found.by.judges:
            pairs = [f"{label(pair.a, 40)} against {label(pair.b, 40)}" for pair in found.pairs]
            document = _with_labelling(document, "Label a blind sample of", pairs)
        return html(document, None, _from_root("../../"))

    def _report(self, run_id: str) -> str:
        run = self.run(run_id)
        evaluation = self._catalog.evaluation_of(run)
        links = list(self._neighbours(evaluation, run)) if evaluation else []
        try:
            report = run.report()
        except (ConfigError, OSError) as error:
            return html(layouts.status_page(run, error), None, self._around(evaluation, links))

        def history(case: str) -> str | None:
            return self._link(addresses.case(evaluation, case)) if evaluation else None

        # With no folder, it does not name the stored page as the place to read more.
        document = run_document(report.model_copy(update={"folder": ""}), "html")
        if self._only is None and report.cases:
            document = _with_labelling(document, "Label a sample for", list(report.scorers))
        cases = CaseList(report, history) if report.cases else None
        return html(document, cases, self._around(evaluation, links))

    def _neighbours(
        self, evaluation: EvaluationRuns, run: StoredRun
    ) -> Iterator[tuple[str, str | None, str]]:
        at = evaluation.runs.index(run)
        for title, key, to in ("Older", "[", at + 1), ("Newer", "]", at - 1):
            if 0 <= to < len(evaluation.runs):
                yield title, self._link(addresses.report(evaluation.runs[to])), key
        if run.status.summary and (before := layouts.previous(evaluation, run)):
            yield "Compare", self._link(addresses.diff(before, run)), "c"

    def _cards(self, run_id: str, part: str) -> str:
        return next(card_scripts(self.run(run_id).report(), [int(part)]))

    def _diff(self, new_id: str, old_id: str) -> str:
        old, new = self.run(old_id), self.run(new_id)
        evaluation = self._catalog.evaluation_of(new)
        try:
            reports = old.report(), new.report()
        except (ConfigError, OSError) as error:
            return message("Cannot compare", str(error), "../")
        document = diff_document(*reports, "html", self._link(addresses.report(new)))
        if evaluation:
            self._catalog.read_ahead(evaluation.runs)
            picker = layouts.run_picker(evaluation, old, new, self._link)
            document = replace(document, sections=[picker, *document.sections[1:]])
        return html(document, None, self._around(evaluation))

    def _find(self, key: str) -> EvaluationRuns:
        for evaluation in self._catalog.evaluations.values():
            if evaluation.key == key:
                return evaluation
        raise NoSuchPage(f"There is no evaluation {key} in {self._catalog.results}.")

    def _around(
        self, parent: EvaluationRuns | None, links: Sequence[tuple[str, str | None, str]] = ()
    ) -> Navigation:
        trail = [(label(parent.name, 60), f"../{addresses.evaluation(parent)}")] if parent else []
        return Navigation([*_from_root("../").trail, *trail], links)


def _with_labelling(document: Document, title: str, choices: Sequence[str]) -> Document:
    """The document, with a link to the labelling page of each scorer or pair."""
    links = [name(each, link=addresses.labelling(n)) for n, each in enumerate(choices, 1)]
    offer = Fact(title, [part for link in links for part in (", ", link)][1:], key=True)
    return replace(document, facts=[*document.facts, offer])


def _from_root(root: str) -> Navigation:
    return Navigation([("Evaluations", root + addresses.OVERVIEW)])


def message(title: str, text: str, root: str) -> str:
    """A page that says why there is nothing to show."""
    document = Document(title, tone="warn", lead=[line(redacted(text), 1_000)])
    return html(document, None, _from_root(root))


def export(catalog: Catalog, folder: Location, runs: int) -> int:
    """Write the pages of each evaluation's last `runs` runs, and return the number of pages."""
    present = folder.names()
    if _MARKER not in present and any(not each.startswith(".") for each in present):
        raise ConfigError(
            f"{folder} has other files, which an export could replace. Name a new one."
        )
    folder.check_writable("--export", folder=True)
    (folder / _MARKER).write(
        "Written by `evalflow view --export`, which may replace these files.\n"
    )
    pages = dict.fromkeys(_exported(catalog, runs))
    site = Site(catalog, pages)
    for address in pages:
        page = site.page(address)
        (folder / address).write(page)
        if found := re.search(r'<script id="packed" [^>]*data-parts="([\d ]+)"', page):
            run, parts = site.run(address.partition("/")[0]), list(map(int, found[1].split()))
            for part, script in zip(parts, card_scripts(run.report(), parts), strict=True):
                (folder / run.id / f"cards-{part}.js").write(script)
    return len(pages)


def _exported(catalog: Catalog, most: int) -> Iterator[str]:
    """The overview comes last, so that it never leads to a page that is not written yet."""
    for evaluation in catalog.evaluations.values():
        failed, green, _ = evaluation.streak()
        landmarks = evaluation.latest, *failed[-1:], green
        runs = [run for at, run in enumerate(evaluation.runs) if at < most or run in landmarks]
        yield from map(addresses.report, runs)
        finished = [run for run in runs if run.status.summary]
        paired = [run for at, run in enumerate(finished) if at < _RUNS_PAIRED or run in landmarks]
        pairs = *combinations(paired, 2), *pairwise(finished)
        yield from (addresses.diff(*pair) for pair in pairs)
        cases = dict.fromkeys([*layouts.unsteady_cases(evaluation), *evaluation.latest.outcomes])
        recent = (case for case in cases if any(case in run.outcomes for run in evaluation.recent))
        yield from (addresses.case(evaluation, case) for case in islice(recent, _CASES_EXPORTED))
        yield addresses.evaluation(evaluation)
    for id, comparison in islice(catalog.comparisons.items(), most):
        yield addresses.comparison(id)
        variants = comparison.runs.values() if comparison else ()
        yield from (addresses.report(catalog.runs[run]) for run in variants if run in catalog.runs)
    yield addresses.OVERVIEW
