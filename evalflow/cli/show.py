"""The commands that read stored runs."""

from functools import partial
from typing import Literal

from evalflow.cli.flags import Format, Out
from evalflow.cli.run import print_report
from evalflow.core.errors import ConfigError, choices
from evalflow.engine.lookup import find_baseline, load_run
from evalflow.reports import print_case, print_diff
from evalflow.reports.diff import diff_html, diff_json
from evalflow.store.runs import DEFAULT_RESULTS

_RELATIVE = ("latest", "last-green")


def show(
    run: str,
    case: str | None = None,
    /,
    *,
    format: Format = "text",
    json: bool = False,
    name: str | None = None,
    results_dir: str = DEFAULT_RESULTS,
    out: Out,
) -> None:
    """Show a stored run's summary, or one of its cases in full.

    Parameters
    ----------
    run
        A run's id or a part of it, the path of its folder, latest or last-green.
    case
        A case's name.
    format
        A case is shown as text or json.
    json
        Short for --format json.
    name
        The evaluation that latest and last-green refer to.
    results_dir
        The folder or URL that holds the runs.
    """
    report = load_run(run, name=name, results_dir=results_dir)
    format = "json" if json else format
    if case is None:
        print_report(report, format, out)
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
    json: bool = False,
    name: str | None = None,
    results_dir: str = DEFAULT_RESULTS,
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
    json
        Short for --format json.
    name
        The evaluation that latest and last-green refer to.
    results_dir
        The folder or URL that holds the runs.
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
