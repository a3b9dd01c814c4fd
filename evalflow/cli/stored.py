"""The commands that show stored runs, and approve one."""

from functools import partial
from typing import Annotated, Literal

from cyclopts import Parameter
from pydantic_core import to_json

from evalflow.cli.flags import AsJson, Format, NoOpen, Out, Printing, ResultsDir, SomeRun, Whose
from evalflow.core.errors import ConfigError, choices
from evalflow.core.names import side_branch
from evalflow.core.values import count
from evalflow.engine import warm_up
from evalflow.engine.approval import approve_run
from evalflow.engine.lookup import find_baseline, load_run
from evalflow.gate import trend
from evalflow.reports import print_case, print_diff, print_history, print_why
from evalflow.reports.diff import diff_html, diff_json
from evalflow.reports.terminal import print_document
from evalflow.store.history import last_runs
from evalflow.store.labels import DEFAULT_LABELS
from evalflow.store.location import Location
from evalflow.store.runs import DEFAULT_RESULTS
from evalflow.studies.why import judged_reasons, read_reasons, reader_for
from evalflow.viewer.catalog import Catalog
from evalflow.viewer.layouts import overview, overview_rows

_RELATIVE = ("latest", "last-green")


def list_(
    *,
    format: Literal["text", "json"] = "text",
    json: AsJson = False,
    results_dir: ResultsDir = DEFAULT_RESULTS,
    out: Out,
) -> None:
    """List each evaluation's latest verdict, pass rate, trend and age, the worst first."""
    catalog = Catalog(_results(results_dir))
    if json or format == "json":
        print(to_json({"evaluations": overview_rows(catalog)}, indent=2).decode(), file=out)
    else:
        print_document(overview(catalog, link=lambda _: None), out)


def view(
    *,
    export: str | None = None,
    limit: int = 10,
    port: int | None = None,
    no_open: NoOpen = False,
    labels: str = DEFAULT_LABELS,
    results_dir: ResultsDir = DEFAULT_RESULTS,
    out: Out,
) -> None:
    """Browse all evaluations, their runs and their cases, on a page at 127.0.0.1.

    Parameters
    ----------
    export
        Write the pages to this folder as static files, and serve nothing.
    limit
        How many of each evaluation's last runs an export has pages for; 10 by default.
    port
        The page's port. By default 4300, or any free one if that is taken.
    labels
        The file that holds the labels. By default, labels.jsonl.
    """
    from evalflow.viewer import app, site  # starlette and jinja2 are slow to import

    results = _results(results_dir)
    if export is None:
        app.serve_viewer(results, labels, port, out, open_browser=not no_open)
        return
    if not export or limit < 1:
        raise ConfigError("--export needs a folder, and --limit must be 1 or more.")
    folder = Location.of(export)
    pages = site.export(Catalog(results), folder, limit)
    print(
        f"Wrote {count(pages, 'page')}, with inputs and outputs. Open {folder / 'index.html'}",
        file=out,
    )


def _results(results_dir: str) -> Location:
    if not (results := Location.of(results_dir)).names():
        raise ConfigError(f"There is no run in {results}. Run one, or give --results-dir.")
    return results


def show(
    run: SomeRun,
    case: str | None = None,
    /,
    *,
    format: Format = "text",
    json: AsJson = False,
    name: Whose = None,
    results_dir: ResultsDir = DEFAULT_RESULTS,
    out: Out,
) -> None:
    """Show a stored run's summary, or one of its cases in full.

    Parameters
    ----------
    case
        A case's name.
    format
        A case is shown as text or json.
    """
    report = load_run(run, name=name, results_dir=results_dir)
    format = "json" if json else format
    if case is None:
        Printing(format=format).show(report, out)
    elif format == "json":
        cases = {each.name: each for each in report.cases}
        if case not in cases:
            raise ConfigError(f"The run has no case {case!r}. {choices(case, cases, most=8)}")
        print(cases[case].model_dump_json(indent=2), file=out)
    else:
        print_case(report, case, out)


