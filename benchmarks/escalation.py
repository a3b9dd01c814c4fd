"""How much of a strong judge's work a keyless judge can take over, and at what loss.

    python -m benchmarks.escalation FOLDER/nq301.jsonl

The strong judge is each row's recorded `gpt4_verdict`. On every split, the keyless judge is
calibrated on half of the rows' groups, and escalates what it is unsure of on the other half.
Rows are graded as in a run, but without Prefect, which would only add time to each split.
"""

import argparse
import asyncio
import random
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from evalflow import FunctionJudge
from evalflow.core.attempt import Attempt
from evalflow.core.case import Case
from evalflow.core.errors import ConfigError
from evalflow.core.score import Score
from evalflow.datasets import load_cases
from evalflow.judges import Answers, Correctness, Judge, Question, State, grade
from evalflow.judges.providers import named_judge
from evalflow.studies.calibrate.fit import Labelled, calibration

LABEL, VERDICT, GROUP = "correct", "gpt4_verdict", "group"
SCORER = Correctness()


@dataclass(frozen=True)
class Split:
    """Shares of the held-out rows."""

    accuracy: float
    strong_accuracy: float
    escalated: float


class Bench:
    def __init__(self, cases: Sequence[Case], judge: Judge) -> None:
        self.cases, self.judge = cases, judge
        self._answers: dict[tuple[str, str], Answers] = {}

    async def split(self, seed: int, max_error: float) -> Split:
        groups = sorted({case.metadata[GROUP] for case in self.cases})
        chosen = set(random.Random(seed).sample(groups, len(groups) // 2))
        held_out = [case for case in self.cases if case.metadata[GROUP] not in chosen]
        labelled = [
            await self._label(case) for case in self.cases if case.metadata[GROUP] in chosen
        ]
        fitted = calibration("escalation", labelled, max_error=max_error).scorers[LABEL].suggested
        scores = []
        for case in held_out:
            judge: Judge = _recorded(case)
            # With no bars to trust, every row goes to the strong judge.
            if fitted is not None:
                judge, strong = copy(self.judge), judge
                judge.thresholds, judge.escalate = fitted.thresholds, strong
            scores.append(await self._score(case, judge))
        labels = [case.labels[LABEL] for case in held_out]
        return Split(
            accuracy=fmean(s.passed == label for s, label in zip(scores, labels, strict=True)),
            strong_accuracy=fmean(c.metadata[VERDICT] == c.labels[LABEL] for c in held_out),
            escalated=fmean(score.judge == FunctionJudge.name for score in scores),
        )

    async def _label(self, case: Case) -> Labelled:
        return Labelled(
            case=case.name,
            name=LABEL,
            scorer=SCORER,
            judge=self.judge,
            score=await self._score(case, self.judge),
            label=case.labels[LABEL],
        )

    async def _score(self, case: Case, judge: Judge) -> Score:
        async def send(judge: Judge, state: State, questions: Mapping[str, Question]) -> Answers:
            key = case.name, judge.name
            if key not in self._answers:
                self._answers[key] = await judge.answer(state, questions)
            return self._answers[key]

        attempt = Attempt(case=case, output=case.output)
        score = (await grade({LABEL: SCORER}, attempt, judge, send))[LABEL]
        if score.status == "error":
            raise SystemExit(f"{case.name} was not judged: {score.explanation}")
        return score


def _recorded(case: Case) -> FunctionJudge:
    return FunctionJudge(lambda _, questions: dict.fromkeys(questions, case.metadata[VERDICT]))


async def measure(
    path: Path, judge: Judge, max_errors: Sequence[float], splits: int = 20
) -> dict[float, Split]:
    """For each `max_error`, the means over seeded splits."""
    cases = load_cases(path)
    for case in cases:
        if LABEL not in case.labels or not case.metadata.keys() >= {VERDICT, GROUP}:
            raise ConfigError(f"{case.name!r} needs `{VERDICT}`, `{GROUP}` and a `{LABEL}` label.")
    judge.prepare()
    bench = Bench(cases, judge)
    return {
        max_error: _mean([await bench.split(seed, max_error) for seed in range(splits)])
        for max_error in max_errors
    }


def _mean(results: Sequence[Split]) -> Split:
    return Split(
        accuracy=fmean(one.accuracy for one in results),
        strong_accuracy=fmean(one.strong_accuracy for one in results),
        escalated=fmean(one.escalated for one in results),
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--judge", choices=["overlap", "local"], default="overlap")
    parser.add_argument("--max-error", type=float, nargs="+", default=[0.1, 0.2, 0.21, 0.25])
    args = parser.parse_args(argv)
    try:
        means = asyncio.run(measure(args.file, named_judge(args.judge), args.max_error))
    except ConfigError as error:
        parser.error(str(error))
    print(f"| max_error | accuracy | `{VERDICT}` alone | rows escalated |\n|--:|--:|--:|--:|")
    for max_error, one in means.items():
        shares = (one.accuracy, one.strong_accuracy, one.escalated)
        print(f"| {max_error:g} | {' | '.join(f'{share:.1%}' for share in shares)} |")


if __name__ == "__main__":
    main()
