"""Scores the labelled outputs once, to compare verdicts with labels."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from evalflow import engine
from evalflow.core.attempt import AttemptResult
from evalflow.core.case import Case
from evalflow.core.encoder import Encoder
from evalflow.core.errors import ConfigError, choices
from evalflow.core.fingerprint import digest
from evalflow.core.names import safe_name
from evalflow.core.report import CaseResult, RunRecord
from evalflow.core.score import Status
from evalflow.core.secrets import Redactor
from evalflow.core.values import count, preview
from evalflow.judges import Judge
from evalflow.run import Plan, make_plan
from evalflow.run.cases import jobs_for, read_rows
from evalflow.run.plan import Job, PlannedCase, PlannedScorer
from evalflow.run.scorers import plan_scorers
from evalflow.run.state import ProgressListener
from evalflow.settings import EvaluationArguments, Given, Pathish, Settings, changed
from evalflow.store.labels import DEFAULT_LABELS, Label, LabelFile, with_references
from evalflow.store.location import Location
from evalflow.store.runs import Results, RunFolder
from evalflow.studies import Execute, run_to_the_end
from evalflow.studies.calibrate.fit import Labelled, calibration, check_max_error
from evalflow.studies.calibrate.result import Calibration
from evalflow.subjects.recordings import is_recorded

_SUFFIX = " calibration"
"""It ends the name of a calibration's run."""

_NO_SUBJECT = {"subject": None, "environment": None, "state": None, "isolate": False}


def calibrate(
    evaluation: EvaluationArguments,
    max_error: float | None = None,
    *,
    labels: Pathish | None = None,
) -> Calibration:
    """Score the labelled outputs once, and compare the verdicts with the labels.

    Args:
        evaluation: The evaluation whose scorers to check.
        max_error: Fit the pass and fail thresholds apart, to keep disagreement under this share.
        labels: A file from `evalflow label`. By default labels.jsonl, if there is one. The cases'
            own `labels` count too.

    Returns:
        For each scorer, how far it agrees with the labels, where not, and the thresholds to use.
    """
    return run_calibration(evaluation, {}, max_error, engine.execute, labels=labels)


def run_calibration(
    evaluation: EvaluationArguments,
    given: Given,
    max_error: float | None,
    execute: Execute,
    progress: ProgressListener | None = None,
    labels: Pathish | None = None,
) -> Calibration:
    check_max_error(max_error)
    settings = Settings.of(evaluation, given)
    if settings.judge == "none":
        raise ConfigError("--judge none leaves no judge to calibrate.")
    rows = read_rows(settings)
    scorers = plan_scorers(settings, rows)
    results = Results(Location.of(settings.results_dir))
    stored = with_references(_read(labels, evaluation.name), results)
    filed, warnings = _matched(stored, rows, scorers)
    plan = make_plan(
        _labelled_only(evaluation, rows, scorers, filed, warnings),
        {name: value for name, value in given.items() if not name.startswith("judge")},
        history=False,
        gate=False,
    )
    plan, by_job = _with_filed_outputs(plan, filed)
    earlier = list(results.runs(plan.name))
    report = run_to_the_end(plan, execute, progress)
    first = _first_verdicts(earlier)
    found = [
        _labelled(scorer, job, result, attempt, by_job.get(job.key), first)
        for planned, result in zip(plan.cases, report.cases, strict=True)
        for job, attempt in zip(planned.jobs, result.attempts, strict=True)
        for scorer in plan.scorers
        if scorer.name in job.case.labels
    ]
    return calibration(evaluation.name, found, max_error=max_error).model_copy(
        update={"warnings": list(map(plan.redact, warnings))}
    )


def _read(path: Pathish | None, evaluation: str) -> list[Label]:
    file = LabelFile.at(DEFAULT_LABELS if path is None else path)
    if path is None and file.holds_cases():
        return []
    return file.read(evaluation, required=path is not None)


