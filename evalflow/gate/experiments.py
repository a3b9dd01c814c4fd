"""Builds the next baseline from a run, from a part of one, or from an approval."""

from collections.abc import Iterable

from evalflow.core.experiment import (
    Approval,
    Experiment,
    Fingerprints,
    Outcome,
    PastRun,
    SomeExperiment,
    StoredMetric,
    Traffic,
    absent_pairs,
    watched_pairs,
)
from evalflow.core.fingerprint import differs, fingerprint
from evalflow.core.report import CaseResult, Verdict
from evalflow.gate.attempts import only_scorer_failed, subject_failed, tally
from evalflow.gate.baseline import counts_of, traffic_of
from evalflow.gate.causes import cause_digests
from evalflow.gate.policy import WINDOW, still_there, was_fresh
from evalflow.gate.verdict import Gate


def experiment_of(name: str, about: object, verdict: Verdict, gate: Gate) -> Experiment:
    """A run that passed by itself keeps its baseline's bars. Any other is stored as it was."""
    reference, known = gate.reference, gate.reference.fingerprints
    cases, rule = _outcomes(verdict), fingerprint(gate.limits.pass_rule)
    metrics = {metric: each.stored for metric, each in verdict.metrics.items() if each.stored}
    experiment = Experiment(
        name=name,
        about=about,
        cases=cases,
        groups={case.name: case.group for case in verdict.cases if case.group},
        counts=counts_of(verdict.cases).model_copy(update={"rule": rule}),
        causes=cause_digests(verdict.cases),
        metrics=metrics,
        traffic=_traffic(verdict, gate) if verdict.fresh else None,
        fingerprints=known.model_copy(
            update={"cases": {case: known.cases[case] for case in cases if case in known.cases}}
        ),
    )
    if not verdict.passed:
        experiment = _without_bars(experiment)
    return merge_baseline(
        reference.baseline, experiment, still_there(reference.scope, verdict.cases)
    )


def _outcomes(verdict: Verdict) -> dict[str, dict[str, Outcome]]:
    cleared = {(each.case, each.scorer) for each in verdict.evidence if not each.confirmed}
    cases: dict[str, dict[str, Outcome]] = {}
    alike: dict[str, Outcome] = {}  # most are the same plain pass, and each copy takes a kilobyte
    excused = {scorer: set(summary.excused) for scorer, summary in verdict.scorers.items()}
    broke = {scorer: set(summary.broke) for scorer, summary in verdict.scorers.items()}
    for case in verdict.cases:
        for scorer, score in case.scores.items():
            if score.status == "skip":
                continue
            summary = verdict.scorers[scorer]
            limited = summary.allowed_drops < len(verdict.cases) - summary.skip
            outcome = _outcome(
                case,
                scorer,
                excused=case.name in excused[scorer],
                watched=(case.name, scorer) in cleared,
                # Otherwise an allowance for drops could be used again every night.
                dropped=case.name in broke[scorer] and (limited or score.skipped_by is not None),
            )
            outcome = alike.setdefault(outcome.model_dump_json(), outcome)
            cases.setdefault(case.name, {})[scorer] = outcome
    return cases


def _outcome(
    case: CaseResult, scorer: str, *, excused: bool, watched: bool, dropped: bool
) -> Outcome:
    score = case.scores[scorer]
    passes, attempts = tally(attempt.scores[scorer] for attempt in case.attempts)
    return Outcome(
        passed=score.passed,
        value=round(score.value or 0.0, 3),
        probabilities={key: round(p, 3) for key, p in (score.probabilities or {}).items()} or None,
        confidence=None if score.confidence is None else round(score.confidence, 3),
        attempts=attempts,
        passes=passes if attempts > 1 else None,
        crashes=sum(map(subject_failed, case.attempts)),
        error=excused or only_scorer_failed(case.attempts, scorer),
        watched=watched,
        dropped=dropped,
    )


def _traffic(verdict: Verdict, gate: Gate) -> Traffic:
    """Each run hands on the earlier pass rates, so that they count after their runs expire."""
    baseline = gate.reference.baseline
    own = counts_of([case for case in verdict.cases if case.name not in gate.reference.known_cases])
    earlier = Traffic(recent=[], first=[], first_checked=own.checked)
    if baseline is not None:
        earlier = traffic_of(baseline, gate.limits.pass_rule)
    return _with_run(earlier, (own.passed, own.scored), [own.checked])


def _with_run(
    traffic: Traffic, run: tuple[int, int], checked: list[dict[str, tuple[int, int]]]
) -> Traffic:
    """`run` is the passes and cases of one more run of new cases."""
    return Traffic(
        recent=[run, *traffic.recent][:WINDOW],
        first=[*traffic.first, run][:WINDOW],
        first_checked=traffic.first_checked,
        recent_checked=[*checked, *traffic.recent_checked][:WINDOW],
    )


def merge_baseline(
    old: Experiment | None, new: SomeExperiment, ran: Iterable[str]
) -> SomeExperiment:
    """Build the next baseline from `new`, whose run shows that the cases in `ran` still exist.

    A case that passed in `old` and was skipped, missing or hit by a scorer's error this time keeps
    its pass, so a later failure is still a drop.
    """
    if old is None:
        return new
    present, scorers = set(ran), new.fingerprints.scorers if new.fingerprints else {}
    cases = dict(new.cases)
    skipped: dict[str, list[str]] = {}
    missing: dict[str, list[str]] = {}
    for case, scorer in dict.fromkeys([*watched_pairs(old), *absent_pairs(new)]):
        outcome = cases.get(case, {}).get(scorer)
        if case not in present and was_fresh(old) and was_fresh(new):
            continue  # the cases were new twice in a row, so they will not come back
        if outcome is None:
            there = case in present and (scorer in scorers or not scorers)
            (skipped if there else missing).setdefault(case, []).append(scorer)
        elif outcome.error and not outcome.watched:
            cases[case] = cases[case] | {scorer: outcome.model_copy(update={"watched": True})}
    recent = recent_after(old, new)
    if _changed(old, new):  # otherwise a baseline file stays as it is, whatever ran in between
        recent = max(new.recent, recent, key=runs_in)
    metrics = {
        name: _metric_after(each, new.metrics.get(name), fresh=was_fresh(new))
        for name, each in old.metrics.items()
    }
    return new.model_copy(
        update={
            "cases": cases,
            "skipped": skipped,
            "missing": missing,
            "recent": recent,
            "metrics": new.metrics | metrics,
            "traffic": _traffic_after(old, new),
        }
    )


