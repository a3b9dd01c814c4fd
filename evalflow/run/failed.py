"""`--failed`: which cases failed in an earlier run, and what became of them in this one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from evalflow.core.errors import ConfigError, NothingToRun
from evalflow.core.report import CaseResult, Rerun, RunRecord
from evalflow.core.values import count, preview
from evalflow.settings import Settings
from evalflow.store.runs import Results, RunFolder
from evalflow.store.upgrade import CaseNames


@dataclass(frozen=True)
class Failures:
    """The cases that were failing after an earlier run."""

    run_id: str
    cases: list[str]
    chosen: set[str]
    """Those to run again: all of them, or those of one cause."""
    flags: list[str]
    """They choose the same cases when other runs have been made."""

    @classmethod
    def of(
        cls,
        settings: Settings,
        results: Results,
        known: set[str],
        names: CaseNames,
        warnings: list[str],
    ) -> Self | None:
        """`None` unless the settings ask for failures. `known` are the cases in the data."""
        if not settings.asks_for_failures:
            return None
        earlier = _earlier(settings, results).report(RunRecord)
        failing = [case.name for case in earlier.cases if case.failing]
        # After `--cause 1`, the other causes have not gone away.
        failing += earlier.rerun.left if earlier.rerun else []
        if not failing:
            raise (NothingToRun if earlier.passed else ConfigError)(_nothing_failed(earlier))
        flags, asked = ["--failed", earlier.run_id], failing
        if settings.cause is not None:
            flags += ["--cause", str(settings.cause)]
            asked = _of_cause(earlier, settings.cause)
        chosen = set(map(names.current, asked))
        if gone := chosen - known:
            said = f"{count(len(gone), 'failed case')}, such as {preview(min(gone))}"
            warnings.append(f"The data no longer has {said}.")
            if gone == chosen:
                raise ConfigError(f"{warnings[-1]} No other is left to run.")
        cases = [name for name in map(names.current, failing) if name in known]
        return cls(earlier.run_id, cases, chosen & known, flags)

    def after(self, results: Sequence[CaseResult]) -> Rerun:
        """A case that every scorer skipped has not been shown to be fixed."""
        scored = {case.name: case for case in results if case.scored}
        return Rerun(
            of=self.run_id,
            fixed=[name for name, case in scored.items() if not case.failing],
            failing=[name for name, case in scored.items() if case.failing],
            left=[name for name in self.cases if name not in scored],
        )


def _earlier(settings: Settings, results: Results) -> RunFolder:
    if isinstance(settings.failed, str):
        return results.find(settings.failed, settings.name)
    # A run that was killed, or is still going, has no failures to go by.
    finished = results.latest(settings.name, lambda run: "report.json" in run.location.names())
    return finished or results.find("latest", settings.name)


def _of_cause(earlier: RunRecord, number: int) -> list[str]:
    if number <= len(earlier.causes):
        return earlier.causes[number - 1].cases
    causes = count(len(earlier.causes), "cause")
    said = f"Run {earlier.run_id} has {causes}, so there is no cause {number}."
    if earlier.rerun:
        said += f" For a cause of the run before it, add --failed {earlier.rerun.of}."
    raise ConfigError(said)


def _nothing_failed(earlier: RunRecord) -> str:
    said = f"No case failed in run {earlier.run_id}, so there is none to run again."
    if earlier.complete:
        return said
    return f"{said} That run was partial: name another, or run every case."