def _matched(
    labels: Sequence[Label], rows: Sequence[Case], scorers: Sequence[PlannedScorer]
) -> tuple[dict[str, list[Label]], list[str]]:
    """The labels that still apply, by the real name of their case, and warnings about the rest."""
    secrets = (s for each in scorers if each.judge for j in each.judge.asked() for s in j.secrets)
    redact, names = Redactor(secrets), {each.name for each in scorers}
    cases = {name: row for row in rows for name in (safe_name(row.name, redact), row.name)}
    filed, left_out = defaultdict(list), defaultdict(list)
    for label in labels:
        case = cases.get(label.case)
        if label.scorer not in names:
            left_out["there is no such scorer now"].append(label.scorer)
        elif case is None:
            left_out["there is no such case now"].append(label.case)
        elif part := label.changed_part(_as_reported(case, Encoder(redact))):
            left_out[f"the case's {part} has changed"].append(label.case)
        else:
            filed[case.name].append(label.model_copy(update={"reason": redact(label.reason)}))
    warnings = [
        f"Left out {count(len(which), 'label')}, such as one for {preview(which[0])}: {why}."
        for why, which in left_out.items()
    ]
    return dict(filed), [*warnings, *_misnamed(rows, names), *_reworded(labels, scorers)]


def _misnamed(rows: Sequence[Case], scorers: set[str]) -> Iterator[str]:
    """Warn of each name in the cases' own labels that is no scorer's."""
    unknown = Counter(name for row in rows for name in row.labels if name not in scorers)
    for name, times in unknown.items():
        yield (
            f"Left out {count(times, 'label')} for {preview(name)}: there is no such scorer. "
            f"{choices(name, sorted(scorers))}"
        )


def _as_reported(case: Case, encoder: Encoder) -> CaseResult:
    """The case as a labeller would be shown it."""
    return CaseResult(
        name=case.name,
        group=case.group,
        passed=False,
        scores={},
        attempts=[],
        input=encoder.value(case.input),
        expected_output=encoder.value(case.expected_output),
        expected_steps=encoder.steps(case.expected_steps),
        expected_state=encoder.value(case.expected_state),
        relevant_refs=encoder.texts(case.relevant_refs),
    )


def _reworded(labels: Sequence[Label], scorers: Sequence[PlannedScorer]) -> Iterator[str]:
    """Warn of labels given under another question. They count, so a new wording can be tried."""
    for each in scorers:
        asked = {label.question for label in labels if label.scorer == each.name}
        if asked - {None, each.question}:
            yield (
                f"{each.name} was labelled under another question. These figures hold only if "
                "today's means the same."
            )


def _labelled_only(
    evaluation: EvaluationArguments,
    rows: Sequence[Case],
    planned: Sequence[PlannedScorer],
    filed: Mapping[str, Sequence[Label]],
    warnings: Sequence[str],
) -> EvaluationArguments:
    """The evaluation with only its labelled rows and scorers, and no escalation."""
    labelled = {name for row in rows for name in row.labels}
    labelled |= {label.scorer for labels in filed.values() for label in labels}
    scorers = dict(_unescalated([each for each in planned if each.name in labelled]))
    if not scorers:
        found = f"The labels are for {preview(sorted(labelled), 200)}." if labelled else ""
        raise ConfigError(
            f"There are no labels for the scorers of {evaluation.name!r}. Make some with "
            '`evalflow label`, or give cases such as {"labels": {"polite": true}} for the scorer '
            f'"polite". {" ".join([found, *warnings]).strip()}'.strip()
        )
    own = [_scored_by(row, row.labels, list(scorers)) for row in rows]
    own = [row for row in own if row.labels]
    # A label is about one output, so where the rows have theirs, the subject is not called.
    recorded = all(map(is_recorded, own))
    named = {row.name for row in own}
    others = {row.name: row for row in rows if row.name in filed and row.name not in named}
    for name, row in others.items():
        # It has no label of its own, so it only holds the case's place in the plan.
        context = row.context or next(filter(None, (each.context for each in filed[name])), None)
        place: dict[str, Any] = {"output": None, "labels": {}, "must": [], "skip": []}
        own.append(row.model_copy(update=place | {"context": context}))
    evaluation = changed(evaluation, **_NO_SUBJECT) if recorded else evaluation
    return changed(evaluation, name=evaluation.name + _SUFFIX, data=own, scorers=scorers, repeats=1)


