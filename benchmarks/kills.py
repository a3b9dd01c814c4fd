"""Kills a run with SIGKILL at random moments, and checks what `--resume` makes of each.

python -m benchmarks.kills [--kills 20]
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from benchmarks.rig import environment

EVALUATION = """
import time
from evalflow import Evaluation, OverlapJudge, Reply, faithfulness, matches

def subject(number):
    time.sleep(0.2)
    with open("calls", "a") as calls:
        print(number, file=calls)
    return Reply(f"We sell {number} hats.", context=["We sell 7 hats."])

evaluation = Evaluation(
    "kills",
    [{"input": n, "expected_output": f"We sell {n - n % 2} hats."} for n in range(120)],
    subject=subject,
    scorers={"matches": matches(), "grounded": faithfulness()},
    judge=OverlapJudge(),
)
"""


def start(folder: Path, *flags: str) -> subprocess.Popen:
    folder.mkdir(exist_ok=True)
    (folder / "calls").touch()
    (folder / "e.py").write_text(EVALUATION)
    words = [sys.executable, "-m", "evalflow", "run", "e.py", "--json", *flags]
    env = environment(folder.parent / "home")
    return subprocess.Popen(words, cwd=folder, env=env, stdout=subprocess.PIPE)


def experiment(process: subprocess.Popen) -> dict:
    return json.loads(process.communicate()[0])["experiment"]


def journalled(folder: Path) -> set[str]:
    journals = folder.glob("evals/results/*/journal.jsonl")
    lines = [line for each in journals for line in each.read_text().split("\n")[:-1]]
    return {entry["case"] for entry in map(json.loads, lines) if entry["kind"] == "attempt"}


def kill_and_resume(folder: Path, after: float, expected: dict) -> Counter[str]:
    process = start(folder)
    time.sleep(after)
    children = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.communicate()
    kept = journalled(folder)
    left = [each for each in psutil.wait_procs(children, 5)[1] if each.status() != "zombie"]
    same = experiment(start(folder, "--resume")) == expected
    twice = {case for case, n in Counter((folder / "calls").read_text().split()).items() if n > 1}
    print(f"killed after {after:4.1f} s, with {len(kept):3} attempts journalled", flush=True)
    return Counter(
        {
            "experiments that differ": int(not same),
            "processes left behind": len(left),
            "journalled attempts run twice": len(twice & kept),
            "attempts that had returned, were not yet journalled, and ran again": len(twice - kept),
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    kills, rng, totals = parser.parse_args().kills, random.Random(0), Counter()
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        experiment(start(root / "warm-up", "--limit", "1"))
        began = time.perf_counter()
        expected = experiment(start(root / "undisturbed"))
        seconds = time.perf_counter() - began
        for number in range(kills):
            totals.update(kill_and_resume(root / str(number), rng.uniform(0, seconds), expected))
    for what, number in totals.items():
        print(f"{what}: {number}")


if __name__ == "__main__":
    main()
