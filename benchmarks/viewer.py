"""The CPU time of the viewer's pages, for many runs and for a large one.

python -m benchmarks.viewer [--runs 300] [--cases 20000]
"""

import argparse
import time
from tempfile import TemporaryDirectory

from evalflow.store.location import Location
from evalflow.viewer import addresses
from evalflow.viewer.catalog import Cache, Catalog
from evalflow.viewer.site import Site
from tests.support.reports import PASS, fail, report_of, tried
from tests.support.results import store


def report(cases):
    def case(n):
        output = f"The refund for order A-{n} is on its way, and takes {n % 9} days. " * 3
        tone = fail("curt") if n % 10 == 0 else PASS
        return tried(f"ticket {n}", output=output, tone=tone, facts=PASS, tools=PASS)

    return report_of(list(map(case, range(cases))))


def time_pages(folder, pages):
    """In this order and with one cache, as a reader meets them."""
    cache = Cache()
    for title, address in pages.items():
        start = time.process_time()
        page = Site(Catalog(Location.of(folder), cache)).page(address)
        print(f"  {title:<18}{time.process_time() - start:6.2f} s {len(page) / 1e6:6.2f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--cases", type=int, default=20_000)
    given = parser.parse_args()
    with TemporaryDirectory() as folder:
        print(f"12 evaluations of {given.runs} runs, each of 50 cases")
        small = report(50)
        for number in range(12 * given.runs):
            store(folder, small, number // 12, f"e{number % 12}")
        overview = addresses.OVERVIEW
        pages = {"overview": overview, "again": overview, "evaluation": "evaluations/e0.html"}
        time_pages(folder, pages)
    with TemporaryDirectory() as folder:
        print(f"2 runs of {given.cases:,} cases")
        large = report(given.cases)
        for night in range(2):
            store(folder, large, night, "large")
        evaluation = Catalog(Location.of(folder)).evaluations["large"]
        del large
        new, old = evaluation.runs
        pages = {
            "overview": addresses.OVERVIEW,
            "evaluation": addresses.evaluation(evaluation),
            "report": addresses.report(new),
            "100 more cards": f"{new.id}/cards-1.js",
            "two runs": addresses.diff(old, new),
            "a case": addresses.case(evaluation, "ticket 0"),
        }
        time_pages(folder, pages)


if __name__ == "__main__":
    main()