def _unescalated(scorers: Sequence[PlannedScorer]) -> Iterator[tuple[str, Any]]:
    alone: dict[Judge, Judge] = {}
    for each in scorers:
        if each.judged and each.judge:
            # One copy for scorers that shared a judge, so that they still share a request.
            scorer = replace(each.judged, judge=alone.setdefault(each.judge, each.judge.alone()))
            if not any(judge.reads_guidance for judge in alone[each.judge].asked()):
                scorer = replace(scorer, guidance=None, examples=None)  # they are for a later judge
            yield each.name, scorer
        else:
            yield each.name, each.scorer


def _scored_by(row: Case, labels: Mapping[str, bool], scorers: Sequence[str]) -> Case:
    """The row with these labels, skipping every scorer that has none."""
    return row.model_copy(
        update={
            "labels": {name: label for name, label in labels.items() if name in scorers},
            "skip": [name for name in scorers if name not in labels],
            "must": [],
        }
    )


def _with_filed_outputs(
    plan: Plan, filed: Mapping[str, Sequence[Label]]
) -> tuple[Plan, dict[str, Label]]:
    """The plan with a job for each label from the file, and those labels by their job's key."""
    by_case = {plan.names.current(name): labels for name, labels in filed.items()}
    scorers = [each.name for each in plan.scorers]
    cases: list[PlannedCase] = []
    by_job: dict[str, Label] = {}
    for planned in plan.cases:
        labels = by_case.get(planned.case.name, ())
        rows = [_without_label_for(job.case, labels, scorers) for job in planned.jobs]
        rows = [row for row in rows if row.labels]
        more = [_scored_by(planned.case, {each.scorer: each.label}, scorers) for each in labels]
        jobs = jobs_for([*rows, *more])
        by_job |= {job.key: label for job, label in zip(jobs[len(rows) :], labels, strict=True)}
        cases.append(PlannedCase(planned.case, jobs))
    # Each keeps the context that its label was given on, even if the case's has changed since.
    stored = {
        key: label.attempt.model_copy(update={"cases_context": False})
        for key, label in by_job.items()
    }
    return replace(plan, cases=cases, source=replace(plan.source, stored=stored)), by_job


def _without_label_for(row: Case, filed: Sequence[Label], scorers: Sequence[str]) -> Case:
    """Where a recorded row and the file label the same output, only the file's label counts."""
    twice = {each.scorer for each in filed if row.has("output") and each.output == row.output}
    return _scored_by(row, {name: row.labels[name] for name in row.labels.keys() - twice}, scorers)


def _first_verdicts(calibrations: Sequence[RunFolder]) -> dict[tuple[str, str], Status]:
    """By scorer and `_output_key`, the verdict of the first calibration that gave one.

    A label in a case file does not say what the scorer said at the time, so this stands in for it.
    """
    verdicts: dict[tuple[str, str], Status] = {}
    for folder in calibrations:  # newest first, so that the oldest is kept
        with suppress(ConfigError):  # it did not finish
            for case in folder.report(RunRecord).cases:
                for attempt in case.attempts:
                    key = _output_key(case, attempt)
                    verdicts |= {
                        (scorer, key): score.status
                        for scorer, score in attempt.scores.items()
                        if score.status not in ("error", "skip")
                    }
    return verdicts


def _output_key(case: CaseResult, attempt: AttemptResult) -> str:
    return digest([case.name, case.input, case.expected_output, attempt.output])


def _labelled(
    each: PlannedScorer,
    job: Job,
    case: CaseResult,
    attempt: AttemptResult,
    filed: Label | None,
    first_verdicts: Mapping[tuple[str, str], Status],
) -> Labelled:
    scorer = each.judged
    first = first_verdicts.get((each.name, _output_key(case, attempt)))
    return Labelled(
        case=case.name,
        group=case.group,
        name=each.name,
        # A panel counts votes, so it has no thresholds to fit.
        scorer=scorer if each.judge and not each.judge.members else None,
        judge=each.judge,
        score=attempt.scores[each.name],
        label=job.case.labels[each.name],
        input=case.input,
        output=attempt.output,
        reason=filed.reason if filed else "",
        earlier=filed.verdict if filed else first,
        is_example=scorer is not None and scorer.has_example(case.input, attempt.output),
    )
