"""The CPU time and peak memory of each command at two sizes, with no Prefect server.

    python -m benchmarks.scale [--sizes 2000 20000] [WORK ...]

Each piece of work has a forked process, and shares stored files with the others in its list.
Subjects and models answer at once, so all that is measured is evalflow's own.
"""

import argparse
import json
import resource
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, redirect_stdout
from functools import partial
from io import StringIO
from multiprocessing import get_context
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import httpx
import pandas  # noqa: F401, so that `to_df` is not timed with its import

import evalflow as ef
from evalflow import cli
from evalflow.core.usage import Usage
from evalflow.judges import Answers
from evalflow.judges.providers.chat import ChatReply
from evalflow.reports.html import compile_templates
from evalflow.store.labels import LabelFile
from evalflow.store.location import Location
from evalflow.store.runs import DEFAULT_RESULTS
from evalflow.studies.bisect.candidates import plan_subjects
from evalflow.studies.bisect.probes import Probes
from evalflow.studies.generate.review import CaseReview
from evalflow.studies.generate.study import Generating
from evalflow.studies.label.pairs import PairLabelling, find_comparison
from evalflow.studies.suite.plan import plan_suite
from evalflow.studies.suite.runs import SuiteRuns
from evalflow.viewer import addresses, label_items
from evalflow.viewer.catalog import Cache, Catalog
from evalflow.viewer.site import Site
from tests.support.model_servers import OpenAIServer
from tests.support.results import store
from tests.support.serverless import Runner

runner = Runner()
runner.tasks.endings = deque(maxlen=0)  # the tests' record of each task is not evalflow's memory


def cases(size):
    return [
        {
            "input": f"Please tell me what became of order {n}",
            "expected_output": f"Order {n} has shipped",
            "group": f"customer {n // 5}",
            "shop": f"shop {n % 40}",
        }
        for n in range(size)
    ]


def answer(question, wrong=range(0)):
    """Wrong on a tenth of the orders, and on those whose last two digits are in `wrong`."""
    n = int(question.split()[-1])
    return f"Order {n} {'is lost' if n % 10 == 0 or n % 100 in wrong else 'has shipped'}"


def agent(wrong=range(0)):
    async def subject(question):
        return answer(question, wrong)

    return subject


def evaluation(size, subject=None, name="orders", **settings):
    subject, scorers = subject or agent(), {"right": ef.matches()}
    return ef.Evaluation(name, cases(size), subject=subject, scorers=scorers, **settings)


def command(*words):
    with redirect_stdout(StringIO()):
        assert cli.main(list(words)) == 0


def catalog(cache=None):
    return Catalog(Location.of(DEFAULT_RESULTS), cache)


def latest():
    return ef.load_run("latest", name="orders")


def run(size):
    """In groups of five, and saved as the baseline."""
    assert runner(evaluation(size, threshold=0.5), save="baseline.json").groups == size // 5


def quick(size):
    assert runner(evaluation(size, threshold=0.5), compare="baseline.json", quick=True).passed


def run_with_drops(size):
    report = runner(evaluation(size, agent(range(1, 6))), compare="baseline.json")
    assert report.causes and not report.passed


def why(size):
    command("why")


def list_(size):
    command("list")


def view(size):
    """Each kind of page once."""
    cache = Cache()
    orders = catalog(cache).evaluations["orders"]
    new, old = orders.runs[0], orders.runs[-1]
    pages = [addresses.OVERVIEW, addresses.evaluation(orders), addresses.report(new)]
    pages += [f"{new.id}/cards-1.js", addresses.diff(old, new)]
    for address in [*pages, addresses.case(orders, [*new.outcomes][-1])]:
        Site(catalog(cache)).page(address)


def export(size):
    command("view", "--export", "site", "--limit", "1")


