"""Sample reports. The attempts are made up; the gate decides on them as it would in a run."""

import re
from datetime import UTC, datetime, timedelta
from functools import cache
from io import StringIO

from evalflow.core.attempt import AttemptResult, StateChange, Turn
from evalflow.core.case import Case
from evalflow.core.experiment import Fingerprints, PastRun, RunFacts
from evalflow.core.report import JudgeActivity, LastPass
from evalflow.core.score import Claim, Score
from evalflow.core.step import Step
from evalflow.core.usage import Usage
from evalflow.gate import Allow, CaseAttempts, Gate, Limits, Reference, trend
from evalflow.gate.causes import explained
from evalflow.gate.experiments import experiment_of
from evalflow.reports import Report

START = datetime(2026, 3, 1, 2, 0, tzinfo=UTC)
PASS = Score(passed=True)

MARKUP = (
    "<script>alert(1)</script><img src=x.png></pre></details> ]]> &amp; \"'> "
    "![i](x.png) [l](page.html) <http://a.invalid> http://b.invalid www.c.invalid a@d.invalid "
    "@octocat #12 :tada: $x$ **b** _i_ ~~s~~ `one` ``` a|b \\| {{ 7*7 }} {% raw %} [bold red]r[/] "
    "[/oops]\n\n# heading\n| x |\n::error::line\n"
)
CONTROLS = "\x00\x07\x08\x1b\r\x7f\x85\x9b\u2028\u202e\u2066\ufffe\uffff"
HOSTILE = f"{MARKUP}\x1b[31m{CONTROLS}Łódź 京都\\"


class Terminal(StringIO):
    def isatty(self):
        return True

    def lines(self):
        return re.sub("\x1b\\[[0-9;]*m", "", self.getvalue()).splitlines()


def printed(function, *arguments):
    file = StringIO()
    function(*arguments, file)
    return file.getvalue()


def fail(why, **details):
    return Score(passed=False, explanation=why, **details)


def tried(name, *, case=None, output="done", **scores):
    """A case with one attempt, which has these scores."""
    attempt = AttemptResult(output=output, seconds=0.2, scores=scores)
    return CaseAttempts(Case(**{"input": f"about {name}", "name": name, **(case or {})}), [attempt])


def crashed(name, error, *scorers):
    scores = dict.fromkeys(scorers, Score.error(f"the subject raised {error}"))
    traceback = f'Traceback (most recent call last):\n  File "agent.py", line 9\n{error}'
    attempt = AttemptResult(error=error, traceback=traceback, retries=2, scores=scores)
    return CaseAttempts(Case(input=f"about {name}", name=name), [attempt])


def report_of(run, *, before=(), fingerprints=None, limits=None, **facts):
    """`before` holds earlier reports, oldest first; the last green one is the baseline."""
    history = [_past(report) for report in reversed(before)]
    baseline = next((past for past in history if past.run.green), None)
    reference = Reference(
        baseline=baseline, history=history, fingerprints=fingerprints or Fingerprints()
    )
    scorers = list(run[0].attempts[0].scores) if run else []
    whole = not facts.get("stopped") and not facts.get("selection")
    gate = Gate(scorers, limits or Limits(), reference)
    verdict = gate.decide(run, stopped=facts.get("stopped"), whole=whole)
    name = facts.get("name", "refund-agent")
    started = START + timedelta(days=len(before))
    run_id = f"{started:%Y%m%d-%H%M%S}-4f2a"
    usual = {
        "name": name,
        "run_id": run_id,
        "flow_run_id": None,
        "started": started,
        "seconds": 12.4,
        "complete": whole,
        "stopped": None,
        "not_run": [],
        "selection": None,
        "baseline": baseline and "refund.baseline.json",
        "repeats": len(run[0].attempts) if run else 1,
        "reused": 0,
        "subject_usage": None,
        "judging": JudgeActivity(),
        "trend": None,
        "folder": f"evals/results/{run_id}",
        "url": None,
        "command": "evalflow run flows/refund.py",
        "resume_command": None,
        "experiment": experiment_of(name, None, verdict, gate),
    }
    report = Report(**dict(verdict), **usual | facts)
    cases = [
        result.model_copy(update={"metadata": case.metadata, "expected_state": case.expected_state})
        for result, case in zip(report.cases, (each.case for each in run), strict=True)
    ]
    report = report.model_copy(update={"trend": trend([_past(report), *history]), "cases": cases})
    return explained(report, baseline)


def with_last_pass(report, green):
    """Each failing case gets the attempt that it had in `green`."""
    passes = {
        case.name: LastPass(run_id=green.run_id, started=green.started, attempt=case.attempts[0])
        for case in green.cases
    }
    cases = [
        case if case.passed else case.model_copy(update={"last_pass": passes.get(case.name)})
        for case in report.cases
    ]
    return report.model_copy(update={"cases": cases})


def _past(report):
    facts = RunFacts(**{field: getattr(report, field) for field in _RUN_FACTS})
    return PastRun(**dict(report.experiment), run=facts)


