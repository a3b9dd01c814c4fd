"""Groups rows into cases, and chooses the ones to run."""

import heapq
from collections.abc import Callable, Iterable, Sequence
from hashlib import sha256
from itertools import islice

from evalflow.core.case import UNCHECKED_FIELDS, Case, group_name
from evalflow.core.errors import ConfigError, NothingToRun, choices
from evalflow.core.fingerprint import data_fingerprint, digest
from evalflow.core.names import safe_name, untagged
from evalflow.core.secrets import Redactor
from evalflow.core.values import as_text, count, preview, shorten
from evalflow.core.variation import VARIED_FROM
from evalflow.datasets import to_cases
from evalflow.datasets.columns import as_recording, bare_name, columns_read_as_fields
from evalflow.datasets.loader import fetch
from evalflow.run.failed import Failures
from evalflow.run.plan import Job, PlannedCase
from evalflow.settings import Settings
from evalflow.subjects.recordings import is_recorded
from evalflow.tracing.exports import Traces

MOST_ATTEMPTS = 1_000_000
_LONGEST_GROUP = 200


# These say how a case is used or what once happened, not what is asked and expected.
_NOT_THE_CASE = {"tags", "must", "skip", "labels", "output", "steps", "retrieved_refs", "attempt"}


def read_rows(settings: Settings) -> list[Case]:
    """The evaluation's rows for one run."""
    return read_and_count(settings)[0]


def read_and_count(settings: Settings) -> tuple[list[Case], int]:
    """The rows, and the number of cases in the data, which counts the traces that were not read."""
    data = fetch(settings.data)
    if isinstance(data, Traces) and not (settings.filter or settings.asks_for_failures):
        rows, total = to_cases(_traces_to_select_from(data, settings)), len(data)
    else:
        rows = to_cases(data)
        total = len({row.name for row in rows})
    rows = rows if settings.subject is not None else list(map(as_recording, rows))
    return _grouped(rows, settings.group_by), total


def _grouped(rows: list[Case], column: str | None) -> list[Case]:
    """The rows, with `group` taken from the column that `group_by` names."""
    if column == "group":
        return rows
    values: list[object] = [None] * len(rows)
    if column is not None and column.lower() != "none":
        cells = [{**{k: v for k, v in row if row.has(k)}, **row.metadata} for row in rows]
        known = {str(key) for each in cells for key in each} - {"metadata"}
        alike = sorted(key for key in known if bare_name(key) == bare_name(column))
        if not alike:
            raise ConfigError(f"group_by: no case has {column!r}. {choices(column, known)}")
        values = [each.get(column if column in alike else alike[0]) for each in cells]
    pairs = zip(rows, map(group_name, values), strict=True)
    return [row.model_copy(update={"group": group}) for row, group in pairs]


def _traces_to_select_from(traces: Traces, settings: Settings) -> Sequence[Case]:
    """Only the rows that `select` may choose, and one more, so that it sees some are left out."""
    if settings.cases:
        named = set(settings.cases)
        kept = {*named, *islice((name for name in traces.names if name not in named), 1)}
    elif settings.limit is not None:
        kept = set(traces.names[: settings.limit + 1])
    elif settings.sample is not None:
        kept = draw(traces.names, settings.sample, settings.seed, spare=1)
    else:
        return traces
    return [traces[at] for at, name in enumerate(traces.names) if name in kept]


def plan_cases(
    rows: Sequence[Case], *, recorded: bool, repeats: int, redact: Redactor
) -> list[PlannedCase]:
    if len(rows) * repeats > MOST_ATTEMPTS:
        raise ConfigError(
            f"{len(rows) * repeats:,} attempts are more than the {MOST_ATTEMPTS:,} of one run."
        )
    if recorded:
        _check_recorded(rows, repeats)
    by_name: dict[str, list[Case]] = {}
    for row in rows:
        by_name.setdefault(row.name, []).append(row)
    planned: dict[str, PlannedCase] = {}
    for written, named in by_name.items():
        if (redacted := redact(written)) in planned:
            raise ConfigError(
                f"Without their secrets, two cases are named {redacted!r}. Name them."
            )
        name, group = safe_name(written, redact), _safe_group(named[0].group, redact)
        if (name, group) != (written, named[0].group):
            named = [row.model_copy(update={"name": name, "group": group}) for row in named]
        named = [_with_safe_original(row, redact) for row in named]
        attempts = sorted(named, key=lambda row: row.attempt or 0) if recorded else named[:1]
        planned[redacted] = PlannedCase(attempts[0], jobs_for(attempts * repeats))
    return list(planned.values())


def _with_safe_original(case: Case, redact: Redactor) -> Case:
    """A varied copy must name its original as the report does."""
    if (
        case.varied_from is None
        or (name := safe_name(case.varied_from, redact)) == case.varied_from
    ):
        return case
    return case.model_copy(update={"metadata": case.metadata | {VARIED_FROM: name}})


def _safe_group(group: str | None, redact: Redactor) -> str | None:
    """With no secret, and short even if it is a whole document."""
    safe = group and safe_name(group, redact)
    return (
        f"{shorten(safe, 60)} #{digest(safe)[:8]}" if safe and len(safe) > _LONGEST_GROUP else safe
    )


