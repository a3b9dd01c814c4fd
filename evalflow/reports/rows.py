"""A run's results as flat rows, and its pass rate by any column, for a notebook."""

from collections.abc import Hashable, Iterator
from itertools import product
from typing import Any

from evalflow.core.errors import ConfigError, choices
from evalflow.core.report import CaseResult, Estimate, RunRecord
from evalflow.core.values import as_text
from evalflow.gate.statistics import by_group, group_of, share_interval

_OF_A_CASE = ("category", "tags", "group")


class Rate(Estimate):
    """A pass rate. Its interval counts the cases of one group as less than independent."""

    passes: int
    cases: int


def rows(run: RunRecord) -> Iterator[dict[str, Any]]:
    """All have the same keys. The extra attempts of `confirm` are in no rate, and have no rows."""
    columns = _metadata_columns(run)
    for case in _grouped(run):
        for (number, attempt), scorer in product(enumerate(case.attempts, 1), case.scores):
            score, usage = attempt.scores[scorer], attempt.usage
            row = {
                "evaluation": run.name,
                "run_id": run.run_id,
                "case": case.name,
                "attempt": number,
                "scorer": scorer,
                "status": score.status,
                "passed": None if score.status == "skip" else score.passed,
                **{
                    key: getattr(score, key) for key in ("value", "measure", "explanation", "cause")
                },
                "case_passed": case.passed if case.scored else None,
                **{key: getattr(case, key) for key in (*_OF_A_CASE, "input", "expected_output")},
                **{key: getattr(attempt, key) for key in ("output", "error", "seconds")},
                "input_tokens": usage and usage.input_tokens,
                "output_tokens": usage and usage.output_tokens,
                "cost": usage and usage.priced().cost,
            }
            yield row | {f"metadata.{k}" if k in row else k: case.metadata.get(k) for k in columns}


def rates_by(run: RunRecord, column: str, scorer: str | None) -> dict[Any, Rate]:
    known = [*_OF_A_CASE, "scorer", *_metadata_columns(run)]
    if column.removeprefix("metadata.") not in known:
        raise ConfigError(f"The cases have no column {column!r}. {choices(column, known)}")
    if scorer is not None and scorer not in run.scorers:
        raise ConfigError(f"There is no scorer {scorer!r}. {choices(scorer, run.scorers)}")
    outcomes: dict[Any, list[tuple[str, bool]]] = {}
    for case in _grouped(run):
        for value in [scorer] if scorer and column == "scorer" else _values(case, column):
            if (passed := _passed(case, value if column == "scorer" else scorer)) is not None:
                outcomes.setdefault(value, []).append((group_of(case), passed))
    rates = {value: _rate(each) for value, each in outcomes.items()}
    return dict(sorted(rates.items(), key=lambda item: item[1].value))


def _grouped(run: RunRecord) -> Iterator[CaseResult]:
    """The cases. One whose name is others' group, as a varied case's is, is in that group too."""
    groups = {case.group for case in run.cases}
    for case in run.cases:
        heads_group = case.group is None and case.name in groups
        yield case.model_copy(update={"group": case.name}) if heads_group else case


def _metadata_columns(run: RunRecord) -> list[str]:
    return list(dict.fromkeys(key for case in run.cases for key in case.metadata))


def _values(case: CaseResult, column: str) -> list[Any]:
    if column == "scorer":
        return list(case.scores)
    is_field = column in _OF_A_CASE
    held = (
        getattr(case, column) if is_field else case.metadata.get(column.removeprefix("metadata."))
    )
    items = (held or [None]) if isinstance(held, list) else [held]
    return list(dict.fromkeys(x if isinstance(x, Hashable) else as_text(x) for x in items))


def _passed(case: CaseResult, scorer: str | None) -> bool | None:
    """`None` for a skip, which is in no rate."""
    if scorer is None:
        return case.passed if case.scored else None
    return None if case.scores[scorer].status == "skip" else case.scores[scorer].passed


def _rate(outcomes: list[tuple[str, bool]]) -> Rate:
    passes, cases = sum(passed for _, passed in outcomes), len(outcomes)
    interval = share_interval(by_group(outcomes)) or (0.0, 1.0)
    return Rate(value=passes / cases, interval=interval, passes=passes, cases=cases)
