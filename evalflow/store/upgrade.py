"""Brings stored data up to date as it is read: its format, and the names of its cases.

The files stay as they are, and other code can assume today's format. A new field needs nothing
here if its default is right for old data. tests/fixtures has each release's data.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

from evalflow.core.case import Case
from evalflow.core.experiment import ConfigDigests, Counts, PastRun, SomeExperiment, StoredMetric
from evalflow.core.fingerprint import digest
from evalflow.core.names import safe_name, tag_of
from evalflow.core.report import SomeReport
from evalflow.core.secrets import Redactor
from evalflow.gate.baseline import checked
from evalflow.gate.causes import explained

T = TypeVar("T")

_VERSION = re.compile(r"\d+\.\d+0")  # the id 1.10 is not the id 1.1
# `differs` reads an empty digest as unknown: neither the same as today's, nor edited.
_UNKNOWN_TERMS = dict.fromkeys(ConfigDigests.model_fields, "")


def manifest(stored: dict[str, Any]) -> dict[str, Any]:
    """run.json. Release 0.1 kept no digests of the gate, and neither it nor 0.2 had `settings`."""
    if "settings" in stored:
        return stored
    added = {
        "terms": _UNKNOWN_TERMS,
        "settings": _settings(stored),
        "stored_outputs": stored.get("rescore", False),
        "gated": not stored.get("calibration"),
    }
    return added | stored


def _settings(stored: dict[str, Any]) -> dict[str, Any]:
    """Gather them from the keys of their own, from `gate`, and from the flags in `selection`."""
    names = ("repeats", "branch", "judge", "judge_model", "judge_url", "batch")
    settings = {name: stored[name] for name in names if stored.get(name)}
    settings |= stored.get("gate", {})
    words = stored.get("selection", [])
    for flag, value in zip(words[::2], words[1::2], strict=True):
        if listed := {"--case": "cases", "--filter": "filter"}.get(flag):
            settings.setdefault(listed, []).append(value)
        else:
            settings[flag[2:]] = int(value)
    return settings


def report(stored: SomeReport) -> SomeReport:
    experiment = _with_counts(stored.experiment, stored.pass_rate)
    return explained(stored.model_copy(update={"experiment": experiment}), baseline=None)


def past_run(stored: PastRun) -> PastRun:
    green = stored.last_green and past_run(stored.last_green)
    return _with_counts(stored, stored.run.pass_rate).model_copy(update={"last_green": green})


def hides_last_green(past: PastRun) -> bool:
    """Whether it is a failed run of release 0.1, which kept no copy of the last green run.

    No migration can add that copy: only a search of the runs before it finds one.
    """
    return not (past.run.green or past.last_green or past.never_green)


def _with_counts(experiment: SomeExperiment, pass_rate: float) -> SomeExperiment:
    """Releases up to 0.2 kept no counts. The run's pass rate gives them, under its `pass_rule`."""
    if experiment.counts is not None:
        return experiment
    scored = len(experiment.cases)
    counts = Counts(passed=round(pass_rate * scored), scored=scored, checked=checked(experiment))
    return experiment.model_copy(update={"counts": counts})


class CaseNames:
    """Turns the name of a case in a stored run into its name in this run.

    The two differ if they are spelt differently, or hold a secret that only one of the runs knew.
    """

    def __init__(self, rows: Sequence[Case], redact: Redactor) -> None:
        self._redact = redact
        self._real = list(dict.fromkeys(row.name for row in rows))
        self._now = {name: safe_name(name, redact) for name in self._real}
        for real, safe in list(self._now.items()):
            if safe != real:
                self._now.setdefault(redact(real), safe)  # release 0.1 added no digest

    def adopt(self, stored: SomeExperiment) -> SomeExperiment:
        """A stored experiment with its cases under the names that they have in this run."""
        names = [self._now[real] for real in self._real]
        return with_current_spelling(_renamed(stored, self.current), names)

    def current(self, stored: str) -> str:
        if stored not in self._now:
            tag = tag_of(stored)
            known = self._by_digest.get(tag) if tag else None
            self._now[stored] = known or safe_name(stored, self._redact)
        return self._now[stored]

    @cached_property
    def _by_digest(self) -> dict[str, str]:
        return {digest(name)[:8]: self._now[name] for name in self._real}


def with_current_spelling(stored: SomeExperiment, names: Collection[str]) -> SomeExperiment:
    """Rename the stored cases that are today's cases under another spelling.

    Spellings may differ in surrounding spaces, or in how JSON is written: JavaScript writes
    `{"a":1.0}` as `{"a":1}`, and reorders keys that are numbers. A name that matches exactly, or
    that could stand for more than one case, is left alone.

    Args:
        stored: A baseline or a past run.
        names: The names of all of the evaluation's cases, including those filtered out of this run.
    """
    known, current = {*stored.cases, *stored.skipped, *stored.missing}, set(names)
    if known <= current or current <= known:
        return stored
    old, new = _by_meaning(known - current), _by_meaning(current - known)
    renames = {old[key]: new[key] for key in old.keys() & new.keys()}
    if stored.fingerprints:
        # A case's fingerprint covers its name, so the old one would report an edit.
        kept = {
            name: each for name, each in stored.fingerprints.cases.items() if name not in renames
        }
        fingerprints = stored.fingerprints.model_copy(update={"cases": kept})
        stored = stored.model_copy(update={"fingerprints": fingerprints})
    return _renamed(stored, lambda name: renames.get(name, name))


def _by_meaning(names: Iterable[str]) -> dict[str, str]:
    alike = defaultdict(list)
    for name in names:
        alike[_meaning(name.strip())].append(name)
    return {key: found[0] for key, found in alike.items() if len(found) == 1}


def _meaning(name: str) -> str:
    if not _VERSION.fullmatch(name):
        with suppress(ValueError, RecursionError):
            return json.dumps(json.loads(name, parse_float=_number), sort_keys=True)
    return name


def _number(written: str) -> float:
    number = float(written)
    return int(number) if number.is_integer() else number


def _renamed(old: SomeExperiment, rename: Callable[[str], str]) -> SomeExperiment:
    """The experiment with each case under the name that `rename` gives it."""
    if all(rename(case) == case for case in (*old.cases, *old.skipped, *old.missing)):
        return old

    def keyed(by_case: dict[str, T]) -> dict[str, T]:
        return {rename(case): value for case, value in by_case.items()}

    def metric(each: StoredMetric) -> StoredMetric:
        parts = {"cases": keyed(each.cases), "errors": list(map(rename, each.errors))}
        bars = {"held": each.held and metric(each.held), "first": each.first and metric(each.first)}
        return each.model_copy(update={**parts, **bars})

    by_case = {"cases", "groups", "skipped", "missing", "recent", "origin"}
    update: dict[str, object] = {name: keyed(value) for name, value in old if name in by_case}
    update["metrics"] = {name: metric(each) for name, each in old.metrics.items()}
    if known := old.fingerprints:
        update["fingerprints"] = known.model_copy(update={"cases": keyed(known.cases)})
    return old.model_copy(update=update)
