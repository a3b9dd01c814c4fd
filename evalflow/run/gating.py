"""Plans a run's gate: checks its limits and metrics, and finds its baseline."""

import inspect
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from evalflow.core.case import Case
from evalflow.core.encoder import Encoder, restore
from evalflow.core.errors import ConfigError, choices
from evalflow.core.experiment import Experiment
from evalflow.core.report import RunRecord
from evalflow.core.secrets import Redactor
from evalflow.core.values import snapshot
from evalflow.gate import Allow, ByCategory, Limits, PassRule
from evalflow.gate.limits import Metric, PlannedMetric
from evalflow.gate.measures import Classification, Mean, MeasureContext
from evalflow.gate.policy import needs_baseline_file
from evalflow.run.cases import case_filter
from evalflow.run.plan import (
    GIVEN_EXPERIMENT,
    GateSettings,
)
from evalflow.settings import (
    LAST_GREEN,
    Pathish,
    Settings,
)
from evalflow.store.baselines import read_experiment
from evalflow.store.location import Location
from evalflow.store.runs import Results, RunFolder

EVERY_SCORER = "*"
_PART_OF_AN_ID = re.compile(r"[\w-]+")


def plan_limits(
    settings: Settings, scorers: Sequence[str], cases: Sequence[Case], warnings: list[str]
) -> Limits:
    allow, threshold, rule = settings.allow, settings.threshold, settings.pass_rule
    if isinstance(allow, Allow | int | str):
        allow = {EVERY_SCORER: allow}
    elif not isinstance(allow := allow or {}, Mapping):
        raise ConfigError(
            f'allow must be like "any", Allow(miss=2) or {{{scorers[0]!r}: 2}}, not {allow!r}.'
        )
    if rule is not None:
        warnings += _check_rule(rule, cases, threshold)
    named = {
        "allow": [name for name in allow if name != EVERY_SCORER],
        "pass_rule": rule.scorers if isinstance(rule, ByCategory) else [],
    }
    for argument, names in named.items():
        for name in names:
            if name not in scorers:
                hint = choices(str(name), scorers)
                raise ConfigError(f"{argument} names an unknown scorer {name!r}. {hint}")
    confirm = settings.confirm or 0
    if confirm and settings.subject is None:
        raise ConfigError("confirm runs a dropped case again, so it needs a subject.")
    allowances = {name: _allowance(name, given) for name, given in allow.items()}
    if (others := allowances.pop(EVERY_SCORER, None)) is not None:
        allowances = dict.fromkeys(scorers, others) | allowances
    return Limits(
        allow=allowances,
        threshold=threshold,
        pass_rule=rule,
        confirm=confirm,
        strict=settings.strict,
        optional=settings.optional_scorers,
    )


def _check_rule(rule: PassRule, cases: Sequence[Case], threshold: float | None) -> Iterator[str]:
    """Check a `pass_rule`, and yield a warning for each part of it that has no effect."""
    try:
        inspect.signature(rule).bind("case", "scores")
        if inspect.iscoroutinefunction(rule):
            raise TypeError
    except TypeError:
        raise ConfigError(
            f"pass_rule must be a plain function rule(case, scores), not {rule!r}."
        ) from None
    if threshold is None:
        yield "pass_rule sets the pass rate, which is not gated without a threshold."
    categories = {case.category for case in cases if case.category}
    for category in rule.rules if isinstance(rule, ByCategory) else ():
        if category not in categories:
            yield f"No case has pass_rule's category {category!r}. {choices(category, categories)}"


def _allowance(scorer: str, given: Any) -> Allow:
    if isinstance(given, Allow):
        return given
    if not isinstance(given, Mapping):
        return Allow(miss=given)
    if unknown := given.keys() - {"miss", "drop", "error"}:
        raise ConfigError(f"allow[{scorer!r}] takes miss, drop and error, not {unknown.pop()!r}.")
    return Allow(**given)


def plan_metrics(
    settings: Settings, cases: Sequence[Case], scorers: Sequence[str], redact: Redactor
) -> dict[str, PlannedMetric]:
    """Check the metrics against all of the evaluation's cases, including those filtered out."""
    context = MeasureContext(
        timeout=settings.timeout_seconds,
        stored=Encoder(redact).value,
        restore=lambda result, case: snapshot(restore(result, case)[0], objects=True),
    )
    planned = {}
    for name, metric in (settings.metrics or {}).items():
        if not isinstance(name, str) or not name.strip():
            raise ConfigError(f"A metric's name must be text, not {name!r}.")
        try:
            planned[name] = _plan_metric(metric, cases, scorers, context)
        except ConfigError as error:
            raise ConfigError(f"Metric {name!r}: {error}") from None
    return planned


