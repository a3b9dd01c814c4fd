"""A classifier that only its metrics gate. Its outputs are recorded, so its times are exact."""

from outside import fault

from evalflow import Allow, Evaluation, Score, matches, metrics


def rows():
    worse = fault("worse")
    for number in range(24):
        label = "fraud" if number % 2 else "billing"
        wrong = number == 0 or (worse and number % 4 != 3)
        yield {
            "input": f"ticket {number}",
            "expected_output": label,
            "output": "other" if wrong else label,
            "seconds": (3 if worse else 1) + number / 100,
            "usage": {"cost": 0.03 if worse else 0.01},
        }


def stars(attempt):
    return Score(measure=1 if attempt.output == "other" else 5)


def share_routed(attempts):
    return sum(attempt.output != "other" for attempt in attempts) / len(attempts)


evaluation = Evaluation(
    name="triage of a release",
    data=lambda: list(rows()),
    scorers={"label": matches(), "stars": stars},
    allow={"label": Allow(miss="any", drop="any")},
    metrics={
        "accuracy": metrics.accuracy(max_fall=0.1),
        "f1": metrics.f1(max_fall=0.1),
        "median": metrics.latency(50, max_rise="20%"),
        "cost": metrics.cost(max_rise="20%"),
        "stars": metrics.mean("stars", max_fall=0.5),
        "routed": metrics.custom(share_routed, max_fall=0.1),
    },
    results_dir="results",
)