def recent_after(previous: Experiment, new: Experiment) -> dict[str, str]:
    """The `recent` of the run before `new`, with the results of `new` added."""
    runs, before, recent = runs_in(previous.recent), _results(previous), {}
    changed = _changed(previous, new)
    for case, now in _results(new).items():
        earlier = previous.recent.get(case) or before.get(case, now) * runs
        if len(set(results := (now + earlier)[:WINDOW] if changed else earlier)) > 1:
            recent[case] = results
    return recent


def runs_in(recent: dict[str, str]) -> int:
    return max(map(len, recent.values()), default=1)


def _results(experiment: Experiment) -> dict[str, str]:
    return {
        case: "1" if all(each.passed for each in outcomes.values()) else "0"
        for case, outcomes in experiment.cases.items()
    }


def _changed(old: Experiment, new: Experiment) -> bool:
    before = _results(old)
    return any(before.get(case, now) != now for case, now in _results(new).items())


def _traffic_after(old: Experiment, new: Experiment) -> Traffic | None:
    """The earlier rates outlast a run on the same cases, and one that had another baseline."""
    if old.traffic is None:
        return new.traffic
    if new.traffic and was_fresh(new):
        return _with_run(
            traffic_of(old, None), new.traffic.recent[0], new.traffic.recent_checked[:1]
        )
    return old.traffic.model_copy(update={"carried": True})


def _metric_after(old: StoredMetric, new: StoredMetric | None, *, fresh: bool) -> StoredMetric:
    """A case that is missing or ended in an error keeps what was last observed of it."""
    if new is None:
        return old.model_copy(update={"carried": True})
    if fresh or new.custom or old.custom or differs(old.key, new.key):
        return new
    observed = new.cases.keys() - new.errors
    unobserved = old.cases.keys() - observed - set(old.errors)
    cases = new.cases | {case: seen for case, seen in old.cases.items() if case in unobserved}
    errors = [case for case in new.errors if case not in unobserved]
    return new.model_copy(update={"cases": cases, "errors": errors})


def merge_part(old: Experiment, part: Experiment) -> Experiment:
    """`old` with the outcomes of a partial run written over it."""
    cases = dict(old.cases)
    for case, outcomes in part.cases.items():
        cases[case] = cases.get(case, {}) | outcomes
    before, now = old.fingerprints or Fingerprints(), part.fingerprints or Fingerprints()
    fingerprints = Fingerprints(
        cases=before.cases | now.cases,
        # The outcomes that stay were made by the old scorers and judges.
        scorers=now.scorers | before.scorers,
        judges=now.judges | before.judges,
    )
    metrics = part.metrics | old.metrics  # a part's are of some cases only
    kept = {"cases": cases, "counts": old.counts, "metrics": metrics, "traffic": None, "recent": {}}
    causes = sorted({*old.causes, *part.causes})
    merged = {"causes": causes, "fingerprints": fingerprints, "groups": old.groups | part.groups}
    both = part.model_copy(update={**kept, **merged})
    both = merge_baseline(old, both, [*cases, *old.skipped, *part.skipped])
    return both.model_copy(update={"traffic": old.traffic})


def as_approved(past: PastRun, approval: Approval) -> PastRun:
    """An approval accepts the run's misses and what it lacks, and makes it the new normal."""
    traffic = None
    if past.traffic and was_fresh(past):
        own, checked = past.traffic.recent[:1], past.counts.checked if past.counts else {}
        traffic = Traffic(recent=own, first=own, first_checked=checked)
    past = _without_bars(past)
    return past.model_copy(
        update={
            "run": past.run.model_copy(update={"approved": True, "approval": approval}),
            "metrics": {name: each for name, each in past.metrics.items() if not each.carried},
            "traffic": traffic,
            "missing": {},
            "origin": {},
            "last_green": None,
            "never_green": False,
        }
    )


def at_face_value(experiment: Experiment) -> Experiment:
    """Only what the run itself showed, since a watched miss would be a drop against itself."""
    plain = _unmarked(_without_bars(experiment), "watched")
    return plain.model_copy(update={"skipped": {}, "missing": {}})


def _without_bars(experiment: SomeExperiment) -> SomeExperiment:
    """Without the earlier values and passes that its own results fell short of."""
    bare: dict[str, object] = {"held": None, "first": None, "slowness": []}
    metrics = {name: each.model_copy(update=bare) for name, each in experiment.metrics.items()}
    return _unmarked(experiment, "dropped").model_copy(update={"metrics": metrics})


def _unmarked(experiment: SomeExperiment, cleared: str) -> SomeExperiment:
    """The experiment with the mark named `cleared` taken off every outcome."""
    cases = {
        case: {
            scorer: each.model_copy(update={cleared: False}) if getattr(each, cleared) else each
            for scorer, each in outcomes.items()
        }
        for case, outcomes in experiment.cases.items()
    }
    return experiment.model_copy(update={"cases": cases})
