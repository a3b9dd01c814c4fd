"""How often a comparison makes a false claim, and what `stop_early` saves and loses.

    python -m benchmarks.variants DATA [--trials 2000] [--seeds 100] [--runs 0]

DATA is the folder with evouna_systems.jsonl and swe_verified.json. The simulated variants' results
go through the order and the contest that a real comparison uses. `--runs` also makes whole
comparisons on Prefect, where some calls are in flight when a variant is beaten.
"""

import argparse
import json
import random
import tempfile
from pathlib import Path
from statistics import fmean

from benchmarks.quick import swe_verified
from evalflow import Allow, Evaluation, compare_variants
from evalflow.gate.pairwise import ALPHA, Pair, PairwiseTests, sequential_p
from evalflow.gate.sequential import shuffled

CASES = 300
LEADERS = {"gpt4", "newbing"}


def play(rows: dict[str, dict], stop_early: bool, seed: int = 0) -> tuple[list[Pair], float]:
    """The pairs, and the share of the calls that it took. `rows` has each case's results."""
    names = list(next(iter(rows.values())))
    contest, calls = PairwiseTests(names, stop_early=stop_early), 0
    for case in shuffled(list(rows), seed) if stop_early else rows:
        calls += len(contest.running)
        contest.add(rows[case])
    return contest.pairs(finished=True), calls / (len(rows) * len(names))


def simulated(skills: list[float], repeats: int, rng: random.Random, outage: bool = False) -> dict:
    """Cases differ in difficulty, and each variant has its own weak cases, on every repeat.

    An attempt passes with a chance of 0.8 plus the variant's skill, on average.
    """
    rows = {}
    for number in range(CASES):
        ease = rng.choice([-0.15, 0.05, 0.1])
        chances = (0.8 + skill + ease + rng.choice([-0.1, 0.1]) for skill in skills)
        passed = [all(rng.random() < chance for _ in range(repeats)) for chance in chances]
        if outage and number < CASES // 5:
            passed[0] = None
        rows[str(number)] = {f"v{at}": each for at, each in enumerate(passed)}
    return rows


def false_claims(trials: int) -> None:
    print(f"Equal variants on {CASES} cases, {trials:,} trials: any pair decided\n")
    print("| variants | repeats | all cases | stop_early |\n|--:|--:|--:|--:|")
    for size, repeats, outage in [(2, 1, 0), (2, 3, 0), (6, 1, 0), (6, 3, 0), (2, 1, 1)]:
        rng, wrong = random.Random(f"{size} {repeats} {outage}"), [0, 0]
        for trial in range(trials):
            rows = simulated([0] * size, repeats, rng, bool(outage))
            for early in (False, True):
                wrong[early] += any(pair.decided for pair in play(rows, early, trial)[0])
        note = ", one with errors on a fifth of the cases" * outage
        shares = " | ".join(f"{each / trials:.1%}" for each in wrong)
        print(f"| {size}{note} | {repeats} | {shares} |", flush=True)


def power(trials: int) -> None:
    print(f"\nTwo variants on {CASES} cases, {trials:,} trials: the better one wins\n")
    print("| points apart | all cases | stop_early | its calls | intervals that hold the gap |")
    print("|--:|--:|--:|--:|--:|")
    for gap in (0.05, 0.1, 0.15, 0.25):
        rng, found, held, calls = random.Random(gap), [0, 0], [0, 0], []
        for trial in range(trials):
            rows = simulated([0, -gap], 1, rng)
            for early in (False, True):
                [pair], share = play(rows, early, trial)
                found[early] += pair.winner == "v0"
                held[early] += pair.interval[0] <= gap <= pair.interval[1]
            calls.append(share)
        wins = " | ".join(f"{each / trials:.0%}" for each in found)
        covered = " and ".join(f"{each / trials:.1%}" for each in held)
        print(f"| {gap * 100:g} | {wins} | {fmean(calls):.0%} | {covered} |", flush=True)