def _plan_metric(
    metric: object, cases: Sequence[Case], scorers: Sequence[str], context: MeasureContext
) -> PlannedMetric:
    if not isinstance(metric, Metric):
        raise ConfigError("write it as metrics.f1(), with the brackets, or metrics.custom(fn).")
    filters = [case_filter(written, cases) for written in metric.where]
    chosen = [case for case in cases if all(accepts(case) for accepts in filters)]
    if not chosen:
        raise ConfigError(f"no case fits all of {', '.join(metric.where)}.")
    measure = metric.measure
    if isinstance(measure, Mean) and measure.scorer not in scorers:
        hint = choices(str(measure.scorer), scorers)
        raise ConfigError(f"there is no scorer {measure.scorer!r}. {hint}")
    if isinstance(measure, Classification):
        expected = (measure.expected(case, context.stored) for case in chosen)
        classes = {label for label in expected if label is not None}
        if not classes:
            raise ConfigError("it needs `expected_output`, which none of its cases has.")
        if measure.label is not None and measure.label not in classes:
            raise ConfigError(
                f"no case expects {measure.label!r}. {choices(measure.label, classes)}"
            )
    return PlannedMetric(metric, {case.name for case in chosen}, context)


def plan_gate(
    settings: Settings,
    limits: Limits,
    resume: RunFolder | None,
    redact: Redactor,
    warnings: list[str],
) -> GateSettings:
    compare, save = settings.compare, _save(settings.save, settings.name)
    if compare is None and settings.branch:
        compare = LAST_GREEN.value
    last_green = compare == LAST_GREEN.value
    baseline, name, compare_file, saves_to_it = None, None, None, False
    if isinstance(compare, Experiment):
        if compare.name != settings.name:
            raise ConfigError(f"compare is of {compare.name!r}, not of {settings.name!r}.")
        baseline, name = compare, GIVEN_EXPERIMENT
    elif run := None if last_green else _run_to_compare(compare, settings, resume):
        baseline, name = _baseline_of(run), f"run {run.manifest.run_id}"
    elif isinstance(compare, str) and not last_green:
        file = Location.of(compare)
        baseline, name = read_experiment(file, settings.name), redact(str(file))
        compare_file = name
        saves_to_it = save is not None and _same_file(file, save)
        if baseline is None and not (resume and resume.manifest.baseline == name):
            if needs_baseline_file(strict=limits.strict, saves_to_it=saves_to_it):
                raise ConfigError(
                    f"There is no baseline at {name}. Check the path, or write the first one with "
                    f"--save {name}."
                )
            warnings.append(f"There is no baseline at {file}, so drops are not gated.")
    return GateSettings(
        limits=limits,
        baseline=baseline,
        baseline_name=name,
        compare_file=compare_file,
        last_green=last_green,
        save=save,
        saves_to_baseline=saves_to_it,
    )


def _same_file(one: Location, other: Location) -> bool:
    if one.local and other.local:
        return one.local.resolve() == other.local.resolve()
    return str(one) == str(other)


def _save(where: Pathish | None, name: str) -> Location | None:
    if where is None:
        return None
    file = Location.of(where)
    file.check_writable("save")
    if file.is_stream:
        raise ConfigError(f"save must be a file that can be read again, not {file}.")
    read_experiment(file, name)  # never write over a file that is something else
    return file


def _run_to_compare(
    compare: object, settings: Settings, resume: RunFolder | None
) -> RunFolder | None:
    """The run that an id, a part of one, a folder or `latest` names. `None` for a file's path."""
    if not isinstance(compare, str | os.PathLike) or not (written := os.fspath(compare)):
        return None
    results = Results(Location.of(settings.results_dir))
    is_file = os.path.lexists(written) or written == os.fspath(settings.save or "")
    if (is_file or not _PART_OF_AN_ID.fullmatch(written)) and not RunFolder.at(written):
        return None
    if written == "latest":
        return _latest(results, settings.name, resume)
    return results.find(written, settings.name)


def _baseline_of(run: RunFolder) -> Experiment:
    """A run's outcomes as a baseline. A partial run is refused, since it would hide drops."""
    report = run.report(RunRecord)
    if not report.complete:
        why = "was filtered, quick, stopped, replayed or rescored"
    elif run.manifest.facts(report).inconclusive:
        why = "gave no verdict"
    else:
        return report.experiment
    raise ConfigError(
        f"Run {report.run_id} {why}, so it cannot be a baseline. Name another run, or last-green."
    )


def _latest(results: Results, name: str, resume: RunFolder | None) -> RunFolder:
    """The run that `compare="latest"` means. A resume keeps the one that it began with."""
    if resume and (before := resume.manifest.baseline or "").startswith("run "):
        return results.find(before.removeprefix("run "), name)
    latest = results.find("latest", name)
    if resume and latest.manifest.started >= resume.manifest.started:
        raise ConfigError("`latest` is not before the run to resume. Give compare a run's id.")
    # Otherwise a broken subject would be red once, and then be compared with itself.
    if run := results.latest(name, lambda each: not _did_worse(each.report(RunRecord))):
        return run
    raise ConfigError("Every stored run did worse than its baseline. Give compare a run's id.")


def _did_worse(report: RunRecord) -> bool:
    """Whether it failed on a limit that may rest on its baseline."""
    kinds = {breach.kind for breach in report.breaches}
    relative = kinds & {"drop", "decline", "removed", "metric"}
    return report.exit_code == 1 and report.baseline is not None and bool(relative)