def diff(
    old: str,
    new: str | None = None,
    /,
    *,
    format: Literal["text", "json", "html"] = "text",
    json: AsJson = False,
    name: Whose = None,
    results_dir: ResultsDir = DEFAULT_RESULTS,
    out: Out,
) -> None:
    """Show old against new output and steps for each case that flipped between two runs.

    Parameters
    ----------
    old
        A run's id or a part of it, the path of its folder, latest or last-green. Given alone, it is
        compared with its baseline.
    new
        The same.
    format
        With html, stdout holds a page that fetches nothing.
    """
    load = partial(load_run, results_dir=results_dir)
    if new is None:
        after = load(old, name=name)
        before = find_baseline(after, results_dir)
    elif old in _RELATIVE:  # the other run says whose
        after = load(new, name=name)
        before = load(old, name=after.name)
    else:
        before = load(old, name=name)
        after = load(new, name=before.name if new in _RELATIVE else name)
    if json or format == "json":
        print(diff_json(before, after), file=out)
    elif format == "html":
        print(diff_html(before, after), file=out)
    else:
        print_diff(before, after, out)


def why(
    run: SomeRun = "latest",
    /,
    *,
    judge: Annotated[list[str] | None, Parameter(consume_multiple=(0, 1))] = None,
    judge_model: str | None = None,
    judge_url: str | None = None,
    json: bool = False,
    name: Whose = None,
    results_dir: ResultsDir = DEFAULT_RESULTS,
    out: Out,
) -> None:
    """Show a run's failures by cause, and the kinds of case that fail more often.

    By default, the run is the latest.

    Parameters
    ----------
    judge
        Also have a model group the reasons of the judged scorers, in one request: claude or
        openai. The name can be left out if Claude judged the run.
    judge_model
        That judge's model.
    judge_url
        That judge's server.
    json
        Print `causes`, `slices` and, with --judge, `judged_causes` as JSON.
    """
    if judge is None and (judge_model or judge_url):
        raise ConfigError("--judge-model and --judge-url need --judge.")
    report, reading, model = load_run(run, name=name, results_dir=results_dir), [], ""
    if judge is not None:
        if not (reasons := judged_reasons(report)):
            raise ConfigError(f"Run {report.run_id} has no judge's reasons to read. Drop --judge.")
        reader = reader_for(report, next(iter(judge), None), judge_model, judge_url)
        reading, model = read_reasons(reasons, reader), reader.model
    if json:
        found = {"causes": report.causes, "slices": report.slices}
        by_model = {"judged_causes": reading, "read_by": model} if reading else {}
        print(to_json({**found, **by_model}, indent=2).decode(), file=out)
    else:
        print_why(report, out, reading, model)


def history(
    name: str,
    /,
    *,
    limit: int = 30,
    branch: str | None = None,
    format: Literal["text", "json"] = "text",
    json: AsJson = False,
    out: Out,
) -> None:
    """Show an evaluation's runs and approvals, what is failing, and its flakiest cases.

    Parameters
    ----------
    name
        The evaluation's name.
    limit
        How many runs to read; 30 by default.
    branch
        Show this branch's runs, in place of the main line's.
    """
    if limit < 1:
        raise ConfigError(f"--limit must be 1 or more, not {limit}.")
    warm_up()
    from evalflow.engine.artifacts import with_history

    found = trend(with_history(lambda store: last_runs(store, name, side_branch(branch), limit)))
    if json or format == "json":
        print(found.model_dump_json(indent=2), file=out)
    else:
        print_history(name, found, out)


def approve(
    run: SomeRun,
    /,
    *,
    reason: str | None = None,
    into: str | None = None,
    by: str | None = None,
    name: Whose = None,
    results_dir: str = DEFAULT_RESULTS,
    out: Out,
) -> None:
    """Accept a run as the new normal, so that it becomes the last green run.

    Parameters
    ----------
    reason
        Why the change is accepted. History shows it.
    into
        The baseline file to write; by default, the one that the run was compared with.
    by
        Who accepts it; by default, the name of the logged-in user.
    results_dir
        The folder or URL that holds the runs. One that the server lacks needs --into.
    """
    said = approve_run(run, reason=reason, by=by, into=into, name=name, results_dir=results_dir)
    print(said, file=out)
