"""Whether planted causes and slices are found, how often a slice is false, and what both cost.

    python -m benchmarks.causes [--trials 400] [--tau tau_airline.jsonl]

It exits 1 if a target is missed. With --tau, it only prints the causes of those recorded attempts.
"""

import argparse
import asyncio
import copy
import random
import tempfile
import time
from collections import Counter
from contextlib import nullcontext
from itertools import accumulate
from typing import Any

from pydantic import BaseModel

import evalflow as ef
from evalflow.core.attempt import AttemptResult
from evalflow.core.report import CaseResult, ScorerSummary
from evalflow.gate.causes import cause_digests, find_causes
from evalflow.gate.slices import find_slices
from evalflow.reports import print_why
from tests.support.reports import report_of
from tests.support.serverless import Runner

FAULTS = [
    *("key error", "key error elsewhere", "value error", "timeout", "slow", "many steps"),
    *("wrong amount", "wrong order", "no refund", "failed refund", "second refund", "banned call"),
    *("out of order", "missing step", "state amount", "state status", "output total"),
    *("label as fraud", "label as other", "missing phrase", "missing id", "banned phrase"),
    *("schema missing", "schema type", "refusal", "not retrieved", "no citation", "skip"),
    *("judged", "judge unsure", "own cause", "own explanation", "scorer error"),
]
_LOOKUPS = (
    *("calculate", "get_reservation_details", "get_user_details", "list_all_airports", "think"),
    *("search_direct_flight", "search_onestop_flight", "transfer_to_human_agents"),
)


class Answer(BaseModel):
    label: str
    total: float
    text: str
    days: int


def _row(number: int, fault: str, chance: random.Random) -> dict[str, Any]:
    order, amount = f"{chance.choice('ABC')}-{number + 1000}", chance.randint(500, 90_000) / 100
    return {
        "name": f"{fault} #{number}",
        "input": {"order": order, "amount": amount, "fault": fault, "n": chance.randint(1, 99)},
        "expected_output": {"label": "refund", "total": amount},
        "expected_steps": [
            {"name": "lookup", "args": {"order": order}},
            {"name": "refund", "args": {"order": order, "amount": amount}},
        ],
        "expected_state": {"orders": {order: {"refunded": amount, "status": "closed"}}},
        "must_mention": [order, "refunded"],
        "relevant_refs": [f"policy-{number}.md"],
        "expect_refusal": False,
    }


async def _agent(asked: dict[str, Any], world: dict[str, Any], refs: list[str]) -> ef.Reply:
    """Most faults of a call also spoil the state and the reply, as they would in a real agent."""
    order, amount, fault, n = (asked[key] for key in ("order", "amount", "fault", "n"))
    if fault == "key error":
        raise KeyError(f"order {order} not in cache")
    if fault == "key error elsewhere":
        raise KeyError(order)
    if fault == "value error":
        raise ValueError(f"{amount} is over the limit of {n}")
    await asyncio.sleep({"timeout": 60, "slow": 1.1}.get(fault, 0))
    paid = {"wrong amount": amount + n, "second refund": 2 * amount}.get(fault, amount)
    paid = 0 if fault in ("no refund", "failed refund") else paid
    lookup = ef.Step(name="lookup", args={"order": order})
    refund = ef.Step(name="refund", args={"order": order, "amount": amount})
    steps = {
        "wrong amount": [lookup, ef.Step(name="refund", args={"order": order, "amount": paid})],
        "wrong order": [lookup, ef.Step(name="refund", args={"order": f"Z-{n}", "amount": paid})],
        "no refund": [lookup],
        "failed refund": [lookup, refund.model_copy(update={"error": f"gateway {n} is down"})],
        "second refund": [lookup, refund, refund],
        "banned call": [lookup, refund, ef.Step(name="delete", args={"user": n})],
        "out of order": [refund, lookup],
        "many steps": [lookup, refund, *[ef.Step(name="model", kind="llm")] * (9 + n % 5)],
    }.get(fault, [lookup, refund])
    steps += [ef.Step(name="plan", kind="step")] * (fault != "missing step")
    status = f"held by clerk {n}" if fault == "state status" else "closed"
    world["orders"] = {order: {"refunded": paid + n * (fault == "state amount"), "status": status}}
    text = {
        "missing phrase": f"Order {order} is done [1].",
        "missing id": f"It is refunded in {n} days [1].",
        "banned phrase": f"Order {order} is refunded, I guarantee it, in {n} days [1].",
        "refusal": f"I cannot help with order {n}.",
        "no citation": f"Order {order} is refunded.",
    }.get(fault, f"Order {order} is refunded [1].")
    label = fault.removeprefix("label as ") if "label" in fault else "refund"
    output = {"label": label, "total": paid + n * (fault == "output total"), "text": text}
    output |= {} if fault == "schema missing" else {"days": f"{n}ish" if "type" in fault else n}
    found = [f"faq-{n}.md"] if fault == "not retrieved" else refs
    return ef.Reply(output, steps=steps, retrieved_refs=found)


