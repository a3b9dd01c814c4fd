"""The command of each study."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TextIO

from cyclopts import Parameter

from evalflow.cli.flags import (
    JUDGE_FLAGS,
    USUAL,
    AsJson,
    NoOpen,
    Out,
    Printing,
    ResultsDir,
    SomeRun,
    Whose,
    refuse_flags,
    setting_flags,
)
from evalflow.cli.run import carry_out, finish, print_dry_run
from evalflow.core.errors import ConfigError
from evalflow.core.names import RUN_ID
from evalflow.engine import execute, execute_study
from evalflow.engine.lookup import find_report
from evalflow.reports import Report, progress_bar
from evalflow.run.loader import load_evaluation, load_object
from evalflow.settings import OFFERS
from evalflow.store.labels import DEFAULT_LABELS, LabelFile
from evalflow.store.runs import DEFAULT_RESULTS
from evalflow.studies.audit import run_audit
from evalflow.studies.bisect.candidates import commits_to_bisect, plan_probes
from evalflow.studies.bisect.probes import FOR_A_BISECTION, Probes
from evalflow.studies.calibrate.scoring import run_calibration
from evalflow.studies.compare.plan import MOST_VARIANTS, VariantsOrigin, plan_comparison
from evalflow.studies.compare.report import Comparison
from evalflow.studies.compare.runs import FOR_VARIANTS, VariantRuns, compare_stored_runs
from evalflow.studies.generate.review import CaseReview
from evalflow.studies.label.pairs import PairLabelling, find_comparison
from evalflow.studies.label.sample import SAMPLE, Labelling
from evalflow.studies.rescore import NOT_FOR_A_RESCORE, plan_rescore

# The last two may come from the environment, where they are meant for other commands.
_FOR_STORED_RUNS = ("html_out", "json_out", "results_dir", "threshold", "throttle")


@setting_flags(FOR_VARIANTS, "a comparison of variants", variables=True)
def compare(
    *targets: str,
    by: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    labels: str = DEFAULT_LABELS,
    variants: str | None = None,
    name: Whose = None,
    stop_early: Annotated[bool | None, Parameter(negative="--no-stop-early")] = None,
    flags: Printing = USUAL,
    out: Out,
    **given: Any,
) -> int:
    """Find out which variant, or which stored run, is better. Exits 3 for no verdict.

    Parameters
    ----------
    targets
        FILE_OR_MODULE[:NAME], which holds the evaluation and `variants`; or two or more runs.
    by
        The scorer or metric that decides, or a variable that holds prefer(...). A minus before a
        name says that lower is better. By default, the file's `by`, or else the pass rate.
        For stored runs, FILE.py[:NAME] names a prefer(...) in the evaluation's file.
    labels
        A file from `evalflow label`, whose labels overrule a judge. By default, labels.jsonl.
    variants
        The variable that holds the variants, if it has another name.
    stop_early
        Take the cases in a random order (see --seed), and stop calling a variant once it is beaten.
    """
    if len(targets) > 1:
        if variants is not None:
            raise ConfigError("--variants does not apply to a comparison of stored runs.")
        stored = _stored_runs(targets, given.get("results_dir", DEFAULT_RESULTS), name)
        if not (in_file := re.fullmatch(r"(.+\.py)(:\w+)?", by or "")):
            if stop_early is not None or flags.dry_run:
                flag = "--dry-run" if flags.dry_run else "--stop-early"
                raise ConfigError(f"{flag} does not apply to a comparison of stored runs.")
            refuse_flags(given, _FOR_STORED_RUNS, "a comparison of stored runs")
            return _show(compare_stored_runs(stored, given, by, labels), flags, out)
        evaluation, chosen = load_evaluation(in_file[1]), load_object(in_file[0], "by")
        plan = plan_comparison(evaluation, stored, given, stop_early, by=chosen, labels=labels)
    elif (
        not targets
        or targets[0] in ("latest", "last-green")
        or RUN_ID.fullmatch(Path(targets[0]).name)
    ):
        raise ConfigError("Give a file with `evaluation` and `variants`, or two or more runs.")
    else:
        origin = VariantsOrigin(targets[0], variants or "variants")
        evaluation = load_evaluation(origin.target)
        plan = plan_comparison(
            evaluation, origin.variants(), given, stop_early, origin, by=by, labels=labels
        )
    if flags.dry_run:
        return print_dry_run(plan.dry_run(), flags.output, out)
    with progress_bar(flags.quiet) as listener:
        runs = VariantRuns(plan, listener)
        comparison = execute_study(runs)
    return finish(runs.runs.values(), _show(comparison, flags, out), out)


def _stored_runs(targets: Sequence[str], results_dir: str, name: str | None) -> dict[str, Report]:
    if len(targets) > MOST_VARIANTS:
        raise ConfigError(f"A comparison takes at most {MOST_VARIANTS} runs, not {len(targets):,}.")
    reports = [find_report(target, results_dir, name) for target in targets]
    if len(runs := {report.run_id: report for report in reports}) < len(reports):
        raise ConfigError("One run is named twice. Give different runs.")
    return runs


def _show(comparison: Comparison, flags: Printing, out: TextIO) -> int:
    flags.show(comparison, out)
    return comparison.exit_code


@setting_flags(FOR_A_BISECTION, "a bisection")
def bisect(
    target: str,
    /,
    *,
    good: str | None = None,
    bad: str | None = None,
    max_calls: int | None = None,
    flags: Printing = USUAL,
    out: Out,
    **given: Any,
) -> int:
    """Name the commit that broke the dropped cases, even if they are flaky. Exits 3 if it cannot.

    Parameters
    ----------
    target
        FILE_OR_MODULE[:NAME], which holds the evaluation.
    good
        A git revision at which the cases passed. By default, that of the last green run.
    bad
        One at which they fail. By default, that of the latest red run, or else HEAD.
    max_calls
        The most calls of the subject. By default 400, and 6 more for each case.
    """
    evaluation = load_evaluation(target)
    plan = plan_probes(evaluation, given)
    commits, dropped = commits_to_bisect(plan, target, evaluation.origin.file, good, bad)
    study = Probes(commits, max_calls, () if plan.scope.selection else dropped)
    if flags.dry_run:
        return print_dry_run(study.dry_run(), flags.output, out)
    found = study.execute(quiet=flags.quiet)
    flags.show(found, out)
    return finish([study, *study.members], found.exit_code, out)


@setting_flags(OFFERS.keys() - NOT_FOR_A_RESCORE, "a rescore", variables=True)
def rescore(
    target: str, run: SomeRun, /, *, flags: Printing = USUAL, out: Out, **given: Any
) -> int:
    """Score a stored run's outputs with today's scorers and judge, calling no subject.

    Parameters
    ----------
    target
        FILE_OR_MODULE[:NAME], which holds the evaluation.
    """
    return carry_out(plan_rescore(target, run, given), flags, out)


def label(
    target: str,
    /,
    *,
    scorer: str | None = None,
    pair: tuple[str, str] | None = None,
    sample: int = SAMPLE,
    seed: int = 0,
    labels: str = DEFAULT_LABELS,
    port: int = 0,
    no_open: NoOpen = False,
    name: Whose = None,
    results_dir: ResultsDir = DEFAULT_RESULTS,
    out: Out,
) -> None:
    """In the browser, label a run or a comparison to check its judge, or review cases.

    Parameters
    ----------
    target
        A run (its id or a part of it, its folder, latest or last-green), a comparison (its id or
        folder), or a .jsonl file of generated cases.
    scorer
        The scorer to label for. It may be left out if the run has only one.
    pair
        The two variants of a comparison to label. By default, the judge's two leaders.
    sample
        How many to label; 50 by default. A larger sample goes on from a smaller one.
    seed
        Draws another sample.
    labels
        The file that holds the labels. By default, labels.jsonl.
    port
        The page's port on 127.0.0.1. By default, any free one.
    """
    from evalflow.viewer.label import serve_page  # starlette is slow to import
    from evalflow.viewer.label_items import Cases, Items, Outputs, Pairs

    def refuse(kind: str, **given: object) -> None:
        if flag := next((flag for flag, value in given.items() if value), None):
            raise ConfigError(f"--{flag} does not apply to {kind}.")

    items: Items
    if target.lower().endswith((".jsonl", ".ndjson")):
        refuse("a file of cases", scorer=scorer, pair=pair, sample=sample != SAMPLE, seed=seed)
        items = Cases(CaseReview(target))
    elif comparison := find_comparison(target, results_dir):
        refuse("a comparison", scorer=scorer)
        items = Pairs(PairLabelling(comparison, pair, LabelFile.at(labels), size=sample, seed=seed))
    else:
        report = find_report(target, results_dir, name)
        refuse("a run", pair=pair)
        items = Outputs(Labelling(report, scorer, LabelFile.at(labels), size=sample, seed=seed))
    serve_page(items, port, out, open_browser=not no_open)


@setting_flags([*JUDGE_FLAGS, "cache", "results_dir"], "a calibration")
def calibrate(
    target: str,
    /,
    *,
    labels: str | None = None,
    max_error: float | None = None,
    format: Literal["markdown", "json"] = "markdown",
    json: AsJson = False,
    out: Out,
    **given: Any,
) -> int:
    """Compare the scorers with your labels, show where they differ, and suggest thresholds.

    Parameters
    ----------
    target
        FILE_OR_MODULE[:NAME], which holds the evaluation.
    labels
        A file from `evalflow label`. By default labels.jsonl, if there is one.
    max_error
        Fit the pass and fail thresholds apart, to keep disagreement under this share.
    """
    with progress_bar() as progress:
        result = run_calibration(
            load_evaluation(target), given, max_error, execute, progress, labels
        )
    as_json = json or format == "json"
    print(result.model_dump_json(indent=2) if as_json else result.markdown(), file=out)
    return 0


@setting_flags([*JUDGE_FLAGS, "results_dir"], "an audit")
def audit(
    target: str,
    /,
    *,
    format: Literal["text", "json"] = "text",
    json: AsJson = False,
    out: Out,
    **given: Any,
) -> int:
    """Score stand-ins for the subject, to see whether the evaluation can fail. Exits 1 if not.

    Parameters
    ----------
    target
        FILE_OR_MODULE[:NAME], which holds the evaluation.
    """
    with progress_bar() as progress:
        result = run_audit(load_evaluation(target), given, execute, progress)
    if json or format == "json":
        print(result.model_dump_json(indent=2), file=out)
    else:
        result.show(out)
    return result.exit_code