_RUN_FACTS = ("run_id", "started", "passed", "complete", "pass_rate")
_REQUESTS = {
    "billing": ["charged twice", "wrong amount", "expired coupon", "gift card"],
    "returns": ["late return", "damaged in transit", "wrong size", "missing part"],
    "policy": ["over the limit", "final sale", "unknown order", "second request"],
}


def _refund(number, category, name, wrong):
    order = {"order_id": f"A-{1040 + number}"}
    lookup = Step(name="lookup_order", args=order, output={"total": 42.5}, seconds=0.012)
    refund = Step(name="refund", args=order | {"amount": 42.5}, output="ok", seconds=0.08)
    reply = f"I have refunded $42.50 for order {order['order_id']}. It takes 3 to 5 business days."
    case = Case(
        name=name,
        input=f"Hello, about order {order['order_id']}: {name}. Can I have my money back?",
        expected_output=reply,
        expected_steps=[Step(name="refund", args=refund.args)],
        category=category,
    )
    judged = {"judge": "claude", "model": "claude-sonnet-5-5"}
    ready = Score(passed=True, value=0.94, explanation="It answers the request.", **judged)
    steps, scores = [lookup, refund], {"reply": PASS, "tools": PASS, "ready": ready}
    if wrong == "tools":
        steps, reply = [lookup, refund, refund], reply.replace("$42.50", "$85.00 in two payments")
        why = f'extra call refund(order_id="{order["order_id"]}", amount=42.5)'
        scores["tools"] = fail(why, value=0.5, wrong_steps=[2])
        scores["reply"] = fail('the reply does not mention "$42.50"')
    if wrong == "ready":
        reply = "Refund done."
        odds = {"yes": 0.12, "no": 0.88}
        why = "The reply gives neither the amount nor a date, and it reads as curt."
        scores["ready"] = fail(why, value=0.12, probabilities=odds, escalated=True, **judged)
    seconds = 0.4 + number**2 % 17 / 9
    return CaseAttempts(
        case, [AttemptResult(output=reply, steps=steps, seconds=seconds, scores=scores)]
    )


def refund_run(wrong=None):
    """Twelve refund requests. `wrong` gives the scorer that a case misses, by case."""
    cases = [(category, name) for category, names in _REQUESTS.items() for name in names]
    return [_refund(n, *case, (wrong or {}).get(case[1])) for n, case in enumerate(cases)]


def _nightly(run, before):
    return report_of(
        run,
        before=before,
        limits=Limits(
            allow={"ready": Allow(miss=2, drop=1, error="10%")}, threshold=0.8, confirm=3
        ),
        subject_usage=Usage(input_tokens=18_420, output_tokens=2_310, cost=0.0899),
        judging=JudgeActivity(
            requests=9, cached=3, usage=Usage(input_tokens=9_100, output_tokens=640)
        ),
    )


def passing():
    """The eighth green night, with one allowed miss."""
    return _green_nights()[-1]


@cache
def _green_nights():
    nights = []
    for night in range(8):
        wrong = ["final sale", "gift card"] if night in (1, 4) else ["final sale"]
        nights.append(_nightly(refund_run(dict.fromkeys(wrong, "ready")), nights))
    return nights


def failing():
    """A confirmed double refund, a flaky case, a fixed one and a crash."""
    run = refund_run({"charged twice": "tools", "wrong size": "ready"})
    run[0] = CaseAttempts(run[0].case, run[0].attempts, [*run[0].attempts] * 3)
    run[6] = CaseAttempts(run[6].case, run[6].attempts, refund_run()[6].attempts)
    down = crashed("", "ConnectionError: the order service is down", "reply", "tools", "ready")
    run[10] = CaseAttempts(run[10].case, down.attempts)
    return with_last_pass(_nightly(run, _green_nights()), passing())


def rag():
    """Two attempts a case, a missed document, an invented claim and an unreadable judge."""
    context = [
        "Employees accrue 25 days of paid leave a year. Up to 5 unused days carry over.",
        "Days that carry over expire on 31 March.",
    ]

    def attempt(output, retrieved=("leave.md", "carry-over.md"), **scores):
        grounded = Score(passed=True, explanation="2 of 2 claims are supported", judge="local")
        return AttemptResult(
            output=output,
            seconds=len(output) / 50,
            context=context,
            retrieved_refs=list(retrieved),
            cited_refs=["leave.md", *["blog.md"] * ("recall" in scores)],
            scores={"recall": PASS, "grounded": grounded} | scores,
        )

    right = attempt("Up to 5 days carry over, and they expire on 31 March.")
    claims = [
        Claim(text=text, written=text, verdict=verdict, passage=passage)
        for text, verdict, passage in (
            ("Up to 10 days carry over", "contradicted", "up to 5 unused days  carry over"),
            ("they never expire", "unsure", "expire on 31 March"),
        )
    ]
    invented = attempt(
        "Up to 10 days carry over, and they never expire.",
        ("leave.md", "sick-pay.md"),
        recall=fail("retrieved 1 of 2 relevant refs; missing carry-over.md", value=0.5),
        grounded=fail('contradicted: "Up to 10 days carry over"', judge="local", claims=claims),
    )
    unread = Score.error("the judge's reply was cut off", raw='{"verdicts": ["supp', judge="claude")
    questions = {
        "How much leave can I carry over?": [right, invented],
        "When does carried leave expire?": [right, attempt(right.output, grounded=unread)],
        "Do unused days roll into next year?": [right, right],
    }
    known = {"expected_output": right.output, "relevant_refs": ["leave.md", "carry-over.md"]}
    run = [
        CaseAttempts(Case(input=text, **known), attempts) for text, attempts in questions.items()
    ]
    return report_of(run, name="handbook-rag", command="evalflow run flows/handbook.py")