def rows(size):
    report = latest()
    assert len(report.rows()) == len(report.to_df()) == size
    assert (len(report.by("shop")), len(report.by("group"))) == (40, size // 5)


def failed(size):
    assert len(runner(evaluation(size), failed=True).rerun.fixed) == size // 20


def replay(size):
    """A run that records each call, and one that reuses them."""

    def model(request):
        return httpx.Response(200, json={"text": answer(json.loads(request.content)["input"])})

    client = httpx.Client(transport=httpx.MockTransport(model), base_url="http://127.0.0.1/v1")

    def subject(question):
        return client.post("/responses", json={"model": "m", "input": question}).json()["text"]

    assert runner(evaluation(size, subject), replay=True).replay.sent == size
    assert runner(evaluation(size, subject), replay=True).replay.reused == size


def bisect(size):
    """With equal ends, so that it has to look at every case."""
    candidates = plan_subjects(evaluation(size), {f"v{n}": agent() for n in range(8)}, {})
    found = runner.execute_study(Probes(candidates, None))
    assert found.calls >= size and not found.stopped


def suite(size):
    """Of evaluations with 100 cases each."""
    Path("evals").mkdir()
    for n in range(size // 100):
        made = f"evaluation = __main__.evaluation(100, name='e{n}', threshold=0.5)"
        Path(f"evals/e{n}.py").write_text(f"import __main__\n{made}")
    assert runner.execute_study(SuiteRuns(plan_suite(["evals"], {}))).passed


def compare_by_score(size):
    """Of the two whole runs that are stored."""
    runs = catalog().evaluations["orders"].runs
    command("compare", *(each.id for each in runs if each.status.summary.complete), "--by", "right")


def prefer(size):
    """A fifth of the outputs differ."""

    async def pick(state, questions):
        better = "first" if "shipped" in state["first"] else "second"
        return {key: {better: 1} for key in questions}

    variants = {"a": agent(range(1, 12)), "b": agent(range(21, 32))}
    by = ef.prefer("Which helps more?", judge=ef.FunctionJudge(pick))
    assert runner.compare(evaluation(size), variants, by=by).pairs[0].wins == size // 10


def label_pairs(size):
    """Ten labels, the updated comparison, and `corrected_win_rate`."""
    comparison = find_comparison(next(iter(catalog().comparisons)), DEFAULT_RESULTS)
    labelling = PairLabelling(comparison, None, LabelFile.at("labels.jsonl"), size=50, seed=0)
    for position in range(10):
        labelling.give(position, "first")
    labelling.publish()
    labels = {each.case.name: "a" for each in labelling.sample}
    assert ef.corrected_win_rate(comparison, "a", "b", labels).value > 0.5


def generate(size):
    """From a catalogue, whose questions all differ by one word and share the others."""
    Path("docs").mkdir()
    for file in range(size // 100):
        random = Random(file)
        items = ["".join(random.choices("bcdfghklmnprtvz", k=9)) for _ in range(100)]
        facts = (f"The {x} costs {file * 100 + n} dollars." for n, x in enumerate(items))
        rest = " We pack it with care, and our carrier brings it to your door." * 5
        Path(f"docs/{file}.md").write_text("".join(f"# Item\n\n{x}{rest}\n\n" for x in facts))

    async def write(request):
        quote = json.loads(request.messages[0].parts[0])["passage"].split("\n")[2].split(".")[0]
        _, item, _, price = quote.split(maxsplit=3)
        question = f"What does a boxed {item} cost in shops?"
        if "NOT answer" in request.system:
            question = f"Which carrier will pack the {item}, and at whose door?"
        reply = {"quote": quote, "question": question, "answer": price}
        return ChatReply(json.dumps(reply), Usage())

    async def check(state, questions):
        return Answers({key: each.answer(True) for key, each in questions.items()}, Usage())

    with OpenAIServer() as server:
        judge = server.judge()
        judge.endpoint.complete, judge.answer = write, check  # HTTP would drown the checks
        study = Generating("docs", "cases.jsonl", size, 0.1, {"judge": judge, "cache": False})
        assert runner.execute_study(study).passages_covered >= 0.9 * size


def review(size):
    """Ten generated cases are kept."""
    items = label_items.Cases(CaseReview("cases.jsonl"))
    for position in range(10):
        items.give(position, label_items.Answer("keep", {}))
        assert items.last() == position


def vary(size):
    rows = [case | {"context": [case["expected_output"]]} for case in cases(size)]
    assert len(ef.vary(rows, [ef.typos(), ef.casing(), ef.distract(), ef.inject()])) == 5 * size


def store_runs(size):
    report = runner(evaluation(50, name="e0"))
    for n in range(size // 10):
        store(DEFAULT_RESULTS, report, n // 10, f"e{n % 10}")


def view_many_runs(size):
    """Ten evaluations, with one small run for every ten cases of the other work."""
    command("list")
    for address in (addresses.OVERVIEW, "evaluations/e0.html"):
        Site(catalog()).page(address)


LISTS = [
    [run, quick, run_with_drops, why, list_, view, export, rows, failed, compare_by_score],
    [store_runs, view_many_runs],
    [replay],
    [bisect],
    [suite],
    [prefer, label_pairs],
    [generate, review],
    [vary],
]
NEEDED_LATER = {run, run_with_drops, store_runs, prefer, generate}


def measure(work, size, folder):
    """Seconds of CPU, and the megabytes by which the process grew."""
    peak = partial(resource.getrusage, resource.RUSAGE_SELF)
    start, idle = time.process_time(), peak().ru_maxrss
    with chdir(folder):
        work(size)
    return time.process_time() - start, (peak().ru_maxrss - idle) / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs=2, default=[2_000, 20_000])
    parser.add_argument("only", nargs="*", metavar="WORK")
    given = parser.parse_args()
    compile_templates()
    command("--version")  # so that no work is timed with these imports
    for works in LISTS:
        wanted = [work for work in works if work.__name__ in given.only or not given.only]
        with TemporaryDirectory() as small, TemporaryDirectory() as large:
            for work in (x for x in works if x in wanted or (wanted and x in NEEDED_LATER)):
                found = []
                for size, folder in zip(given.sizes, (small, large), strict=True):
                    with ProcessPoolExecutor(1, get_context("fork")) as process:
                        found.append(process.submit(measure, work, size, folder).result())
                (cpu, memory), (more_cpu, more_memory) = found
                print(
                    f"{work.__name__:<17}{cpu:6.2f} s {more_cpu:6.2f} s {more_cpu / cpu:5.1f}x"
                    f"{memory:7.0f} MB {more_memory:4.0f} MB {more_memory / max(memory, 1):5.1f}x",
                    flush=True,
                )


if __name__ == "__main__":
    main()
