"""argv: a JSON file of each case's seconds, and the concurrency."""

import asyncio
import json
import sys
from pathlib import Path

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, accuracy, exact, includes, scorer
from inspect_ai.solver import solver

seconds = json.loads(Path(sys.argv[1]).read_text())


@solver
def subject():
    async def solve(state, generate):
        await asyncio.sleep(seconds[int(state.input_text)])
        state.output.completion = f"answer {state.input_text}"
        return state

    return solve


@scorer(metrics=[accuracy()])
def short():
    async def score(state, target):
        return Score(value=len(state.output.completion) < 100)

    return score


task = inspect_ai.Task(
    dataset=[Sample(input=str(n), target=f"answer {n}") for n in range(len(seconds))],
    solver=subject(),
    scorer=[exact(), includes(), short()],
)
(log,) = inspect_ai.eval(task, model="mockllm/model", max_samples=int(sys.argv[2]), display="none")
assert log.status == "success" and log.results.completed_samples == len(seconds)
