"""The evaluation that evalflow builds itself for a golden set."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalflow.core.attempt import Attempt, Reply
from evalflow.core.case import Case
from evalflow.core.score import Score
from evalflow.datasets import load_cases
from evalflow.judges import Correctness, Faithfulness, Judged, appropriate
from evalflow.judges.providers import judges_by_flag
from evalflow.judges.providers.claude import ClaudeJudge
from evalflow.run.loader import load_object
from evalflow.scorers import Check
from evalflow.scorers.refusal import expect_refusal
from evalflow.scorers.retrieval import recall
from evalflow.scorers.steps import calls
from evalflow.scorers.text import must_mention, must_not_mention
from evalflow.settings import EvaluationArguments
from evalflow.subjects import Subject, Trace, adapt
from evalflow.subjects.base import read_reply

DEFAULT_GOLDEN = "evals/golden.json"
_REPLY_KEYS = {"text", "retrievedRefs", "retrieved_refs", "metadata"}


def golden_evaluation(
    subject: str, golden: str, judge: str | None, gate_recall: bool = True
) -> EvaluationArguments:
    """Build the evaluation for `evalflow run --subject`. The cases' fields choose the scorers.

    Args:
        subject: `FILE[:NAME]` of the subject.
        golden: The path of the case file.
        judge: The value of `--judge`.
        gate_recall: If false, recall is measured, but a low one is not a miss.
    """
    cases = load_cases(golden)
    by_field: dict[str, tuple[str, Check | Judged]] = {
        "must_mention": ("must_mention", must_mention()),
        "must_not_mention": ("must_not_mention", must_not_mention()),
        "expect_refusal": ("expect_refusal", expect_refusal()),
        "relevant_refs": ("recall", _golden_recall(gate_recall)),
        "expected_steps": ("calls", calls()),
        "expected_output": ("correctness", Correctness()),
    }
    used = {field: pair for field, pair in by_field.items() if any(c.has(field) for c in cases)}
    scorers = dict(used.values())
    if "yes_no" in judges_by_flag().get(judge or "", ClaudeJudge).kinds:
        scorers["appropriate"] = appropriate()
    scorers["faithfulness"] = Faithfulness(skip_without_context=True)

    def skipping_what_it_lacks(case: Case) -> Case:
        lacking = [name for field, (name, _) in used.items() if not case.has(field)]
        return case.model_copy(update={"skip": [*case.skip, *lacking]})

    evaluation = EvaluationArguments(
        Path(golden).stem,
        [skipping_what_it_lacks(case) for case in cases],
        subject=_GoldenSubject(adapt(load_object(subject, "subject"))),
        scorers=scorers,
        judge=ClaudeJudge(),
    )
    evaluation.optional_scorers = ["faithfulness"]  # the subject may give no context
    return evaluation


class _GoldenSubject(Subject):
    """Also reads the reply of an eval-pack subject: `{"text", "retrievedRefs", "metadata"}`."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self.source, self.secrets = subject.source, subject.secrets
        self.exclusive, self.simulator = subject.exclusive, subject.simulator
        self.needs_environment = subject.needs_environment

    async def respond(self, input: Any, trace: Trace) -> Reply:
        reply = await self._subject.respond(input, trace)
        answer = reply.output
        # With any other key it is a structured output, all of which has to be scored.
        if not (isinstance(answer, Mapping) and "text" in answer and answer.keys() <= _REPLY_KEYS):
            return reply
        refs = answer.get("retrievedRefs", answer.get("retrieved_refs", reply.retrieved_refs))
        return read_reply(Reply(answer["text"], context=reply.context, retrieved_refs=refs), trace)


def _golden_recall(gated: bool) -> Check:
    check = recall()

    def score(attempt: Attempt) -> Score:
        score = check(attempt)
        if score.status != "fail" or "recall" in attempt.case.must:
            return score
        if not gated:
            return Score(passed=True, value=score.value, explanation=score.explanation)
        if 0 < len(attempt.retrieved_refs or ()) < len(set(attempt.case.relevant_refs)):
            hint = (
                "Fewer refs were retrieved than are relevant; --no-recall-gate only reports recall"
            )
            return score.model_copy(update={"explanation": f"{score.explanation}. {hint}"})
        return score

    settings = check.settings if gated else (*check.settings, "not gated")
    return replace(check, settings=settings, score=score)
