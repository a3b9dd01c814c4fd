"""Evaluate LLM agents and RAG applications on Prefect."""

from importlib import import_module
from typing import TYPE_CHECKING

# A name is imported when it is first used, so that an agent which only needs `@traced` loads
# little. Add a new one here for type checkers, to `__all__`, and to `_MODULES`.
if TYPE_CHECKING:
    from evalflow import metrics
    from evalflow.core.attempt import Attempt, Reply, Turn
    from evalflow.core.case import Case
    from evalflow.core.errors import ConfigError, Transient
    from evalflow.core.experiment import Experiment
    from evalflow.core.file import File
    from evalflow.core.report import Estimate
    from evalflow.core.score import Claim, Score
    from evalflow.core.step import Step
    from evalflow.core.usage import Usage
    from evalflow.datasets import load_cases
    from evalflow.datasets.documents import Passage, load_passages
    from evalflow.engine.approval import approve
    from evalflow.engine.lookup import load_run
    from evalflow.evaluation import Evaluation
    from evalflow.gate import Allow, by_category
    from evalflow.judges import (
        Answer,
        Answers,
        Judge,
        Judged,
        JudgeDown,
        JudgeError,
        Question,
        Thresholds,
        appropriate,
        ask,
    )
    from evalflow.judges.checklist import rubric
    from evalflow.judges.panel import Panel
    from evalflow.judges.prefer import prefer
    from evalflow.judges.providers.claude import ClaudeJudge
    from evalflow.judges.providers.function import FunctionJudge
    from evalflow.judges.providers.jev import JevJudge
    from evalflow.judges.providers.local import LocalJudge
    from evalflow.judges.providers.openai_compatible import OpenAICompatibleJudge
    from evalflow.judges.providers.overlap import OverlapJudge
    from evalflow.prebuilt import correctness, faithfulness, relevancy, trajectory
    from evalflow.reports import EvalFailure, Report
    from evalflow.scorers import (
        ScorerFunction,
        avoids,
        calls,
        citation_count,
        expect_refusal,
        final_state,
        fits_schema,
        includes,
        marker_citations,
        matches,
        mentions,
        mrr,
        must_mention,
        must_not_mention,
        ndcg,
        precision,
        ran_steps,
        recall,
        steps_at_most,
        under,
    )
    from evalflow.scorers.steps import never_calls
    from evalflow.serving import serve
    from evalflow.settings import LAST_GREEN
    from evalflow.studies.audit import Audit, audit
    from evalflow.studies.bisect.probes import bisect
    from evalflow.studies.bisect.result import Bisection
    from evalflow.studies.calibrate.result import Calibration
    from evalflow.studies.calibrate.scoring import calibrate
    from evalflow.studies.compare.plan import grid
    from evalflow.studies.compare.report import Comparison
    from evalflow.studies.compare.runs import compare_variants
    from evalflow.studies.generate.result import Generation
    from evalflow.studies.generate.study import generate_cases
    from evalflow.studies.label.correction import corrected_pass_rate
    from evalflow.studies.label.win_rate import corrected_win_rate
    from evalflow.studies.vary.copies import Variation, casing, distract, inject, typos, vary
    from evalflow.studies.vary.paraphrase import paraphrase
    from evalflow.subjects import (
        ClaudeUser,
        CurrentAttempt,
        OpenAICompatibleUser,
        Stop,
        Subject,
        cancelled,
        conversation,
        current_attempt,
        http_subject,
        per_attempt,
    )
    from evalflow.subjects.context import varied
    from evalflow.tracing.exports import load_traces
    from evalflow.tracing.messages import steps_from_messages
    from evalflow.tracing.record import record_step, traced
    from evalflow.tracing.watchers import watch_spans

