"""How well a judge agrees with people, on a folder of labelled sets.

    python -m benchmarks.judges FOLDER --judge overlap --half held-out

A set is a JSONL file of recorded rows, with `faithful` or `correct` among their `labels`.
Work on a judge with `--half tuning` only, and publish the figures of `--half held-out`.
"""

import argparse
import hashlib
import random
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from evalflow import Case, ConfigError, Evaluation, correctness, faithfulness, load_cases
from evalflow.judges import Judge
from evalflow.judges.providers import named_judge
from evalflow.studies.calibrate.fit import balanced_accuracy, kappa

SCORERS = {"faithful": faithfulness, "correct": correctness}
HALVES = ("tuning", "held-out")

CITATIONS = ["[1]", "[2, 3]", "[doc1]", "[travel.md]", "[guide.pdf#page=4]", "(Source: faq.md)"]
OPENINGS = ["Certainly!", "Sure!", "Great question!", "Of course.", "Thanks for asking!"]
CLOSINGS = [
    "Feel free to ask.",
    "I hope this helps!",
    "Let me know if you need more details.",
    "Don't hesitate to reach out if you have any other questions.",
]
# Deliberately not the judges' own splitter, whose faults would then cancel out.
SENTENCE_END = re.compile(r"(?<=[a-z]{3}[.!?])(?= [A-Z])|(?<= [.!?])(?= )|(?<=\S)$", re.M)


@dataclass(frozen=True)
class Result:
    name: str
    label: str
    statuses: Counter[str]
    balanced_accuracy: float
    kappa: float


def half_of(case: Case) -> str:
    """Rows of one `group` share a source, so they are always in the same half."""
    group = str(case.metadata.get("group", case.name))
    return HALVES[hashlib.sha256(group.encode()).digest()[0] % 2]


def decorated(case: Case) -> Case:
    """The row with a citation after every sentence, and a courtesy before or after the answer."""
    pick = random.Random(case.name).choice
    cited = SENTENCE_END.sub(lambda _: f" {pick(CITATIONS)}", case.output)
    output = pick([f"{pick(OPENINGS)} {cited}", f"{cited}\n\n{pick(CLOSINGS)}"])
    return case.model_copy(update={"output": output})


def labelled_sets(folder: Path, half: str | None = None) -> Iterator[tuple[str, str, list[Case]]]:
    """Each file's name, with a label and the cases that have it."""
    for path in sorted(folder.glob("*.jsonl")):
        if '"labels"' not in path.read_text("utf-8"):  # another benchmark's data
            continue
        cases = [case for case in load_cases(path) if half in (None, half_of(case))]
        for label in SCORERS:
            labelled = [case for case in cases if label in case.labels]
            if len({case.labels[label] for case in labelled}) == 1:
                raise ConfigError(f"{path} needs rows with `{label}` true and rows with it false.")
            if labelled:
                yield path.stem, label, labelled


def measure(name: str, label: str, cases: Sequence[Case], judge: Judge, results: str) -> Result:
    report = Evaluation(
        name=f"judge-benchmark-{name}",
        data=cases,
        scorers={label: SCORERS[label]()},
        judge=judge,
        results_dir=results,
    ).run(quiet=True, check=False)
    scores = {case.name: case.scores[label] for case in report.cases}
    errors = [score.explanation for score in scores.values() if score.status == "error"]
    # An error read as a "no" would be right on every bad row.
    if errors or not report.complete:
        sys.exit(f"{name}: not every row was judged: {report.stopped or errors[0]}")
    pairs = [(scores[case.name].passed, case.labels[label]) for case in cases]
    statuses = Counter(score.status for score in scores.values())
    return Result(name, label, statuses, balanced_accuracy(pairs), kappa(pairs))


def table(results: Sequence[Result]) -> str:
    lines = [
        "| set | label | rows | unsure | skipped | balanced accuracy | kappa |",
        "|---|---|--:|--:|--:|--:|--:|",
    ]
    lines += (
        f"| {one.name} | {one.label} | {one.statuses.total()} | {one.statuses['unsure']} "
        f"| {one.statuses['skip']} | {one.balanced_accuracy:.3f} | {one.kappa:.3f} |"
        for one in results
    )
    accuracy = fmean(one.balanced_accuracy for one in results)
    lines.append(f"| mean | | | | | {accuracy:.3f} | {fmean(one.kappa for one in results):.3f} |")
    return "\n".join(lines)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--judge", choices=["overlap", "local", "claude", "jev"], default="overlap")
    parser.add_argument("--judge-model")
    parser.add_argument("--half", choices=HALVES, help="only this half of each set's groups")
    parser.add_argument("--decorate", action="store_true", help="add citations and courtesies")
    args = parser.parse_args(argv)
    try:
        judge = named_judge(args.judge, args.judge_model)
        sets = [
            (name, label, list(map(decorated, cases)) if args.decorate else cases)
            for name, label, cases in labelled_sets(args.folder, args.half)
        ]
        if not sets:
            raise ConfigError(f"No .jsonl file in {args.folder} has the labels {list(SCORERS)}.")
        with tempfile.TemporaryDirectory() as results:
            print(table([measure(*labelled, judge, results) for labelled in sets]))
    except ConfigError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
