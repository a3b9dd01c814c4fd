"""`evalflow why`."""

from typing import Annotated

from cyclopts import Parameter
from pydantic_core import to_json

from evalflow.cli.flags import Out
from evalflow.core.errors import ConfigError
from evalflow.engine.lookup import load_run
from evalflow.reports import print_why
from evalflow.store.runs import DEFAULT_RESULTS
from evalflow.studies.why import judged_reasons, read_reasons, reader_for


def why(
    run: str = "latest",
    /,
    *,
    judge: Annotated[list[str] | None, Parameter(consume_multiple=(0, 1))] = None,
    judge_model: str | None = None,
    judge_url: str | None = None,
    json: bool = False,
    name: str | None = None,
    results_dir: str = DEFAULT_RESULTS,
    out: Out,
) -> None:
    """Show a run's failures by cause, and the kinds of case that fail more often.

    Parameters
    ----------
    run
        A run's id or a part of it, the path of its folder, latest (the default) or last-green.
    judge
        Also have a model group the reasons of the judged scorers, in one request: claude or
        openai. The name can be left out if Claude judged the run.
    judge_model
        That judge's model.
    judge_url
        That judge's server.
    json
        Print `causes`, `slices` and, with --judge, `judged_causes` as JSON.
    name
        The evaluation that latest and last-green refer to.
    results_dir
        The folder or URL that holds the runs.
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