__all__ = [
    "LAST_GREEN",
    "Allow",
    "Answer",
    "Answers",
    "Attempt",
    "Audit",
    "Bisection",
    "Calibration",
    "Case",
    "Claim",
    "ClaudeJudge",
    "ClaudeUser",
    "Comparison",
    "ConfigError",
    "CurrentAttempt",
    "Estimate",
    "EvalFailure",
    "Evaluation",
    "Experiment",
    "File",
    "FunctionJudge",
    "Generation",
    "JevJudge",
    "Judge",
    "JudgeDown",
    "JudgeError",
    "Judged",
    "LocalJudge",
    "OpenAICompatibleJudge",
    "OpenAICompatibleUser",
    "OverlapJudge",
    "Panel",
    "Passage",
    "Question",
    "Reply",
    "Report",
    "Score",
    "ScorerFunction",
    "Step",
    "Stop",
    "Subject",
    "Thresholds",
    "Transient",
    "Turn",
    "Usage",
    "Variation",
    "appropriate",
    "approve",
    "ask",
    "audit",
    "avoids",
    "bisect",
    "by_category",
    "calibrate",
    "calls",
    "cancelled",
    "casing",
    "citation_count",
    "compare_variants",
    "conversation",
    "corrected_pass_rate",
    "corrected_win_rate",
    "correctness",
    "current_attempt",
    "distract",
    "expect_refusal",
    "faithfulness",
    "final_state",
    "fits_schema",
    "generate_cases",
    "grid",
    "http_subject",
    "includes",
    "inject",
    "load_cases",
    "load_passages",
    "load_run",
    "load_traces",
    "marker_citations",
    "matches",
    "mentions",
    "metrics",
    "mrr",
    "must_mention",
    "must_not_mention",
    "ndcg",
    "never_calls",
    "paraphrase",
    "per_attempt",
    "precision",
    "prefer",
    "ran_steps",
    "recall",
    "record_step",
    "relevancy",
    "rubric",
    "serve",
    "steps_at_most",
    "steps_from_messages",
    "traced",
    "trajectory",
    "typos",
    "under",
    "varied",
    "vary",
    "watch_spans",
]

_MODULES = {
    "studies.label.win_rate": "corrected_win_rate",
    "judges.prefer": "prefer",
    "serving": "serve",
    "studies.vary.paraphrase": "paraphrase",
    "studies.vary.copies": "Variation casing distract inject typos vary",
    "subjects.context": "varied",
    "judges.checklist": "rubric",
    "judges.panel": "Panel",
    "core.errors": "ConfigError Transient",
    "datasets": "load_cases",
    "datasets.documents": "Passage load_passages",
    "engine.approval": "approve",
    "engine.lookup": "load_run",
    "evaluation": "Evaluation",
    "gate": "Allow by_category",
    "judges": (
        "Answer Answers Judge JudgeDown JudgeError Judged Question Thresholds appropriate ask"
    ),
    "judges.providers.claude": "ClaudeJudge",
    "judges.providers.function": "FunctionJudge",
    "judges.providers.jev": "JevJudge",
    "judges.providers.local": "LocalJudge",
    "judges.providers.openai_compatible": "OpenAICompatibleJudge",
    "judges.providers.overlap": "OverlapJudge",
    "core.attempt": "Attempt Reply Turn",
    "core.case": "Case",
    "core.experiment": "Experiment",
    "core.file": "File",
    "core.report": "Estimate",
    "core.score": "Claim Score",
    "core.step": "Step",
    "core.usage": "Usage",
    "settings": "LAST_GREEN",
    "prebuilt": "correctness faithfulness relevancy trajectory",
    "reports": "EvalFailure Report",
    "scorers": (
        "ScorerFunction avoids calls citation_count expect_refusal final_state fits_schema "
        "includes marker_citations matches mentions must_mention must_not_mention ran_steps "
        "mrr ndcg precision recall steps_at_most under"
    ),
    "scorers.steps": "never_calls",
    "studies.audit": "Audit audit",
    "studies.calibrate.result": "Calibration",
    "studies.calibrate.scoring": "calibrate",
    "studies.compare.plan": "grid",
    "studies.bisect.probes": "bisect",
    "studies.bisect.result": "Bisection",
    "studies.compare.report": "Comparison",
    "studies.compare.runs": "compare_variants",
    "studies.generate.result": "Generation",
    "studies.generate.study": "generate_cases",
    "studies.label.correction": "corrected_pass_rate",
    "subjects": (
        "CurrentAttempt current_attempt "
        "ClaudeUser OpenAICompatibleUser Stop Subject cancelled conversation http_subject "
        "per_attempt"
    ),
    "tracing.messages": "steps_from_messages",
    "tracing.exports": "load_traces",
    "tracing.record": "record_step traced",
    "tracing.watchers": "watch_spans",
}

if not TYPE_CHECKING:  # or type checkers would accept any name

    def __getattr__(name: str) -> object:
        if name == "metrics":
            return import_module("evalflow.metrics")
        for module, names in _MODULES.items():
            if name in names.split():
                value = globals()[name] = getattr(import_module(f"evalflow.{module}"), name)
                return value
        raise AttributeError(f"module 'evalflow' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
