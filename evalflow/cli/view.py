"""The commands that show all the evaluations in a results folder."""

from typing import Literal

from pydantic_core import to_json

from evalflow.cli.flags import Out
from evalflow.core.errors import ConfigError
from evalflow.core.values import count
from evalflow.reports.terminal import print_document
from evalflow.store.labels import DEFAULT_LABELS
from evalflow.store.location import Location
from evalflow.store.runs import DEFAULT_RESULTS
from evalflow.viewer.catalog import Catalog
from evalflow.viewer.layouts import overview, overview_rows


def list_(
    *,
    format: Literal["text", "json"] = "text",
    json: bool = False,
    results_dir: str = DEFAULT_RESULTS,
    out: Out,
) -> None:
    """List each evaluation's latest verdict, pass rate, trend and age, the worst first.

    Parameters
    ----------
    json
        Short for --format json.
    results_dir
        The folder or URL that holds the runs.
    """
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
    no_open: bool = False,
    labels: str = DEFAULT_LABELS,
    results_dir: str = DEFAULT_RESULTS,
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
    no_open
        Print the page's address, but do not open a browser.
    labels
        The file that holds the labels. By default, labels.jsonl.
    results_dir
        The folder or URL that holds the runs.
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
