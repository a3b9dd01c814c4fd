"""An evaluation made from a subject and a golden set alone."""

from pathlib import Path

from evalflow.datasets import load_cases
from evalflow.judges import ClaudeJudge, Correctness, Faithfulness, Judged, appropriate
from evalflow.model.case import Case
from evalflow.plan.definition import Definition
from evalflow.plan.loading import load_object
from evalflow.scorers import (
    ScorerFunction,
    calls,
    expect_refusal,
    must_mention,
    must_not_mention,
    recall,
)


def golden_evaluation(subject: str, golden: str, judge: str | None) -> Definition:
    cases = load_cases(golden)
    by_field: dict[str, tuple[str, ScorerFunction | Judged]] = {
        "must_mention": ("must_mention", must_mention()),
        "must_not_mention": ("must_not_mention", must_not_mention()),
        "expect_refusal": ("expect_refusal", expect_refusal()),
        "relevant_refs": ("recall", recall()),
        "expected_steps": ("calls", calls()),
        "expected_output": ("correctness", Correctness()),
    }
    used = {field: pair for field, pair in by_field.items() if any(c.has(field) for c in cases)}
    scorers = dict(used.values())
    if judge not in ("local", "overlap"):  # they cannot answer a free question
        scorers["appropriate"] = appropriate()
    scorers["faithfulness"] = Faithfulness(skip_without_context=True)

    def skipping_what_it_lacks(case: Case) -> Case:
        lacking = [name for field, (name, _) in used.items() if not case.has(field)]
        return case.model_copy(update={"skip": [*case.skip, *lacking]})

    return Definition(
        Path(golden).stem,
        [skipping_what_it_lacks(case) for case in cases],
        subject=load_object(subject, "subject"),
        scorers=scorers,
        judge=ClaudeJudge(),
    )
