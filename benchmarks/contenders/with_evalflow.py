"""argv: a JSON file of each case's seconds, and the concurrency."""

import asyncio
import json
import sys
from pathlib import Path

from evalflow import Evaluation

path = Path(sys.argv[1])
seconds = json.loads(path.read_text())


async def subject(number):
    await asyncio.sleep(seconds[number])
    return f"answer {number}"


Evaluation(
    name=path.stem,
    data=[{"input": n, "expected_output": f"answer {n}"} for n in range(len(seconds))],
    subject=subject,
    scorers={
        "equal": lambda a: a.output == a.expected_output,
        "holds": lambda a: "answer" in a.output,
        "short": lambda a: len(a.output) < 100,
    },
    concurrency=int(sys.argv[2]),
    timeout=600,
).run()
