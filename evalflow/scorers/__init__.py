"""The built-in scorers that need no model."""

from evalflow.scorers.base import Check, FunctionScorer, Scorer, ScorerFunction
from evalflow.scorers.call_diff import compare_calls
from evalflow.scorers.matches import final_state, matches
from evalflow.scorers.refusal import expect_refusal
from evalflow.scorers.retrieval import (
    citation_count,
    marker_citations,
    mrr,
    ndcg,
    precision,
    recall,
)
from evalflow.scorers.schema import fits_schema
from evalflow.scorers.steps import calls, never_calls, ran_steps, steps_at_most, under
from evalflow.scorers.text import avoids, includes, mentions, must_mention, must_not_mention

__all__ = [
    "Check",
    "FunctionScorer",
    "Scorer",
    "ScorerFunction",
    "avoids",
    "calls",
    "citation_count",
    "compare_calls",
    "expect_refusal",
    "final_state",
    "fits_schema",
    "includes",
    "marker_citations",
    "matches",
    "mentions",
    "mrr",
    "must_mention",
    "must_not_mention",
    "ndcg",
    "never_calls",
    "precision",
    "ran_steps",
    "recall",
    "steps_at_most",
    "under",
]
