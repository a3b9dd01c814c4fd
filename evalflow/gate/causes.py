"""Groups a run's failures by cause. Each failing case is in one, and none changes a verdict."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

from evalflow.core.attempt import AttemptResult
from evalflow.core.errors import describe
from evalflow.core.experiment import Experiment
from evalflow.core.fingerprint import digest
from evalflow.core.report import CaseResult, Cause, SomeReport, Verdict
from evalflow.core.score import Checked, Score
from evalflow.core.source import is_users_file
from evalflow.core.values import shorten
from evalflow.gate.slices import find_slices
from evalflow.gate.variations import broken_copies, variation_results

# Of a case's misses, the one that comes first here is taken to have led to the others.
_ROOT_FIRST = ("crash", "named", *get_args(Checked), "explained", "judged", "skip", "error")
_MOST_LONE_VARIANTS = 2
_LONGEST_TITLE = 300
_WORD = re.compile(r"(?:(?<!\w)[-+])?\w+(?:[-.,/@]\w+)*")
_QUOTED = re.compile(r""""[^"]*"|(?<!\w)'[^']*'(?!\w)|“[^”]*”|\[[^\]]*\]|\{[^}]*\}""")
_GAPS = re.compile(r"…(?:[ ,:]*…)+")
_FRAME = re.compile(r'^  File "(.+)", line (\d+)', re.MULTILINE)


@dataclass(frozen=True)
class _Reason:
    """Why one score missed. Reasons with the same `key` and `variant` are one cause."""

    kind: str
    key: str
    words: str
    """What happened in this case, with its own values."""
    general: str | None = None
    """The title for cases whose `words` differ. By default, it is the words that they share."""
    variant: str = ""
    """Such as a pair of confused labels. Many that each occur once are only values, and merge."""


def explained(report: SomeReport, baseline: Experiment | None) -> SomeReport:
    """Add the causes and slices to a report that lacks them. A fault in that is only a warning."""
    if "causes" in report.model_fields_set:
        return report
    found: dict[str, object] = {"causes": []}
    try:
        found["causes"] = find_causes(report, baseline)
        found["slices"] = find_slices(report)
        found["variations"] = variation_results(report.cases)
    except Exception as error:
        warning = f"The search for causes and slices failed: {describe(error)}"
        found["warnings"] = [*report.warnings, warning]
    return report.model_copy(update=found)


def find_causes(verdict: Verdict, baseline: Experiment | None) -> list[Cause]:
    """Return the causes, largest first."""
    broke = {(case, scorer) for scorer, of in verdict.scorers.items() for case in of.broke}
    reasons = _reasons_by_case(verdict.cases)
    cases_with = Counter(key for of in reasons.values() for key in {each.key for _, each in of})

    def root(case: str) -> _Reason:
        def order(miss: tuple[str, _Reason]) -> tuple[bool, int, int]:
            scorer, reason = miss
            is_old = (case, scorer) not in broke
            return is_old, _ROOT_FIRST.index(reason.kind), -cases_with[reason.key]

        return min(reasons[case], key=order)[1]

    causes = [
        Cause(title=_title(group.values()), cases=list(group), new=_is_new(group, baseline))
        for group in _groups({case: root(case) for case in reasons})
    ]
    return sorted(causes, key=lambda cause: (-len(cause.cases), not cause.new))


def cause_digests(cases: Sequence[CaseResult]) -> list[str]:
    """What a baseline keeps of its causes, so that a later run can tell which are new."""
    reasons = (reason for own in _reasons_by_case(cases).values() for _, reason in own)
    return sorted({_digest(key) for key in {reason.key for reason in reasons}})


def _digest(key: str) -> str:
    return digest(re.sub(r":\d+$", "", key))[:8]  # an edit above an error moves its line


def _is_new(group: dict[str, _Reason], baseline: Experiment | None) -> bool:
    if baseline is None:
        return False
    reason = next(iter(group.values()))
    if baseline.causes:
        if _digest(reason.key) not in baseline.causes:
            return True
        if not reason.variant:
            return False
    # Variants are not stored, and nor are the causes of an older baseline.
    return all(each.passed for case in group for each in baseline.cases.get(case, {}).values())


def _groups(reasons: dict[str, _Reason]) -> Iterable[dict[str, _Reason]]:
    sizes = Counter((reason.key, reason.variant) for reason in reasons.values())
    lone = Counter(key for (key, _), size in sizes.items() if size == 1)
    groups: dict[tuple[str, str], dict[str, _Reason]] = defaultdict(dict)
    for case, reason in reasons.items():
        merges = sizes[reason.key, reason.variant] == 1 and lone[reason.key] > _MOST_LONE_VARIANTS
        groups[reason.key, "" if merges else reason.variant][case] = reason
    return groups.values()


