"""Recorded traffic, whose 40 cases are new each night. night.txt holds its name and its misses."""

from pathlib import Path

from evalflow import Evaluation, matches


def rows():
    night, misses = Path("night.txt").read_text(encoding="utf-8").split()
    return [
        {"input": f"{night} {number}", "expected_output": True, "output": number >= int(misses)}
        for number in range(40)
    ]


evaluation = Evaluation(
    name="traffic of a release",
    data=rows,
    scorers={"solved": matches()},
    threshold=0.5,
    results_dir="results",
)
