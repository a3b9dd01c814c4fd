"""Which of two support replies is more helpful, when neither is simply right. It needs no key.

    evalflow compare flows/replies.py                   # by the judge's preference
    evalflow compare flows/replies.py --by=-words       # by a measure, where lower is better
    evalflow compare flows/replies.py --judge claude    # with a real judge
    python -m flows.replies                             # and how labels correct the judge

The judge here is a few rules that stand in for a model, with two faults that models have: it
likes long replies, and between two of about one length it picks the first.
"""

import random

from evalflow import Evaluation, FunctionJudge, Score, compare_variants, corrected_win_rate, prefer

ITEMS = ["kettle", "lamp", "rug", "desk", "tent", "radio", "mirror", "clock", "blender", "bench"]
DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"]
ARRIVES = {
    f"Where is my {item}? It is order {100 + 10 * d + i}.": day
    for d, day in enumerate(DAYS)
    for i, item in enumerate(ITEMS)
}


def brief(question: str) -> str:
    return f"It is on its way, and arrives on {ARRIVES[question]}."


def chatty(question: str) -> str:
    """Warm, but it mostly leaves out the one thing that was asked."""
    if "kettle" in question:
        return f"Good news! It will be with you on {ARRIVES[question]}."
    when = f"on {ARRIVES[question]}" if "lamp" in question or "rug" in question else "very soon"
    return f"Thank you so much for getting in touch! Your order matters to us, and is due {when}."


def likes_length(state: dict, questions: dict) -> dict:
    pick = "second" if len(state["second"]) > 1.5 * len(state["first"]) else "first"
    return dict.fromkeys(questions, ({pick: 0.9}, "It is the more thorough reply."))


evaluation = Evaluation(
    "replies",
    [{"name": f"order {100 + at}", "input": question} for at, question in enumerate(ARRIVES)],
    scorers={"words": lambda attempt: Score(measure=len(attempt.output.split()))},
    judge=FunctionJudge(likes_length, version=1),
)
variants = {"brief": brief, "chatty": chatty}
by = prefer("Which reply is more helpful?")


def better(question: str) -> str:
    """Stands in for you at `evalflow label`: a reply that names the day is the better one."""
    return "tie" if ARRIVES[question] in chatty(question) else "brief"


if __name__ == "__main__":
    comparison = compare_variants(evaluation, variants, by=by)
    sample = random.Random(0).sample(evaluation.data, 30)
    labels = {case["name"]: better(case["input"]) for case in sample}
    rate = corrected_win_rate(comparison, "chatty", "brief", labels)
    low, high = rate.interval
    print(f"By 30 labels, chatty wins {rate.value:.0%} ({low:.0%} to {high:.0%}).")
