"""The part of an evaluation that calibration runs."""

from dataclasses import replace

from evalflow.datasets import to_cases
from evalflow.judges import Judge, Judged
from evalflow.model.errors import ConfigError
from evalflow.model.values import preview
from evalflow.plan.definition import Definition
from evalflow.plan.options import Options
from evalflow.plan.scoring import plan_scorers


def labelled_only(definition: Definition, options: Options) -> Definition:
    """The judged scorers that have labels, on the rows that hold them, with no escalation."""
    if options.judge == "none":
        raise ConfigError("--judge none leaves no judge to calibrate.")
    rows = to_cases(definition.data)
    labels = {name for row in rows for name in row.labels}
    scorers: dict[str, Judged] = {}
    alone: dict[Judge, Judge] = {}
    for each in plan_scorers(definition, options, rows):
        if isinstance(each.scorer, Judged) and each.judge and each.name in labels:
            # One copy for scorers that shared a judge, so that they still share a request.
            first = alone.setdefault(each.judge, each.judge.alone())
            scorers[each.name] = replace(each.scorer, judge=first)
    if not scorers:
        found = (
            f"The labels are for {preview(sorted(labels), 200)}" if labels else "No case has any"
        )
        raise ConfigError(
            "Calibration needs cases with `labels` for a judged scorer, such as "
            f'{{"labels": {{"polite": true}}}} for the scorer "polite". {found}.'
        )
    labelled = [
        row.model_copy(update={"must": [], "skip": [n for n in scorers if n not in row.labels]})
        for row in rows
        if not scorers.keys().isdisjoint(row.labels)
    ]
    # A label is about one output, so where the rows have theirs, the subject is not called.
    recorded = all(row.has("output") for row in labelled)
    return Definition(
        f"{definition.name} calibration",
        labelled,
        subject=None if recorded else definition.subject,
        scorers=scorers,
        threshold=0,
        concurrency=definition.concurrency,
        timeout=definition.timeout,
        retries=definition.retries,
        throttle=definition.throttle,
        budget=definition.budget,
        results_dir=definition.results_dir,
    )
