"""The built-in scorers that need no model."""

from evalflow.scorers.base import Check, FunctionScorer, Scorer, ScorerFunction

__all__ = ["Check", "FunctionScorer", "Scorer", "ScorerFunction"]
