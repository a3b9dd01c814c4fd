"""False winners when scores or judges decide a comparison, and how well labels correct a judge.

    python -m benchmarks.preferences DATA [--trials 2000] [--only PART ...]

DATA is the folder with llmbar.jsonl. Results go through the tests and the correction that a real
comparison uses, with no server and no model.
"""

import argparse
import json
import random
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

from evalflow.core.report import CorrectedRate
from evalflow.gate.pairwise import ALPHA, PairwiseTests, Scale
from evalflow.gate.statistics import wilson
from evalflow.studies.label.win_rate import Lead, corrected_lead, labels_p

LABELS = 50
LETTERS = {1: "w", 0: "t", -1: "l"}
Draw = Callable[[random.Random], list[list[tuple[float, float]]]]


def pair_of(groups: list[list[tuple[float, float]]], stop_early: bool = False):
    tests = PairwiseTests("ab", stop_early=stop_early, scale=Scale())
    for group in groups:
        tests.add(*({"a": a, "b": b} for a, b in group))
    return tests.pairs(finished=True)[0]


def by_cases(size: int, a: Callable, b: Callable | None = None) -> Draw:
    return lambda rng: [[(a(rng), (b or a)(rng))] for _ in range(size)]


def by_documents(correlation: float, documents: int = 40, size: int = 5) -> Draw:
    """Each variant has its own hard documents. Its results on one correlate as given."""
    total = 1 / correlation - 1

    def draw(rng: random.Random) -> list[list[tuple[float, float]]]:
        chances = [
            [rng.betavariate(0.7 * total, 0.3 * total) for _ in "ab"] for _ in range(documents)
        ]
        return [[(rng.random() < a, rng.random() < b) for _ in range(size)] for a, b in chances]

    return draw


def equal_variants(trials: int) -> None:
    draws = {
        "40 normal scores": by_cases(40, lambda rng: rng.gauss(0, 1)),
        "40 skewed scores (log-normal)": by_cases(40, lambda rng: rng.lognormvariate(0, 1.5)),
        "200 skewed scores": by_cases(200, lambda rng: rng.lognormvariate(0, 1.5)),
        "40 levels, 85% of them the top one": by_cases(
            40, lambda rng: rng.choices([1, 3, 4, 5], [3, 4, 8, 85])[0]
        ),
        "40 scores with one mean: always 4, against 5 or (one in four) 1": by_cases(
            40, lambda rng: 4, lambda rng: rng.choice([1, 5, 5, 5])
        ),
        "passes on 40 documents of 5, correlation 0.2": by_documents(0.2),
        "the same, correlation 0.5": by_documents(0.5),
    }
    print(f"Equal variants, {trials:,} trials: a pair is decided\n")
    print("| results | all cases | `stop_early` | groups ignored |")
    print("|---|--:|--:|--:|")
    for name, draw in draws.items():
        rng = random.Random(name)
        data = [draw(rng) for _ in range(trials)]
        whole, early = ([pair_of(x, stop).decided for x in data] for stop in (False, True))
        ignored = "-"
        if len(data[0][0]) > 1:
            ignored = f"{fmean(pair_of([[c] for g in x for c in g]).decided for x in data):.1%}"
        print(f"| {name} | {fmean(whole):.1%} | {fmean(early):.1%} | {ignored} |", flush=True)
    pair = pair_of([[(3, 2)]] * 32 + [[(2, 2)]] * 8)
    print(f"\nHigher on 32 of 40 cases and lower on none: p = {pair.p:.1g}, {pair.winner} wins.\n")