def conversation():
    """The agent says that it refunded $20, and writes $40 in the second of three turns."""
    lookup = Step(name="lookup", args={"order": "A1"}, output={"total": 20})
    refund = Step(name="refund", args={"order": "A1", "amount": 40})
    wrote = StateChange(path="orders.A1.refunded", before="0", after="40")
    turns = [
        Turn("user", "My kettle arrived broken."),
        Turn("agent", "Which order was it?"),
        Turn("user", "Order A1."),
        Turn("agent", "I have refunded $20.", [lookup, refund], [wrote]),
        Turn("user", "Thanks."),
        Turn("agent", "Goodbye."),
    ]

    def state(refunded):
        return {"orders": {"A1": {"total": 20, "refunded": refunded}, "B2": {"total": 7}}}

    scores = {"outcome": fail("orders.A1.refunded is 40, expected 20 (written in turn 2)")}
    attempt = AttemptResult(
        output="Goodbye.",
        turns=turns,
        steps=[lookup, refund],
        ended="user",
        state=state(40),
        scores=scores,
    )
    case = Case(name="kettle", input="Ask for a refund.", expected_state=state(20))
    return report_of([CaseAttempts(case, [attempt])], name="support")


def stopped():
    return report_of(
        refund_run()[:4],
        stopped="the budget of $5.00 is spent",
        not_run=["late return", "wrong size"],
        resume_command="evalflow run flows/refund.py --resume 20260301-020000-4f2a",
    )


def hostile(text=HOSTILE, *, passes=False):
    """`text` in every field that a user, a subject or a judge can fill."""
    step = Step(name=text, args={text: text}, output=text, error=text)
    judged = {"judge": text, "model": text, "raw": text, "probabilities": {text: 0.5}}

    def attempt(score):
        texts = dict.fromkeys(["context", "retrieved_refs", "cited_refs"], (text,))
        change = StateChange(path=text, before=text, after=text)
        return AttemptResult(
            output=f"{text}{score.status}",
            steps=[step, step],
            turns=[Turn("user", text), Turn("agent", text, [step], [change])],
            state={text: {text: score.status}},
            scores={text: score},
            **texts,
        )

    def case(name, *attempts):
        fields = {"category": text, "tags": [text], "relevant_refs": [text, f"{text}?"]}
        known = {"expected_output": {text: text}, "expected_steps": [step]}
        known["metadata"] = {text: text, "expected_state": {text: {text: text}}}
        return CaseAttempts(Case(name=f"{name}{text}", input=text, **fields, **known), attempts)

    claim = Claim(text=text, verdict="contradicted", reason=text, passage=text, written=text)
    good, bad = attempt(PASS), attempt(fail(text, wrong_steps=[0], claims=[claim], **judged))
    crash = crashed("", text, text).attempts[0]
    names = ["broke", "flaky", "crashed", "unjudged", "fixed", "removed"]
    old = [case(name, bad if name == "fixed" else good) for name in names]
    green = report_of(old, name=text, run_id=text, limits=Limits(threshold=0))
    if passes:
        return green
    run = [
        case("broke", bad, bad),
        case("flaky", good, bad),
        case("crashed", crash, crash),
        case("unjudged", *[attempt(Score.error(text, **judged))] * 2),
        case("fixed", good, good),
        case("added", *[attempt(Score.skip(text))] * 2),
    ]
    texts = ["name", "run_id", "folder", "url", "baseline", "command", "resume_command"]
    report = report_of(
        run,
        before=[green],
        about={text: text},
        subject_usage=Usage(model=text),
        **dict.fromkeys(texts, text),
    )
    more = {"stopped": text, "selection": text, "not_run": [text], "warnings": [text]}
    return with_last_pass(report, green).model_copy(update=more)


def huge(cases, *, text, scorers=3):
    """Every case misses every scorer, with `text` wherever there is room for it."""
    scores = {f"scorer {number}": fail(text) for number in range(scorers)}
    steps = [Step(name="search", args={"query": text}, output=text)] * 3
    attempt = AttemptResult(output=text, context=[text] * 3, steps=steps, seconds=1, scores=scores)
    known = {"input": text, "expected_output": text[::-1]}
    return report_of(
        [CaseAttempts(Case(name=f"{n} {text[:150]}", **known), [attempt]) for n in range(cases)]
    )
