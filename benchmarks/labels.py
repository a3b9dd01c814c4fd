"""How often the corrected pass rate's interval covers the truth, and how wide it is.

    python -m benchmarks.labels [FOLDER]

FOLDER holds labelled sets, as for benchmarks.judges. OverlapJudge scores each, and the truth is the
share of its rows that people passed. Simulated runs follow, with judges of several kinds.
"""

import argparse
import random
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmarks.judges import SCORERS, labelled_sets
from evalflow import Estimate, Evaluation, OverlapJudge
from evalflow.gate.statistics import wilson
from evalflow.studies.label.correction import Stratum, corrected_pass_rate, stratified

LABELS = (30, 100)
RATES = (0.5, 0.8, 0.95)
RUN_SIZES = (300, 2_000)
# The share of the good outputs that each passes, and of the bad ones.
JUDGES = {
    "perfect": (1.0, 0.0),
    "fair": (0.9, 0.1),
    "harsh": (0.65, 0.05),
    "lenient": (0.99, 0.5),
    "random": (0.5, 0.5),
    "passes all": (1.0, 1.0),
}


class Result(NamedTuple):
    coverage: float
    width: float
    """The interval's mean width."""
    against_wilson: float
    """That width over the mean width of Wilson's interval on the labels alone."""
    bias: float


def measure(
    good: Sequence[bool], estimate: Callable[[list[int]], Estimate], labels: int, samples: int
) -> Result:
    """`estimate` is given the indexes of each random sample of the outputs."""
    draw, truth = random.Random(labels).sample, sum(good) / len(good)
    drawn = [draw(range(len(good)), labels) for _ in range(samples)]
    found = list(map(estimate, drawn))
    intervals = [each.interval for each in found]
    plain = [wilson(sum(good[at] for at in sample), labels) for sample in drawn]
    width = fmean(high - low for low, high in intervals)
    return Result(
        fmean(low <= truth <= high for low, high in intervals),
        width,
        width / fmean(high - low for low, high in plain),
        fmean(each.value for each in found) - truth,
    )


def simulated(rate: float, judge: str, size: int, labels: int, samples: int) -> Result:
    good_ones, (of_good, of_bad) = round(size * rate), JUDGES[judge]
    outputs = [(n < round(good_ones * of_good), True) for n in range(good_ones)]
    outputs += [(n < round((size - good_ones) * of_bad), False) for n in range(size - good_ones)]
    verdicts, solve = Counter(passed for passed, _ in outputs), cache(stratified)

    def estimate(sample: list[int]) -> Estimate:
        seen = Counter(outputs[at] for at in sample)
        sides = (Stratum(verdicts[v], seen[v, True], seen[v, False]) for v in (True, False))
        return solve(*sides, size)

    return measure([good for _, good in outputs], estimate, labels, samples)


def simulation_table(samples: int) -> Iterator[str]:
    yield "| true rate | labels | least coverage | with | mean coverage | largest bias |"
    yield "|--:|--:|--:|---|--:|--:|"
    for rate, labels in product(RATES, LABELS):
        results = {
            f"{judge}, {size:,} outputs": simulated(rate, judge, size, labels, samples)
            for judge, size in product(JUDGES, RUN_SIZES)
        }
        least, worst = min((each.coverage, name) for name, each in results.items())
        mean = fmean(each.coverage for each in results.values())
        bias = max((each.bias for each in results.values()), key=abs)
        yield f"| {rate} | {labels} | {least:.1%} | {worst} | {mean:.1%} | {bias:+.3f} |"


def sets_table(folder: Path, samples: int) -> Iterator[str]:
    yield "| set | truth | judge | labels | coverage | width | width over Wilson's |"
    yield "|---|--:|--:|--:|--:|--:|--:|"
    for name, label, cases in labelled_sets(folder):
        with tempfile.TemporaryDirectory() as results:
            scorers = {label: SCORERS[label]()}
            report = Evaluation(
                f"labels-{name}", cases, scorers=scorers, judge=OverlapJudge(), results_dir=results
            ).run(quiet=True, check=False)
        labelled = {case.name: case.labels[label] for case in cases}
        names = [case.name for case in report.cases if case.scored]
        good = [labelled[each] for each in names]

        def estimate(sample, report=report, label=label, names=names, good=good):
            return corrected_pass_rate(report, label, {names[at]: good[at] for at in sample})

        for labels in LABELS:
            found = measure(good, estimate, labels, samples)
            yield (
                f"| {name} | {fmean(good):.1%} | {report.pass_rate:.1%} | {labels} "
                f"| {found.coverage:.1%} | {found.width:.3f} | {found.against_wilson:.2f} |"
            )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--samples", type=int, default=1_000)
    args = parser.parse_args(argv)
    if args.folder:
        print(*sets_table(args.folder, args.samples), "", sep="\n", flush=True)
    print(*simulation_table(args.samples), sep="\n")


if __name__ == "__main__":
    main()
