"""Whether one case passed."""

from collections.abc import Mapping, Sequence

from evalflow.gate.limits import PassRule, no_miss
from evalflow.gate.tried import Tried
from evalflow.model.faults import describe
from evalflow.model.results import CaseResult
from evalflow.model.score import Score
from evalflow.model.values import preview


def case_result(
    tried: Tried, scorers: Sequence[str], rule: PassRule | None
) -> tuple[CaseResult, str | None]:
    """The case's result, and the fault of its pass rule if there was one."""
    case = tried.case
    scores = {scorer: tried.score(scorer) for scorer in scorers}
    passed, fault = _apply(rule or no_miss, tried, scores)
    result = CaseResult(
        name=case.name,
        passed=passed,
        scores=scores,
        attempts=list(tried.attempts),
        extra_attempts=list(tried.extra),
        input=case.input,
        expected_output=case.expected_output,
        has_expected_output=case.has("expected_output"),
        expected_steps=case.expected_steps,
        relevant_refs=case.relevant_refs,
        category=case.category,
        tags=case.tags,
        must=case.must,
    )
    return result, fault


def _apply(rule: PassRule, tried: Tried, scores: Mapping[str, Score]) -> tuple[bool, str | None]:
    # Whatever the rule, a pass must not rest on an attempt or a score that is not there.
    crashed = any(attempt.error is not None for attempt in tried.attempts)
    errored = crashed or any(score.status == "error" for score in scores.values())
    if errored or any(scores[scorer].missed for scorer in tried.case.must):
        return False, None
    try:
        passed: object = rule(tried.case, dict(scores))
    except (Exception, SystemExit) as error:
        return False, f"raised {describe(error)}"
    if isinstance(passed, bool | Score):
        return bool(passed), None
    return False, f"returned {preview(passed)}, not True or False"