class Labeller:
    """Labels a random sample of cases, given the judge's and the true lead on each."""

    def __init__(self, said: list[int], truth: list[int], rng: random.Random, group: int = 1):
        self.groups = {str(at): str(at // group) for at in range(len(said))}
        self.outcomes = "".join(LETTERS[each] for each in said)
        self.sample = [(str(at), truth[at]) for at in rng.sample(range(len(said)), len(said))]

    def lead(self, labels: int = LABELS):
        return corrected_lead(self.groups, self.outcomes, dict(self.sample[:labels]))

    def decides(self, labels: int = LABELS) -> bool:
        return labels_p(self.lead(labels), self.lead() if labels >= LABELS else None) <= ALPHA


def lenient(rng: random.Random, gap: float = 0.0, cases: int = 200, group: int = 1):
    """The judge passes 10% of a's wrong answers and 40% of b's. Both are right 70% of the time."""
    said, truth = [], []
    for at in range(cases):
        if at % group == 0:
            chances = [rng.betavariate(0.7, 0.3) if group > 1 else 0.7 + x for x in (gap, 0)]
        a, b = (rng.random() < chance for chance in chances)
        truth.append(a - b)
        said.append((a or rng.random() < 0.1) - (b or rng.random() < 0.4))
    return said, truth


def biased_judge(trials: int) -> None:
    print(f"A judge that is lenient to one variant, 200 cases, {trials:,} trials\n")
    print("| variants | by the judge | by 50 labels | looking after every 5, up to 100 |")
    print("|---|--:|--:|--:|")
    rows = {"equal": {}, "equal, in groups of 5": {"group": 5}, "20 points apart": {"gap": 0.2}}
    for name, settings in rows.items():
        rng, found, group = random.Random(name), [], settings.get("group", 1)
        for _ in range(trials):
            said, truth = lenient(rng, **settings)
            groups = [[(x, 0) for x in said[at : at + group]] for at in range(0, len(said), group)]
            labeller = Labeller(said, truth, rng, group)
            looks = map(labeller.decides, range(5, 101, 5))
            found.append((pair_of(groups).decided, labeller.decides(), any(looks)))
        shares = " | ".join(f"{fmean(each):.1%}" for each in zip(*found, strict=True))
        print(f"| {name} | {shares} |", flush=True)
    print()


def lead_of(picks: list[str | None]) -> int:
    """A missing answer is taken as a tie."""
    return {("a", "a"): 1, ("b", "b"): -1}.get(tuple(picks), 0)


def win_rate(lead: Lead) -> CorrectedRate:
    """As `corrected_win_rate` gives it."""
    return lead.win_rate(decided=labels_p(lead, lead) <= ALPHA)


def corrections(said: list[int], truth: list[int], trials: int, labels: int) -> str:
    rng, true_rate, found = random.Random(0), (1 + fmean(truth)) / 2, []
    for _ in range(trials):
        labeller = Labeller(said, truth, rng)
        rate = win_rate(labeller.lead(labels))
        low, high = rate.interval
        plain = wilson(sum(each > 0 for _, each in labeller.sample[:labels]), labels)
        # The same estimator with no judge: it too gains from the cases being few.
        labeller.outcomes = "t" * len(said)
        alone = win_rate(labeller.lead(labels)).interval
        # Equal variants: each case's outputs are dealt to them at random.
        sides = rng.choices([1, -1], k=len(said))
        dealt = ([x * side for x, side in zip(each, sides, strict=True)] for each in (said, truth))
        lead = Labeller(*dealt, rng).lead(labels)
        widths = (ends[1] - ends[0] for ends in (rate.interval, plain, alone))
        found.append((rate.value, low <= true_rate <= high, *widths, labels_p(lead, lead) <= ALPHA))
    value, covered, width, plain, alone, false = map(fmean, zip(*found, strict=True))
    narrower = f"{1 - width / plain:.0%} ({1 - width / alone:.0%})"
    return f"{value:.1%} | {covered:.1%} | {narrower} | {false:.1%}"


def llmbar(data: Path, trials: int) -> None:
    rows = list(map(json.loads, (data / "llmbar.jsonl").read_text().splitlines()))
    natural = [row for row in rows if row["category"] == "natural"]
    parts = {"natural": natural, "adversarial": [x for x in rows if x not in natural], "all": rows}
    for part, chosen in parts.items():
        truth = [1 if row["better"] == "a" else -1 for row in chosen]
        labels = min(LABELS, len(chosen) // 2)
        true_rate = f"a wins {(1 + fmean(truth)) / 2:.1%} of {len(chosen)} pairs"
        print(f"LLMBar, {part}: {true_rate}. {labels} labels, {trials:,} samples\n")
        print("| judge | its win rate | flips | corrected | covered | narrower | false winners |")
        print("|---|--:|--:|--:|--:|--:|--:|")
        for judge in rows[0]["picks"]:
            picks = [row["picks"][judge] for row in chosen]
            said, flips = list(map(lead_of, picks)), sum(x != y for x, y in picks)
            figures = corrections(said, truth, trials, labels)
            print(f"| {judge} | {(1 + fmean(said)) / 2:.1%} | {flips} | {figures} |", flush=True)
        print()


def llmbar_worst_case(data: Path, trials: int) -> None:
    """Equal variants, and a judge that errs as often as it did, but always towards one of them."""
    rows = list(map(json.loads, (data / "llmbar.jsonl").read_text().splitlines()))
    print(
        f"LLMBar, equal variants, with each judge's mistakes in favour of one, {trials:,} trials\n"
    )
    print("| judge | by the judge | by 50 labels | covered |\n|---|--:|--:|--:|")
    for judge in rows[0]["picks"]:
        right = [lead_of(x["picks"][judge]) * (1 if x["better"] == "a" else -1) for x in rows]
        rng, found = random.Random(judge), []
        for _ in range(trials):
            truth = rng.choices([1, -1], k=len(rows))
            said = [1 if each < 0 else each * true for each, true in zip(right, truth, strict=True)]
            lead = (labeller := Labeller(said, truth, rng)).lead()
            low, high = win_rate(lead).interval
            by_judge = pair_of([[(each, 0)] for each in said]).decided
            found.append((by_judge, labeller.decides(), low <= (1 + fmean(truth)) / 2 <= high))
        print(
            f"| {judge} | {' | '.join(f'{fmean(x):.1%}' for x in zip(*found, strict=True))} |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--only", nargs="+", choices=["equal", "biased", "llmbar", "worst"])
    flags = parser.parse_args()
    parts = {
        "equal": lambda: equal_variants(flags.trials),
        "biased": lambda: biased_judge(flags.trials),
        "llmbar": lambda: llmbar(flags.data, flags.trials),
        "worst": lambda: llmbar_worst_case(flags.data, flags.trials),
    }
    for part in flags.only or parts:
        parts[part]()
