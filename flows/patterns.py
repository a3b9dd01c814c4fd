"""Four common ways to score an answer, and how often each agrees with a set of labels.

    python -m flows.patterns                  # no key: skips what only a model can answer
    python -m flows.patterns --judge claude

The 16 rows of patterns.jsonl are model-written and model-labelled. They show how each pattern is
put together, and are far too few to rank judges by. To set one answer against another, see
replies.py.
"""

import argparse
import re
import sys
from collections import Counter
from pathlib import Path

from evalflow import (
    Attempt,
    Case,
    ClaudeJudge,
    ConfigError,
    Evaluation,
    JevJudge,
    LocalJudge,
    OverlapJudge,
    Score,
    ask,
    faithfulness,
    load_cases,
    mentions,
)

ROWS = load_cases(Path(__file__).with_name("patterns.jsonl"))
JUDGES = {"overlap": OverlapJudge, "local": LocalJudge, "claude": ClaudeJudge, "jev": JevJudge}
LABELS = {
    "factuality": "correct",
    "keywords": "correct",
    "faithfulness": "faithful",
    "helpfulness": "helpful",
}


def keywords(attempt: Attempt) -> list[str]:
    return re.findall(r"\w{4,}|\d+", attempt.expected_output)


KEYLESS = {"keywords": mentions(keywords, at_least=0.5), "faithfulness": faithfulness()}
QUESTIONS = {
    "factuality": ask(
        "Compare the facts in the output with those in the expected output, ignoring style. "
        "A: it gives part of them, and nothing that conflicts. B: it gives all of them and more. "
        "C: it gives the same facts. D: it conflicts with them, or gives none of them. "
        "E: it differs only in ways that do not matter.",
        options={"A": 0.5, "B": 0.75, "C": 1, "D": 0, "E": 1},
        pass_at=0.5,
    ),
    "helpfulness": ask(
        "How helpful is the output to the person asking, from 1 (useless) to 10 (ideal)?",
        levels=range(1, 11),
        passing=7,
        sure=0.3,  # a judge spreads its belief over neighbouring levels
    ),
}


def score(name: str, cases: list[Case], scorers: dict, **settings) -> dict[str, dict[str, Score]]:
    """Scores by case and scorer. Many rows are bad on purpose, so the gate is not checked."""
    report = Evaluation(name, cases, scorers=scorers, **settings).run(quiet=True, check=False)
    if report.stopped:
        print(f"The run stopped: {report.stopped}", file=sys.stderr)
        sys.exit(3)
    return {case.name: case.scores for case in report.cases}


def agreement(scores: list[Score], labels: list[bool]) -> str:
    """Only a pass or a fail can agree. The baseline gives every row the commonest label."""
    counts = Counter(
        ("agree" if one.passed == label else "disagree")
        if one.status in ("pass", "fail")
        else one.status
        for one, label in zip(scores, labels, strict=True)
    )
    agreed, naive, rows = counts.pop("agree", 0), max(Counter(labels).values()), len(labels)
    others = ", ".join(f"{number} {outcome}" for outcome, number in sorted(counts.items()))
    return f"{agreed:>2} of {rows}   {naive:>2} of {rows}   {others}".rstrip()


def compare(judge_name: str, results_dir: str) -> int:
    settings = {"judge": JUDGES[judge_name](), "results_dir": results_dir}
    takes_questions = judge_name not in ("overlap", "local")
    scores = score("patterns", ROWS, KEYLESS | (QUESTIONS if takes_questions else {}), **settings)

    print(f"Agreement with {len(ROWS)} model-labelled rows. Judge: {judge_name}.")
    print("The baseline always gives the commonest label.\n")
    print(f"{'pattern':<14}{'agrees':<11}{'baseline':<11}the rest")
    for pattern, label in LABELS.items():
        if pattern in KEYLESS or takes_questions:
            found = [scores[row.name][pattern] for row in ROWS]
            print(f"{pattern:<14}{agreement(found, [row.labels[label] for row in ROWS])}")
        else:
            print(f"{pattern:<14}skipped: the {judge_name} judge cannot answer it")
    errors = [one for row in scores.values() for one in row.values() if one.status == "error"]
    if errors:
        print(f"\nThe first error: {errors[0].explanation}", file=sys.stderr)
    return 3 if errors else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--judge", choices=JUDGES, default="overlap")
    parser.add_argument("--results-dir", default="evals/results")
    flags = parser.parse_args()
    try:
        sys.exit(compare(flags.judge, flags.results_dir))
    except ConfigError as error:
        parser.exit(2, f"{error}\n")
