"""Whether a panel of three judges is right more often than its members.

    python -m benchmarks.panels FOLDER/llmbar.jsonl

Each member replays one judge's recorded picks, and the real `Panel` counts the votes. A pair is
asked in both orders, and counts as right only if both answers are.
"""

import argparse
import asyncio
import json
from itertools import combinations
from pathlib import Path

from evalflow import Answers, Judge, JudgeError, Panel, Question

QUESTION = Question(text="Which is better?", kind="options", options=("a", "b"), passing=("a",))


class Recorded(Judge):
    name = "recorded"

    async def answer(self, state, questions):
        if (pick := state["picks"][self.model][state["order"]]) is None:
            raise JudgeError("it gave no answer")
        return Answers({key: each.answer({pick: 1}) for key, each in questions.items()})


async def is_right(judge, row):
    try:
        replies = [await judge.answer(row | {"order": n}, {"it": QUESTION}) for n in (0, 1)]
    except JudgeError:
        return False
    return all(each.answers["it"].probabilities[row["better"]] > 0.5 for each in replies)


async def main(file):
    rows = [json.loads(line) for line in file.read_text("utf-8").splitlines()]
    alone = {name: Recorded(model=name) for name in rows[0]["picks"]}
    panels = {names: Panel([alone[name] for name in names]) for names in combinations(alone, 3)}
    print("| pairs | the best panel | right | its members | panels above their best member |")
    print("|---|---|--:|---|--:|")
    for kind in ("natural", "adversarial"):
        own = [row for row in rows if (row["category"] == "natural") == (kind == "natural")]
        right = {
            name: sum([await is_right(judge, row) for row in own])
            for name, judge in (alone | panels).items()
        }
        best = max(panels, key=right.get)
        members = ", ".join(str(right[name]) for name in best)
        above = sum(right[names] > max(map(right.get, names)) for names in panels)
        cells = f"{len(own)} {kind}", ", ".join(best), right[best], members
        print("|", " | ".join(map(str, cells)), f"| {above} of {len(panels)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    asyncio.run(main(parser.parse_args().file))