def _title(reasons: Collection[_Reason]) -> str:
    first, texts = next(iter(reasons)), list(dict.fromkeys(each.words for each in reasons))
    one_variant = first.variant and all(each.variant == first.variant for each in reasons)
    if len(texts) > 1 and first.general and not one_variant:
        return first.general
    words = [_WORD.findall(text) for text in texts]
    if len(set(map(len, words))) == 1:  # by position, since an id may equal the line's number
        kept = (len(set(column)) == 1 for column in zip(*words, strict=True))
    else:
        shared = set.intersection(*map(set, words))
        kept = (word in shared for word in words[0])
    return _GAPS.sub("…", _WORD.sub(lambda word: word[0] if next(kept) else "…", texts[0]))


def _reasons_by_case(cases: Sequence[CaseResult]) -> dict[str, list[tuple[str, _Reason]]]:
    """Of the failing cases. Where only a varied copy fails, its variation is the cause."""
    broken, found = broken_copies(cases), {}
    for case in filter(lambda case: case.failing, cases):
        found[case.name] = own = list(_reasons(case))
        if case.name in broken and any(reason.kind != "error" for _, reason in own):
            words = f"fails under the variation {case.variation}, and passes without it"
            found[case.name] = [(scorer, _Reason("named", words, words)) for scorer, _ in own]
    return found


def _reasons(case: CaseResult) -> Iterator[tuple[str, _Reason]]:
    """Each miss of a failing case, with its scorer's name."""
    misses = [
        (scorer, _crash(attempt) if attempt.error is not None else _miss(scorer, score))
        for attempt in case.attempts
        for scorer, score in attempt.scores.items()
        if score.missed
    ]
    by_rule = "pass_rule failed it, though no score missed"
    yield from misses or [("", _Reason("named", by_rule, by_rule))]


def _crash(attempt: AttemptResult) -> _Reason:
    """An error is known by its type and its place in the user's code, or else by its message."""
    message = _line(attempt.error or "")
    frames = [each for each in _FRAME.findall(attempt.traceback or "") if is_users_file(each[0])]
    kind = "error" if attempt.harness_fault else "crash"
    if not frames:
        return _Reason(kind, _without_values(message), message)
    file, line = frames[-1]
    place = "at " + re.split(r"[/\\]", file)[-1] + f":{line}"
    return _Reason(kind, f"{message.partition(':')[0]} {place}", f"{message} {place}")


def _miss(scorer: str, score: Score) -> _Reason:
    if score.cause and (clue := score.clue):
        cause, words = _line(score.cause), _line(clue.detail or score.cause)
        return _Reason(clue.checked, cause, words, cause, _without_ids(words) * clue.splits)
    if score.cause:
        kind = "judged" if score.judge else "named"
        return _Reason(kind, _without_ids(_line(score.cause)), _line(score.cause))
    if score.skipped_by == "subject":
        skipped = f"{scorer} was skipped, though it passed in the baseline"
        return _Reason("skip", skipped, skipped)
    if score.judge and score.status != "error":
        judged = _judged(scorer, score)
        return _Reason("judged", judged, judged)
    why = _line(score.explanation)
    if score.status == "error":
        words = f"scorer {scorer}: {why}"
        return _Reason("error", f"scorer {scorer}: {_without_values(why)}", words)
    general = f"{scorer} failed, for various reasons"
    return _Reason("explained", general, f"{scorer}: {why}", general, _without_values(why))


def _judged(scorer: str, score: Score) -> str:
    """A judge words each reason anew, so only its verdict is used."""
    if score.status == "unsure":
        return f"{scorer}: the judge was unsure"
    if score.claims:
        return f"{scorer}: the context does not support a claim"
    return f"{scorer}: the judge failed the output"


def _line(text: str) -> str:
    return shorten(" ".join(text[: 4 * _LONGEST_TITLE].split()), _LONGEST_TITLE)


def _without_ids(text: str) -> str:
    """The text without its numbers, addresses and words that hold a digit."""
    return _WORD.sub(lambda word: "…" if re.search(r"[\d@]", word[0]) else word[0], text)


def _without_values(text: str) -> str:
    return _GAPS.sub("…", _without_ids(_QUOTED.sub("…", text)))
