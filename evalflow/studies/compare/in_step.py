"""Keeps the variants of a comparison in step and, with `stop_early`, stops the beaten ones."""

from collections.abc import Mapping
from itertools import chain

from evalflow.gate import CaseAttempts, Gate, Limits, Reference
from evalflow.gate.pairwise import PairwiseTests, VariantCase
from evalflow.gate.sequential import shuffled
from evalflow.gate.statistics import group_of
from evalflow.run.lockstep import Lockstep
from evalflow.run.pipeline import Capacity
from evalflow.run.state import Run, StopReason
from evalflow.studies.compare.criteria import Sides
from evalflow.studies.compare.plan import ComparisonPlan


class VariantsInStep(Lockstep):
    def __init__(self, plan: ComparisonPlan, runs: Mapping[str, Run], capacity: Capacity) -> None:
        names: dict[str, list[str]] = {}
        for planned in plan.first.cases:
            names.setdefault(group_of(planned.case), []).append(planned.case.name)
        self.groups = [names[x] for x in (shuffled(names, plan.seed) if plan.stop_early else names)]
        """Each group's cases, in the order that they run."""
        super().__init__(runs, list(chain(*self.groups)), capacity)
        self._stop_early, self._criterion = plan.stop_early, plan.criterion
        if not plan.stop_early:
            self.lead = len(self.order)
        self._tests = PairwiseTests(list(runs), stop_early=True, scale=plan.criterion.scale)
        self._last_cases = {group[-1] for group in self.groups}
        self._group: list[Sides] = []
        self._preferred: set[tuple[str, str]] = set()
        limits = Limits(pass_rule=plan.first.gate.limits.pass_rule)
        self._gate = Gate([each.name for each in plan.first.scorers], limits, Reference())

    async def later_variants(self, name: str, case: str) -> list[str] | None:
        """Wait until a variant and those after it have finished a case. `None` if it stopped."""
        later = list(self.runs)[list(self.runs).index(name) + 1 :]
        while not self.runs[name].stopped:
            later = [each for each in later if StopReason.NOT_NEEDED not in self.runs[each].stops]
            if all(Lockstep._finished(self, each, case) for each in (name, *later)):
                return later
            await self._moved.wait()
        return None

    def preferred(self, name: str, case: str) -> None:
        """A variant's output has been judged against those of the variants after it."""
        self._preferred.add((name, case))
        self.settle()

    def _finished(self, name: str, case: str) -> CaseAttempts | None:
        waits = self._criterion.by.kind == "preference" and (name, case) not in self._preferred
        return super()._finished(name, case) if self._stop_early and not waits else None

    def count(self, case: str, attempts: Mapping[str, CaseAttempts]) -> None:
        tests, has_rule = self._tests, self._gate.limits.pass_rule is not None
        verdicts = {name: self._gate.decide([tried]) for name, tried in attempts.items()}
        self._group.append(
            {n: VariantCase.all_of(x, has_pass_rule=has_rule)[case] for n, x in verdicts.items()}
        )
        if case not in self._last_cases:
            return
        self._criterion.count(tests, self._group)
        self._group = []
        for name in (name for name in attempts if name not in tests.running):
            winners = " and ".join(tests.beaten_by(name))
            why = f"{winners} had beaten it" if winners else "every other variant was beaten"
            self.runs[name].stop(StopReason.NOT_NEEDED, f"{why} (stop_early)")
