"""argv: a JSON file of each case's seconds, and the concurrency."""

import asyncio
import json
import sys
from pathlib import Path

from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Contains, EqualsExpected, Evaluator

seconds = json.loads(Path(sys.argv[1]).read_text())


async def subject(number):
    await asyncio.sleep(seconds[number])
    return f"answer {number}"


class Short(Evaluator):
    def evaluate(self, ctx):
        return len(ctx.output) < 100


report = Dataset(
    name="speed",
    cases=[Case(inputs=n, expected_output=f"answer {n}") for n in range(len(seconds))],
    evaluators=[EqualsExpected(), Contains("answer"), Short()],
).evaluate_sync(subject, max_concurrency=int(sys.argv[2]), progress=False)
assert len(report.cases) == len(seconds) and report.averages().assertions == 1
