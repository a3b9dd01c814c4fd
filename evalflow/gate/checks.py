"""The limits that need no statistics: on misses, drops, errors, and what a run may lack."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from evalflow.core.report import Breach, ScorerSummary
from evalflow.core.values import count, preview
from evalflow.gate.attempts import only_scorer_failed
from evalflow.gate.limits import Allow
from evalflow.gate.policy import was_fresh
from evalflow.gate.rules import Findings, RunResults
from evalflow.gate.statistics import by_group, group_of, pass_at_k, pass_hat_k, share_interval


class _Leniency(NamedTuple):
    """Something that breaks a limit, and is only a warning under `strict=False`."""

    warning: str
    breach: Breach | None


@dataclass(frozen=True)
class Checks:
    """`found` is what the statistical rules found, which may have cleared some misses."""

    results: RunResults
    found: Findings

    @cached_property
    def summaries(self) -> dict[str, ScorerSummary]:
        return {scorer: summary for scorer, (summary, _) in self._by_scorer.items()}

    @cached_property
    def voiding(self) -> list[Breach]:
        """What keeps a run from saying anything about quality, whatever its limits."""
        return list(self._voiding())

    @cached_property
    def breaches(self) -> list[Breach]:
        """Every limit that is broken."""
        breaches = list(self._always_broken)
        breaches += (x.breach for x in self._leniencies if x.breach and self._is_strict)
        # A run that fails anyway has not paid for the attempts that would settle these.
        breaches += (each for each in self.found.unsettled if each.metric or not breaches)
        return breaches or list(self._missing_baseline())

    @property
    def exit_code(self) -> Literal[0, 1, 3]:
        if not self.breaches:
            return 0
        return 1 if any(each.is_on_quality for each in self.breaches) and not self.voiding else 3

    def warnings(self) -> list[str]:
        """What a reader should know, though it breaks no limit."""
        lenient = (x.warning for x in self._leniencies if not (x.breach and self._is_strict))
        return [*self._unchecked(), *self.found.warnings, *lenient]

    @property
    def _is_strict(self) -> bool:
        return self.results.limits.strict and not self.voiding

    def _voiding(self) -> Iterator[Breach]:
        results = self.results
        attempts = (attempt for tried in results.run for attempt in tried.attempts)
        scores = (score for attempt in attempts for score in attempt.scores.values())
        if results.stopped:
            yield Breach(kind="no-verdict", message=f"the run stopped early: {results.stopped}")
        elif results.all_crashed:
            names = [case.name for case in results.cases]
            yield Breach(kind="no-verdict", message="every attempt errored", cases=names)
        elif all(score.status in ("skip", "error") for score in scores):
            yield Breach(kind="no-verdict", message="nothing was scored")
        if faults := results.rule_faults:
            message = f"pass_rule {next(iter(faults.values()))}"
            yield Breach(kind="no-verdict", message=message, cases=list(faults))

    @cached_property
    def _always_broken(self) -> list[Breach]:
        breaches = [*self.voiding, *self._under_threshold()]
        for scorer in self.results.scorers:
            breaches += [*self._over_allowance(scorer), *self._musts(scorer)]
        return [*breaches, *self._harness_faults(), *self.found.breaches]

    @cached_property
    def _leniencies(self) -> list[_Leniency]:
        skips = [*self._idle_scorers(), *self._mostly_skipped()]
        return [*skips, *self._leftover_errors(), *self._removed()]

    def _missing_baseline(self) -> Iterator[Breach]:
        """With no baseline, any miss might be a drop."""
        results, reference = self.results, self.results.reference
        if reference.baseline or not (reference.scope.needs_baseline and results.limits.strict):
            return
        missed = [c.name for c in results.cases if any(s.missed for s in c.scores.values())]
        message = (
            f"{count(len(missed), 'case')} missed, and there is no baseline to show that this is "
            "no worse than before. To start from here, approve a complete run"
        )
        if missed:
            yield Breach(kind="no-baseline", message=message, cases=missed)

    def how_to_allow_errors(self) -> str | None:
        """Names the argument under which this run's errors would not cost it its verdict."""
        results, needed = self.results, self._uncovered_errors
        scored = {name: len(results.cases) - self.summaries[name].skip for name in needed}
        # To allow an error on every case would be to switch the scorer off.
        if not needed or any(len(needed[name]) == scored[name] for name in needed):
            return None
        share = f"{max(math.ceil(100 * len(needed[name]) / scored[name]) for name in needed)}%"
        allow = {name: results.limits.written(name) for name in results.scorers}
        allow |= {name: replace(allow[name], error=share) for name in needed}
        code = _as_code(allow[results.scorers[0]])
        if len(set(allow.values())) > 1:
            given = (name for name in allow if name in needed or name in results.limits.allow)
            code = f"{{{', '.join(f'{name!r}: {_as_code(allow[name])}' for name in given)}}}"
        return f"To put up with this share of errors, set allow={code}"

    def _unchecked(self) -> Iterator[str]:
        results, reference = self.results, self.results.reference
        if unscored := len(results.cases) - len(results.scored):
            yield f"Every scorer skipped {count(unscored, 'case')}, which the pass rate leaves out."
        yield from self._repeated_calls()
        for name, summary in self.summaries.items():
            # A case's own `skip` is pointed out once, while the baseline still has its outcome.
            skipped = (case.name for case in results.cases if case.scores[name].status == "skip")
            passed = sum(
                bool((old := reference.outcome(c, name)) and old.can_drop) for c in skipped
            )
            if passed and summary.skip < len(results.cases):
                yield f"{name} skipped {count(passed, 'case')} that passed in the baseline."
        if reference.baseline is None or not results.cases or results.fresh:
            return
        if not any(case.name in reference.known_cases for case in results.cases):
            yield "The baseline has none of these cases, so no drop could be seen."
            return
        known = {scorer for outcomes in reference.baseline.cases.values() for scorer in outcomes}
        known |= {scorer for _, scorer in reference.watched}
        for name, summary in self.summaries.items():
            if name not in known and summary.skip < len(results.cases):
                yield f"{name} is not in the baseline, so its drops are not gated."

    @cached_property
    def _by_scorer(self) -> dict[str, tuple[ScorerSummary, list[str]]]:
        return {scorer: self._summarise(scorer) for scorer in self.results.scorers}

    def _cleared(self, scorer: str) -> set[str]:
        return {e.case for e in self.found.evidence if e.scorer == scorer and not e.confirmed}

    @cached_property
    def _errors(self) -> dict[str, list[str]]:
        """By scorer, the cases with an error that `confirm` has not cleared."""
        errors = {}
        for scorer in self.results.scorers:
            cleared = self._cleared(scorer)
            errors[scorer] = [x for x in self.results.with_errors(scorer) if x not in cleared]
        return errors

    @cached_property
    def _uncovered_errors(self) -> dict[str, list[str]]:
        allowed = self.results.allowed
        return {name: of for name, of in self._errors.items() if len(of) > allowed(name).errors}

    def _summarise(self, scorer: str) -> tuple[ScorerSummary, list[str]]:
        """One scorer over all cases, and the misses that count against its limit."""
        run, cases, reference = self.results.run, self.results.cases, self.results.reference
        allowed = self.results.allowed(scorer)
        statuses = Counter(case.scores[scorer].status for case in cases)
        scores = {c.name: c.scores[scorer] for c in cases if c.scores[scorer].status != "skip"}
        tallies = {tried.case.name: tried.tally(scorer) for tried in run}
        counted = [tallies[name] for name in scores]
        ks = range(1, min((each.attempts for each in counted), default=0) + 1)
        groups = by_group((group_of(c), scores[c.name].passed) for c in cases if c.name in scores)

        cleared = self._cleared(scorer)
        missed = [name for name, score in scores.items() if score.missed]
        errors = self._errors[scorer] if len(self._errors[scorer]) <= allowed.errors else []
        covered = [name for name in errors if scores[name].status == "error"]
        let_off = cleared.union(covered)
        misses = [name for name in missed if name not in let_off]
        faulty = {
            t.case.name for t in run if t.harness_faults and only_scorer_failed(t.attempts, scorer)
        }
        outage = [name for name in missed if name in self.found.outage]
        summary = ScorerSummary(
            pass_=statuses["pass"],
            fail=statuses["fail"],
            unsure=statuses["unsure"],
            error=statuses["error"],
            skip=statuses["skip"],
            mean=sum(s.value or 0.0 for s in scores.values()) / len(scores) if scores else None,
            interval=share_interval(groups),
            broke=[n for n in misses if reference.can_drop(n, scorer) and n not in faulty],
            fixed=[
                name
                for name, score in scores.items()
                if score.passed and (old := reference.outcome(name, scorer)) and not old.can_drop
            ],
            flaky=[name for name in missed if name in cleared or tallies[name].passes],
            pass_hat_k={str(k): pass_hat_k(counted, k) for k in ks},
            pass_at_k={str(k): pass_at_k(counted, k) for k in ks},
            misses=len(misses),
            allowed_misses=allowed.misses,
            allowed_drops=allowed.drops,
            excused=list(dict.fromkeys([*covered, *outage])),
        )
        return summary, misses

    def _under_threshold(self) -> Iterator[Breach]:
        threshold, scored = self.results.limits.threshold, self.results.scored
        passes = sum(case.passed for case in scored)
        if threshold is not None and scored and passes / len(scored) < threshold:
            yield Breach(
                kind="threshold",
                message=f"pass rate: {passes} of {len(scored)} is under {threshold * 100:g}%",
                cases=[case.name for case in scored if not case.passed],
            )

    def _over_allowance(self, scorer: str) -> Iterator[Breach]:
        summary, misses = self._by_scorer[scorer]
        if len(summary.broke) > summary.allowed_drops:
            message = f"{scorer}: {len(summary.broke)} dropped, {summary.allowed_drops} allowed"
            yield Breach(kind="drop", scorer=scorer, message=message, cases=summary.broke)
            if misses == summary.broke:  # the same cases again would say nothing new
                return
        if summary.allowed_misses is not None and len(misses) > summary.allowed_misses:
            message = f"{scorer}: {len(misses)} missed, {summary.allowed_misses} allowed"
            yield Breach(kind="miss", scorer=scorer, message=message, cases=misses)

    def _musts(self, scorer: str) -> Iterator[Breach]:
        bound = [case for case in self.results.cases if scorer in case.must]
        if missed := [case.name for case in bound if case.scores[scorer].missed]:
            message = f"{scorer}: missed on {count(len(missed), 'case')} where it must pass"
            yield Breach(kind="must", scorer=scorer, message=message, cases=missed)
        if skipped := [case.name for case in bound if case.scores[scorer].status == "skip"]:
            message = f"{scorer}: skipped on {count(len(skipped), 'case')} where it must pass"
            yield Breach(kind="no-verdict", scorer=scorer, message=message, cases=skipped)

    def _harness_faults(self) -> Iterator[Breach]:
        """Such a case was not tested, so no allowance for misses covers it."""
        parts: dict[str, list[str]] = {}
        excused = {scorer: set(summary.excused) for scorer, summary in self.summaries.items()}
        for tried in (tried for tried in self.results.run if tried.harness_faults):
            scorers = [scorer for scorer in self.summaries if tried.tally(scorer).attempts]
            if any(tried.case.name not in excused[scorer] for scorer in scorers):
                for part in sorted(tried.harness_faults):
                    parts.setdefault(part, []).append(tried.case.name)
        for part, names in parts.items():
            message = f"the {part} failed on {count(len(names), 'case')}"
            yield Breach(kind="no-verdict", message=message, cases=names)

    def _idle_scorers(self) -> Iterator[_Leniency]:
        results = self.results
        for name, summary in self.summaries.items():
            if results.cases and summary.skip == len(results.cases):
                skips = [case.scores[name] for case in results.cases]
                why = f" ({skips[0].explanation})" if skips[0].explanation else ""
                said = f"{name} checked nothing: it skipped every case{why}"
                # In a run of some cases, it may only be that none of those is for this scorer.
                meant = not results.whole or name in results.limits.optional
                meant |= any(skip.skipped_by == "flag" for skip in skips)
                breach = Breach(kind="no-verdict", scorer=name, message=said)
                yield _Leniency(f"{said}.", None if meant else breach)

    def _mostly_skipped(self) -> Iterator[_Leniency]:
        """Otherwise a subject that gives the scorers nothing to check passes on a few cases."""
        results, reference = self.results, self.results.reference
        if reference.baseline or reference.baseline_file or not results.representative:
            return
        own = set(results.scorers).difference(results.limits.optional)
        unscored = (case for case in results.cases if not case.scored)
        skipped = [case.name for case in unscored if any(case.scores[x].escaped for x in own)]
        if len(skipped) > len(results.scored) > 0:
            said = f"only {len(results.scored):,} of {len(results.cases):,} cases were scored"
            message = (
                f"{said}, and no baseline shows that so many skips are usual. If they are, name "
                "the scorers in those cases' `skip`, or approve this run and compare with it"
            )
            breach = Breach(kind="no-baseline", message=message, cases=skipped)
            yield _Leniency(f"{said.capitalize()}.", breach)

    def _leftover_errors(self) -> Iterator[_Leniency]:
        """An error is no evidence, so an allowance for misses does not cover one."""
        # A fault of the harness has a breach of its own.
        faulty = {tried.case.name for tried in self.results.run if tried.harness_faults}
        fix, accounted_for = self.how_to_allow_errors(), {x.scorer for x in self._always_broken}
        for name, cases in self._uncovered_errors.items():
            errors = [case for case in cases if case not in faulty]
            if errors and name not in accounted_for:
                said = f"{name}: {count(len(errors), 'case')} ended in an error"
                message, fix = ". ".join(filter(None, [said, fix])), None
                breach = Breach(kind="no-verdict", scorer=name, message=message, cases=errors)
                yield _Leniency(f"{said}, which counts as a miss within the limits.", breach)

    def _removed(self) -> Iterator[_Leniency]:
        results, reference = self.results, self.results.reference
        until = "What is gone stays watched until a run without it is approved."
        for name in dict.fromkeys(s for _, s in reference.watched if s not in results.scorers):
            said = f"{name}: it passed in the baseline, and is gone"
            warning = f"The baseline has a scorer {name} that this run does not. {until}"
            yield _Leniency(warning, Breach(kind="removed", message=said))
        # Yesterday's traffic is not expected again.
        is_traffic = results.fresh and (reference.scope.recorded or was_fresh(reference.baseline))
        present = {case.name for case in results.cases}
        gone = list(dict.fromkeys(case for case, _ in reference.watched if case not in present))
        if gone and results.whole and not is_traffic:
            said = f"{count(len(gone), 'case')} that passed in the baseline"
            said += f" {'is' if len(gone) == 1 else 'are'} gone: {_some(gone)}"
            yield _Leniency(f"{said}. {until}", Breach(kind="removed", message=said, cases=gone))

    def _repeated_calls(self) -> Iterator[str]:
        """A try that failed may have had effects, which the next try then repeats."""
        calls = [
            (tried.case.name, step.name)
            for tried in self.results.run
            for attempt in (*tried.attempts, *tried.extra)
            for earlier in attempt.earlier_tries
            for step in earlier.steps or ()
            if step.kind == "tool"
        ]
        if calls:
            cases, tools = (list(dict.fromkeys(names)) for names in zip(*calls, strict=True))
            yield (
                f"{count(len(cases), 'case')} ({_some(cases)}) called {_some(tools)} in a try that "
                "then failed and was retried, so those calls may have taken effect twice. If they "
                "must not be repeated, set retries=0."
            )


def _as_code(allow: Allow) -> str:
    given: Mapping[str, int | str] = {name: each for name, each in vars(allow).items() if each}
    written = (
        f'{name}="{x}"' if isinstance(x, str) else f"{name}={x}" for name, x in given.items()
    )
    return f"Allow({', '.join(written)})"


def _some(names: Sequence[str], most: int = 3) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(preview(name, 60) for name in names[:most]) + more
