"""Each page's address, from the root of the viewer. In an export it is the path of a file.

Runs and comparisons are where the results folder has them, so links between them work in both.
"""

from hashlib import sha256

from evalflow.viewer.catalog import EvaluationRuns, StoredRun

OVERVIEW = "index.html"


def evaluation(of: EvaluationRuns) -> str:
    return f"evaluations/{of.key}.html"


def case(of: EvaluationRuns, name: str) -> str:
    return f"cases/{of.key}.{sha256(name.encode(errors='replace')).hexdigest()[:16]}.html"


def report(run: StoredRun) -> str:
    return f"{run.id}/report.html"


def diff(one: StoredRun, other: StoredRun) -> str:
    old, new = sorted((one, other), key=lambda run: run.started)
    return f"{new.id}/since-{old.id}.html"


def comparison(id: str) -> str:
    return f"comparisons/{id}/comparison.html"


def labelling(number: int) -> str:
    """From the page of a run or a comparison. `number` counts its scorers or pairs, from 1."""
    return f"label/{number}/"