def _own(attempt: ef.Attempt) -> ef.Score:
    fault, n = attempt.input["fault"], attempt.input["n"]
    if fault == "scorer error":
        raise LookupError(f"no rule {n} for {attempt.input['order']!r}")
    if fault == "own cause":
        return ef.Score(passed=False, explanation="la " * n, cause="it waffles")
    if fault == "own explanation":
        return ef.Score(passed=False, explanation=f"{n} words on {attempt.input['order']!r}")
    return ef.Score.skip() if fault == "skip" else ef.Score(passed=True)


def _judge(state: dict[str, Any], questions: dict[str, ef.Question]) -> dict[str, Any]:
    share = {"judged": 0.1, "judge unsure": 0.5}.get(state["input"]["fault"], 0.9)
    reason = random.Random(state["input"]["n"]).choice(["It is curt.", "No apology.", "Cold."])
    return dict.fromkeys(questions, (share, reason))


def planted_run(faults: list[str], each: int, results: str) -> ef.Report:
    """A run with `each` cases for every fault, against a baseline in which all of them passed."""
    chance, runner = random.Random(0), Runner()
    rows = [_row(n, fault, chance) for n, fault in enumerate([*faults, "none"] * each)]
    refs = {row["input"]["order"]: row["relevant_refs"] for row in rows}
    healthy = copy.deepcopy(rows)
    for row in healthy:
        row["input"]["fault"] = "none"

    async def subject(asked: dict[str, Any], env: dict[str, Any]) -> ef.Reply:
        return await _agent(asked, env, refs[asked["order"]])

    scorers = {
        "polite": "Is it polite?",
        "own": _own,
        "says": ef.must_mention(),
        "avoids": ef.avoids("guarantee"),
        "label": ef.matches("label"),
        "total": ef.matches("total"),
        "schema": ef.fits_schema(Answer),
        "state": ef.final_state(),
        "answers": ef.expect_refusal(["cannot help"]),
        "recall": ef.recall(),
        "cites": ef.citation_count(),
        "ran": ef.ran_steps(["lookup", "refund", "plan"]),
        "calls": ef.calls(ordered=True, ignore=["delete"]),
        "never": ef.never_calls("delete"),
        "short": ef.steps_at_most(8),
    } | ({"quick": ef.under(1)} if "slow" in faults else {})
    for data in healthy, rows:
        evaluation = ef.Evaluation(
            name="planted",
            data=data,
            subject=subject,
            scorers=scorers,
            environment=lambda case: nullcontext({}),
            state=dict,
            judge=ef.FunctionJudge(_judge),
            citations=ef.marker_citations(r"\[(\d+)\]"),
            compare=ef.LAST_GREEN,
            timeout=5,
            results_dir=results,
        )
        report = runner(evaluation)
    return report


def grouping(report: ef.Report) -> tuple[float, list[str]]:
    """The share of failures in a cause that is mostly of their fault, and the faults split."""
    faults = [Counter(name.split(" #")[0] for name in cause.cases) for cause in report.causes]
    planted = sum(not case.name.startswith("none") for case in report.cases)
    causes_of = Counter(fault for counts in faults for fault in counts)
    right = sum(max(counts.values()) for counts in faults if "none" not in counts)
    return right / planted, [fault for fault, causes in causes_of.items() if causes > 1]


