"""Routes support tickets to a team, gated on F1 and on how much of the fraud it finds. No key.

    evalflow run flows/triage.py
    evalflow compare flows/triage.py

The classifiers learn from triage.examples.jsonl and are tested on triage.jsonl. Both files are
model-written and model-labelled, so the figures say nothing about real tickets.
"""

import math
import re
from collections import Counter
from pathlib import Path

from evalflow import Allow, Evaluation, load_cases, matches, metrics

HERE = Path(__file__).parent
EXAMPLES = load_cases(HERE / "triage.examples.jsonl")
KEYWORDS = {
    "fraud": ["fraud", "stolen", "hacked", "scam", "unauthorised"],
    "shipping": ["parcel", "package", "deliver", "tracking", "ship"],
    "account": ["password", "log in", "login", "account", "profile"],
}


def stems(text: str) -> set[str]:
    """The first letters of each word, so that "charged" and "charges" are the same."""
    return {word[:4] for word in re.findall(r"[a-z]{3,}", text.lower())}


def keywords(ticket: str) -> str:
    """The first team with a keyword in the ticket, and otherwise billing."""
    teams = (team for team, words in KEYWORDS.items() if any(w in ticket.lower() for w in words))
    return next(teams, "billing")


def nearest(ticket: str) -> str:
    """The team of the one example that has most in common with the ticket."""

    def likeness(example: str) -> float:
        return len(stems(ticket) & stems(example)) / len(stems(ticket) | stems(example))

    return max(EXAMPLES, key=lambda example: likeness(example.input)).expected_output


COUNTS = {example.expected_output: Counter() for example in EXAMPLES}
for example in EXAMPLES:
    COUNTS[example.expected_output].update(stems(example.input))
KNOWN = set().union(*COUNTS.values())


def bayes(ticket: str) -> str:
    """The team whose examples make the ticket's words most likely (naive Bayes)."""

    def likelihood(team: str) -> float:
        size = COUNTS[team].total() + 0.2 * len(KNOWN)
        return sum(math.log((COUNTS[team][s] + 0.2) / size) for s in sorted(stems(ticket) & KNOWN))

    return max(COUNTS, key=likelihood)


evaluation = Evaluation(
    name="triage",
    data=HERE / "triage.jsonl",
    subject=bayes,
    scorers={"team": matches()},
    # No classifier is always right, so the metrics decide and not the single misses.
    allow={"team": Allow(miss="any")},
    metrics={
        "f1": metrics.f1(at_least=0.85),
        "fraud found": metrics.recall("fraud", at_least=0.9),
    },
)

variants = {"keywords": keywords, "nearest": nearest, "bayes": bayes}

if __name__ == "__main__":
    evaluation.main()
