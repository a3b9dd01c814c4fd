"""How long the HTML report of a large run takes to draw, to open and to filter in Chromium.

    python -m benchmarks.report [--cases 5000]

Each case has three scorers, three tool calls and two passages, and one in five fails. A time in
the browser ends when the next frame has been painted. It exits 1 if a target is missed.
"""

import argparse
import random
import shutil
import tempfile
import time
from pathlib import Path
from statistics import median

from playwright.sync_api import sync_playwright

from evalflow import Case, Report, Score, Step
from evalflow.core.attempt import AttemptResult
from evalflow.gate import CaseAttempts
from tests.support.reports import report_of

OPEN_TARGET, FILTER_TARGET = 2_000, 100
ROUNDS = 5
FILTERS = [
    ("q", "e"),
    ("q", "order 4"),
    ("q", "in no case at all"),
    ("q", ""),
    ("status", "missed"),
    ("scorer", "2"),
    ("category", "billing"),
]
_PAINTED = "await new Promise(done => requestAnimationFrame(() => setTimeout(done)));"
_OPENED = f"""async () => {{
    do {{ {_PAINTED} }} while (!document.querySelector(".sheet .card"));
    return performance.now();
}}"""
_FILTERED = f"""async ([name, value]) => {{
    const control = document.querySelector(`[name=${{name}}]`), began = performance.now();
    control.value = value;
    control.dispatchEvent(new Event("input", {{bubbles: true}}));
    {_PAINTED}
    return performance.now() - began;
}}"""


def large_report(cases: int) -> Report:
    chance = random.Random(0)
    vocabulary = ["".join(chance.choices("etaoinshrdlucm", k=n % 7 + 2)) for n in range(2_000)]
    weights = [1 / rank for rank in range(1, len(vocabulary) + 1)]

    def prose(words: int) -> str:
        return " ".join(chance.choices(vocabulary, weights, k=words)) + "."

    def tried(number: int) -> CaseAttempts:
        failed, answer = number % 5 == 0, prose(40)
        calls = [
            Step(name=name, args={"order": number, "amount": 20}, output=prose(10))
            for name in ("lookup", "policy", "refund")
        ]
        wanted = Step(name="refund", args={"order": number, "amount": 10 if failed else 20})
        scores = {
            "reply": Score(passed=not failed, explanation=prose(12) * failed),
            "tools": Score(passed=not failed, explanation=prose(8) * failed, wrong_steps=[2]),
            "tone": Score(passed=True),
        }
        case = Case(
            name=f"order {number}",
            input=prose(25),
            expected_output=prose(5) * failed + answer,
            expected_steps=[wanted],
            category=chance.choice(["billing", "returns", "policy"]),
        )
        context, seconds = [prose(40), prose(40)], chance.random()
        attempt = AttemptResult(
            output=answer, steps=calls, context=context, seconds=seconds, scores=scores
        )
        return CaseAttempts(case, [attempt])

    return report_of([tried(number) for number in range(cases)])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=5_000)
    report = large_report(parser.parse_args().cases)
    began = time.process_time()
    html = report.html()
    print(f"Drawn in {time.process_time() - began:.1f} s of CPU: {len(html.encode()) / 1e6:.1f} MB")
    if "can be opened here" in html:
        print("Not every case fitted in the page.")
    opening, filtering = [], {each: list[float]() for each in FILTERS}
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        file = Path(folder, "report.html")
        file.write_text(html, encoding="utf-8")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(ROUNDS):
            page = browser.new_page()
            page.goto(f"{file.as_uri()}#q=", wait_until="commit")
            opening.append(page.evaluate(_OPENED))
            for each, times in filtering.items():
                times.append(page.evaluate(_FILTERED, list(each)))
            page.close()
    slowest = max(map(median, filtering.values()))
    print(f"Opens in {median(opening):,.0f} ms (median of {ROUNDS}; target {OPEN_TARGET:,})")
    print(f"The slowest of {len(FILTERS)} filters takes {slowest:.0f} ms (target {FILTER_TARGET})")
    return int(median(opening) >= OPEN_TARGET or slowest >= FILTER_TARGET)


if __name__ == "__main__":
    raise SystemExit(main())