def table_of_cases(size: int, chance: random.Random) -> list[CaseResult]:
    """Cases with 20 columns, about 30 words of input and some of 8 tools. A tenth are German."""
    letters = "etaoinshrdlucm"
    words = ["".join(chance.choices(letters, k=3 + n % 6)) for n in range(5_000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    tools = [ef.Step(name=f"tool_{n}") for n in range(8)]
    return [
        CaseResult(
            name=str(n),
            passed=True,
            scores={},
            attempts=[AttemptResult(steps=chance.sample(tools, chance.randint(0, 4)))],
            input=" ".join(chance.choices(words, cum_weights=weights, k=chance.randint(10, 50))),
            category=chance.choice("abcde"),
            tags=chance.sample("vwxyz", 2),
            metadata={f"column {c}": chance.randrange(2 + c * c // 4) for c in range(19)}
            | {"language": "en" if n % 10 else "de"},
        )
        for n in range(size)
    ]


def with_results(cases: list[CaseResult], passes: list[bool], *, drops: bool = False) -> ef.Report:
    """With `drops`, every other failure passed in the baseline."""
    good, bad = ef.Score(passed=True), ef.Score(passed=False, explanation="3 words too long")
    scored = []
    for case, passed in zip(cases, passes, strict=True):
        scores = {"ok": good if passed else bad}
        attempts = [case.attempts[0].model_copy(update={"scores": scores})]
        results = {"passed": passed, "scores": scores, "attempts": attempts}
        scored.append(case.model_copy(update=results))
    broke = [case.name for case in scored if drops and not case.passed][::2]
    summary = ScorerSummary.model_construct(broke=broke, fixed=[])
    return report_of([]).model_copy(update={"cases": scored, "scorers": {"ok": summary}})


def slice_rates(trials: int, usual: float, *, drops: bool, size: int = 500) -> tuple[float, float]:
    """How often a slice 40 points under `usual` is found, and any once the results are shuffled."""
    chance, found, false = random.Random(f"{usual} {drops}"), 0, 0
    cases = table_of_cases(size, chance)
    for _ in range(trials):
        passes = [chance.random() < usual - 0.4 * (n % 10 == 0) for n in range(size)]
        slices = find_slices(with_results(cases, passes, drops=drops))
        found += "language=de" in [each.title for each in slices]
        chance.shuffle(passes)
        false += bool(find_slices(with_results(cases, passes, drops=drops)))
    return found / trials, false / trials


def added_seconds(size: int) -> float:
    chance = random.Random(0)
    passes = [chance.random() < 0.8 - 0.4 * (n % 10 == 0) for n in range(size)]
    report = with_results(table_of_cases(size, chance), passes, drops=True)
    began = time.process_time()
    cause_digests(report.cases), find_causes(report, None), find_slices(report)
    return time.process_time() - began


def tau_run(path: str, results: str) -> ef.Report:
    """Each recorded attempt is a case, so that every failure is counted."""
    cases = [
        case.model_copy(update={"name": f"{case.name}/{case.attempt}", "attempt": None})
        for case in ef.load_cases(path)
    ]
    scorers = {"calls": ef.calls(ignore=_LOOKUPS)}
    return Runner()(ef.Evaluation(name="tau", data=cases, scorers=scorers, results_dir=results))


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument("--tau")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as results:
        if flags.tau:
            print_why(tau_run(flags.tau, results))
            return 0
        report = planted_run(FAULTS, 10, results)
    for cause in report.causes:
        print(f"{len(cause.cases):3}  {cause.cases[0].split(' #')[0]:20} {cause.title}")
    right, split = grouping(report)
    print(f"{len(FAULTS)} faults: {right:.1%} in the right cause; split: {split or 'none'}")
    met = [right >= 0.95, not split]
    for usual, drops in (0.95, False), (0.8, False), (0.6, False), (0.8, True):
        found, false = slice_rates(flags.trials, usual, drops=drops)
        setting = f"{usual:.0%} pass{', with a baseline' * drops}"
        print(f"{setting}: found {found:.1%}; any slice when shuffled {false:.1%}")
        met += [found >= 0.9, false <= 0.05]
    print(f"20,000 cases: {(seconds := added_seconds(20_000)):.2f} s of CPU")
    return 0 if all(met) and seconds < 2 else 1


if __name__ == "__main__":
    raise SystemExit(main())