def with_predictions(data: Path, trials: int) -> None:
    """Would the predictions of `--quick` help? They are the same for both variants, so they cancel
    in a difference. What is left is to skip steady cases at random, and weigh the others up.
    """
    board, rng = swe_verified(data), random.Random(0)
    pairs, calls = board.pairs(5, 15), {"every case": [], "by predictions": []}

    def cases_to_decide(differences: list[float]) -> int:
        total = squares = differing = 0
        for cases, each in enumerate(differences, 1):
            total, squares, differing = total + each, squares + each**2, differing + bool(each)
            if each and sequential_p(abs(total) / squares**0.5, differing) <= ALPHA:
                return cases
        return len(board.names)

    for trial in range(trials):
        old, new = rng.choice(pairs)
        drawn, order = board.plan(old).drawn, shuffled(board.names, trial)
        gaps = {case: board.systems[new][case] - board.systems[old][case] for case in order}
        share = {case: 2 * (x.chance * (1 - x.chance)) ** 0.5 for case, x in drawn.items()}
        kept = [gaps[case] / share[case] for case in order if rng.random() < share[case]]
        calls["every case"].append(cases_to_decide(list(gaps.values())))
        calls["by predictions"].append(cases_to_decide(kept))
    means = ", ".join(f"{name}: {fmean(each):.0f}" for name, each in calls.items())
    print(f"\nSWE-bench systems 5 to 15 points apart, cases to a decision. {means}")


def summary(played: list[tuple[list[Pair], float]], whole: list[Pair]) -> str:
    def losers(pairs: list[Pair]) -> set[str]:
        return {pair.b if pair.winner == pair.a else pair.a for pair in pairs if pair.decided}

    calls = [share for _, share in played]
    dropped = sum(bool(losers(pairs) & LEADERS) for pairs, _ in played)
    same = sum(losers(pairs) == losers(whole) for pairs, _ in played)
    decided = fmean(sum(pair.decided for pair in pairs) for pairs, _ in played)
    return (
        f"{fmean(calls):.1%} of the calls ({min(calls):.0%} to {max(calls):.0%}); gpt4 or newbing "
        f"dropped in {dropped}; the same variants left unbeaten in {same}; {decided:.1f} pairs "
        f"decided, against {sum(pair.decided for pair in whole)}"
    )


def evouna_comparison(rows: list[dict], results_dir: str | Path) -> tuple[Evaluation, dict]:
    """Each variant gives one system's recorded answer, and the scorer looks up its label."""
    cases = [
        {"name": row["name"], "input": at, "expected_output": row["expected_output"]}
        for at, row in enumerate(rows)
    ]
    evaluation = Evaluation(
        "evouna",
        cases,
        scorers={"correct": lambda a: rows[a.input]["correct"][a.output["system"]]},
        allow={"correct": Allow(miss="any")},
        results_dir=results_dir,
    )

    def system(name: str):
        return lambda at: {"system": name, "answer": rows[at]["answers"][name]}

    return evaluation, {name: system(name) for name in rows[0]["answers"]}


def evouna(data: Path, seeds: int, runs: int) -> None:
    rows = list(map(json.loads, (data / "evouna_systems.jsonl").read_text().splitlines()))
    results = {row["name"]: row["correct"] for row in rows}
    whole, _ = play(results, stop_early=False)
    played = [play(results, True, seed) for seed in range(seeds)]
    print(f"\nevouna_systems with stop_early, {seeds} seeds: {summary(played, whole)}")
    for seed in range(runs):
        with tempfile.TemporaryDirectory() as folder:
            evaluation, systems = evouna_comparison(rows, folder)
            made = compare_variants(evaluation, systems, stop_early=True, seed=seed, quiet=True)
        calls = sum(each.attempts for each in made.variants.values()) / made.planned_attempts
        pairs, share = play(results, True, seed)
        agrees = "the same" if made.pairs == pairs else "OTHER"
        print(f"On Prefect, seed {seed}: {calls:.1%} of the calls for {share:.1%}; {agrees} pairs")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--runs", type=int, default=0)
    flags = parser.parse_args()
    if flags.trials:
        false_claims(flags.trials)
        power(flags.trials)
        with_predictions(flags.data, flags.trials)
    evouna(flags.data, flags.seeds, flags.runs)
