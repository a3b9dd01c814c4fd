"""How much work a plan holds and what its judges would cost, for `--dry-run`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from evalflow.core.attempt import Attempt
from evalflow.core.case import Case
from evalflow.core.encoder import restore
from evalflow.core.experiment import Experiment
from evalflow.core.record import Record
from evalflow.core.usage import Usage
from evalflow.core.values import count
from evalflow.judges import Judge, JudgeError
from evalflow.judges.grading import first_requests
from evalflow.run.plan import Plan, PlannedScorer, sharing_requests
from evalflow.run.quick import cases_needed, quick_gate
from evalflow.run.state import JobResults
from evalflow.store.caches import FileStore
from evalflow.store.journal import Ledger, read_journal
from evalflow.subjects.recordings import recorded_attempt

# In place of what the subject has not produced yet.
_OUTPUT = " ".join(
    f"Sentence {n} of the answer is about as long as sentences usually are." for n in range(5)
)
_CONTEXT = ["A retrieved passage goes on for some time. " * 50]


class Workload(Record):
    """The calls and cost of a plan, before the judge cache, retries, escalation and `confirm`."""

    cases: int
    scorers: list[str]
    subject_calls: int
    judge_requests: int
    judge_cost: float | None
    """Dollars, without a batch. `None` if a judge's price is unknown."""
    judge_cost_batch: float | None
    """Dollars, in batches where a judge has them. `None` if none has, or a price is unknown."""
    outputs_assumed: bool
    """Whether the costs rest on stand-ins for outputs that do not exist yet."""
    not_estimated: list[str]
    """Who else a run may pay: "the subject", "the simulated user"."""

    def omissions_in_words(self) -> str:
        return f"The cost of {' and of '.join(self.not_estimated)} is not estimated."

    def cost_in_words(self) -> str:
        if self.judge_cost is None:
            return "The judge's cost is unknown. An API judge takes a price= to estimate it with."
        if self.judge_cost == 0:
            return "Judging would cost nothing."
        text = f"Judging would cost about {_dollars(self.judge_cost)}"
        if self.judge_cost_batch is not None:
            text += f" without a batch, and {_dollars(self.judge_cost_batch)} with --batch"
        if self.outputs_assumed:
            text += ", for outputs of five sentences"
        return f"{text}. A model that thinks first costs more."


class DryRun(NamedTuple):
    """What `--dry-run` prints: `facts` as JSON, or else `lines`."""

    name: str
    facts: dict[str, Any]
    lines: list[str]
    exit_code: int = 0

    def as_json(self) -> dict[str, Any]:
        return {"name": self.name, "dry_run": True, "exit_code": self.exit_code} | self.facts


def dry_run(plan: Plan, last_green: Callable[[str], Experiment | None] | None = None) -> DryRun:
    """`last_green` finds that run by the evaluation's name. Only a quick run's estimate asks."""
    work = estimate(plan)
    lines = [
        f"{plan.name} is ready: {count(work.cases, 'case')}, {count(len(work.scorers), 'scorer')}.",
        f"A run would make {count(work.subject_calls, 'subject call')} and "
        f"{count(work.judge_requests, 'judge request')}.",
    ]
    if work.judge_requests:
        lines.append("Cached answers would take requests away, and escalation would add some.")
        lines.append(work.cost_in_words())
    if work.not_estimated:
        lines.append(work.omissions_in_words())
    baseline, warnings = plan.gate.baseline, list(plan.warnings)
    if plan.scope.quick and plan.gate.last_green and last_green:
        baseline = last_green(plan.name)
    gate = quick_gate(
        plan, plan.best_case(baseline and plan.names.adopt(baseline)), warnings.append
    )
    in_words = [gate.in_words] if gate else plan.gate_in_words
    facts = {"warnings": warnings, "gate": in_words} | work.model_dump()
    if gate:
        cases = cases_needed(plan, gate)
        calls, asked = (n * cases // work.cases for n in (work.subject_calls, work.judge_requests))
        facts["quick"] = {"cases": cases, "subject_calls": calls, "judge_requests": asked}
        lines.append(
            f"That is for every case. With --quick, an unchanged subject would take about "
            f"{count(cases, 'case')}: {count(calls, 'subject call')} and "
            f"{count(asked, 'judge request')}. One that is slightly worse takes the most."
        )
    elif plan.gate.limits.may_rerun and plan.subject:
        lines.append("A drop or a change that may be noise would run again, which adds calls.")
    return DryRun(plan.name, facts, [*lines, *in_words, *warnings])


def estimate(plan: Plan) -> Workload:
    ledger = Ledger(read_journal(plan.resume.location) if plan.resume else ())
    files, results = FileStore(plan.results.location), JobResults(plan, ledger)
    calls, assumed = 0, False
    requests: list[tuple[Judge, Usage]] = []
    for job in filter(plan.source.has, plan.jobs):
        entry = ledger.attempt(job.key)
        if entry and (entry.result.disqualified or (entry.result.crashed and ledger.crashes_stand)):
            continue
        kept = entry if entry and entry.result.error is None else None
        unscored = results.unscored(job, kept) if kept else plan.scorers
        due = [each for each in unscored if each.judge and each.skips(job.case) is None]
        if saved := plan.source.stored.get(job.key) or (kept and kept.result):
            attempt = files.restore(restore(saved, job.case)[0])[0]
        elif plan.subject is None:
            attempt = recorded_attempt(job.case)
        else:
            calls, assumed, attempt = calls + 1, assumed or bool(due), _typical_attempt(job.case)
        requests += _requests(due, attempt)
    apis = {judge: api for judge, _ in requests if (api := judge.batch_api())}
    batched = [
        apis[judge].discounted(usage) if judge in apis else usage for judge, usage in requests
    ]
    payees = {
        "the subject": plan.subject,
        "the simulated user": plan.subject and plan.subject.simulator,
    }
    return Workload(
        cases=len(plan.cases),
        scorers=[each.name for each in plan.scorers],
        subject_calls=calls,
        judge_requests=len(requests),
        judge_cost=_cost([usage for _, usage in requests]),
        judge_cost_batch=_cost(batched) if apis else None,
        outputs_assumed=assumed,
        not_estimated=[name for name, payee in payees.items() if calls and payee is not None],
    )


def _requests(scorers: Sequence[PlannedScorer], attempt: Attempt) -> Iterator[tuple[Judge, Usage]]:
    for group in sharing_requests(scorers):
        judge, judged = group[0].judge, {each.name: each.judged for each in group if each.judged}
        assert judge is not None
        for asked, request in first_requests(judged, attempt, judge):
            try:
                yield asked, (asked.estimate(*request) or Usage()).priced()
            except JudgeError:  # the request would not be sent
                continue


def _typical_attempt(case: Case) -> Attempt:
    return Attempt(case=case, output=_OUTPUT, context=case.context or _CONTEXT, steps=[])


def _cost(usages: Sequence[Usage]) -> float | None:
    costs = [usage.cost for usage in usages if usage.cost is not None]
    return round(sum(costs), 6) if len(costs) == len(usages) else None


def _dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 else f"${amount:.4f}"