def jobs_for(rows: Sequence[Case]) -> tuple[Job, ...]:
    """One job for each row of a case."""
    return tuple(
        Job(
            case=row,
            key=f"{data_fingerprint(_stated(row))}.{number}",
            label=row.name if len(rows) == 1 else f"{row.name} ({number} of {len(rows)})",
            number=number,
        )
        for number, row in enumerate(rows, 1)
    )


def case_fingerprint(case: Case, *, recorded: bool) -> str:
    # A recording's other columns, such as a trace id, differ each time it is made.
    left_out = _NOT_THE_CASE | {"metadata"} if recorded else _NOT_THE_CASE
    return data_fingerprint({name: v for name, v in _stated(case).items() if name not in left_out})


def _stated(case: Case) -> dict[str, object]:
    """What a case's fingerprint and its journal keys are made of. Stored runs depend on this form.

    Absent fields are left out, so that adding a field to `Case` changes no fingerprint. Unchecked
    fields count as keys of `metadata`, so that a column and a field given in code are the same.
    """
    stated = {name: value for name, value in case if case.has(name) or name == "metadata"}
    metadata, from_columns = dict(case.metadata), columns_read_as_fields(case)
    for field in UNCHECKED_FIELDS:
        if field in from_columns or field == "group":  # regrouping a case does not edit it
            stated.pop(field, None)
        elif field in stated and field not in metadata:
            metadata[field] = stated.pop(field)
    stated |= {"name": untagged(case.name), "metadata": metadata}
    return {name: value for name, value in stated.items() if name != "metadata" or metadata}


def _check_recorded(rows: Sequence[Case], repeats: int) -> None:
    if missing := [row for row in rows if not is_recorded(row)]:
        raise ConfigError(
            f"There is no subject, and {count(len(missing), 'case')} of {len(rows):,} with no "
            f"recorded `output`, such as {preview(missing[0].name)}. Give subject=, or an output "
            "for every row."
        )
    if repeats > 1:
        raise ConfigError(
            "repeats needs a subject to call. Recorded rows are repeats when they share a name "
            "and differ in `attempt`."
        )


def select(
    cases: list[PlannedCase], settings: Settings, redact: Redactor, failures: Failures | None
) -> tuple[list[PlannedCase], list[str]]:
    """The chosen cases, and the flags that chose them if any case was left out."""
    chosen, flags = cases, []
    if failures:
        chosen = [planned for planned in cases if planned.case.name in failures.chosen]
        flags += failures.flags
    names = {planned.case.name for planned in cases}
    wanted = [safe_name(name, redact) for name in settings.cases]
    for name in wanted:
        if name not in names:
            raise ConfigError(f"There is no case {name!r}. {choices(name, names, most=8)}")
        flags += ["--case", name]
    if named := set(wanted):
        chosen = [planned for planned in chosen if planned.case.name in named]
    for written in settings.filter:
        accepts = case_filter(written, [planned.case for planned in cases])
        chosen = [planned for planned in chosen if accepts(planned.case)]
        flags += ["--filter", written]
    if not chosen:
        raise NothingToRun(f"No case fits all of: {' '.join(flags)}.")
    if settings.limit is not None:
        chosen = chosen[: settings.limit]
        flags += ["--limit", str(settings.limit)]
    if len(chosen) == len(cases):
        flags = []
    if settings.sample is not None:
        drawn = draw((planned.case.name for planned in chosen), settings.sample, settings.seed)
        chosen = [planned for planned in chosen if planned.case.name in drawn]
        flags += ["--sample", str(settings.sample), "--seed", str(settings.seed or 0)]
    return chosen, flags if len(chosen) < len(cases) else []


def draw(names: Iterable[str], size: int, seed: int | None, spare: int = 0) -> set[str]:
    """A random sample. Each name is ranked by a hash, so the order of the rows does not matter."""
    ranked = ((sha256(f"{seed or 0} {name}".encode()).digest(), name) for name in names)
    return {name for _, name in heapq.nsmallest(size + spare, ranked)}


def case_filter(written: str, cases: Sequence[Case]) -> Callable[[Case], bool]:
    field, equals, listed = (part.strip() for part in written.partition("="))
    if not equals or not listed.strip(", "):
        raise ConfigError(f"A filter looks like category=billing or tags=a,b, not {written!r}.")
    fields = {"category", "tags"} | {key for case in cases for key in case.metadata}
    if field not in fields:
        raise ConfigError(f"Cannot filter by {field!r}. {choices(field, fields)}")

    def values(case: Case) -> set[str]:
        held = getattr(case, field) if field in ("category", "tags") else case.metadata.get(field)
        items = held if isinstance(held, list) else [held]
        return {as_text(item).strip() for item in items if item is not None}

    known = set().union(*map(values, cases))
    wanted = {listed} if listed in known else {part.strip() for part in listed.split(",")} - {""}
    for value in sorted(wanted - known):
        raise ConfigError(f"No case has {field}={value}. {choices(value, known)}")
    return lambda case: not wanted.isdisjoint(values(case))
