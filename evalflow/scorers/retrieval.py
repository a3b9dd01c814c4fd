"""Scorers for the sources that a subject retrieved and cited."""

import inspect
import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from evalflow.core.attempt import Attempt
from evalflow.core.errors import ConfigError
from evalflow.core.score import Score, not_for_this_case
from evalflow.core.text import without_code
from evalflow.core.values import count, preview
from evalflow.scorers.base import Check, share, some, verdict, whole_number
from evalflow.scorers.causes import caused
from evalflow.scorers.text import answer_text

_LIST_IN_BRACKETS = re.compile(r"\[([^\[\]\n]*)\]")
_RANGE = re.compile(r"([1-9]\d?)[-–](\d\d?)")


def marker_citations(regex: str | re.Pattern[str]) -> Callable[[Any], list[str]]:
    r"""Make a function that finds the refs cited in an output, for an evaluation's `citations`.

    For markers in square brackets, `[1, 2]` and `[1-2]` are read as `[1][2]`, and Markdown code
    such as `rows[0]` is not searched. A leading `<think>` block is never searched.

    Args:
        regex: Matches one marker. The ref is its first group, or the whole match if it has none.

    Returns:
        A function from an output to its refs, in order and without repeats.

    Raises:
        ConfigError: The regex is invalid, or matches empty text.

    Example:
        `marker_citations(r"\[(\d+)\]")("Yes [1, 2].")` gives `["1", "2"]`.
    """
    try:
        pattern = re.compile(regex)
        matches_nothing = pattern.fullmatch("")
    except (re.error, TypeError) as error:
        raise ConfigError(f"marker_citations({regex!r}) is not a usable regex: {error}.") from None
    if matches_nothing:
        raise ConfigError(f"marker_citations({regex!r}) matches empty text. Make it need a marker.")

    def citations(output: Any) -> list[str]:
        text = "" if output is None else answer_text(output)
        if r"\[" in pattern.pattern and "`" not in pattern.pattern:
            text = _LIST_IN_BRACKETS.sub(partial(_one_marker_each, pattern), without_code(text))
        refs = (
            next(filter(None, match.groups() or [match[0]]), "") for match in pattern.finditer(text)
        )
        return list(dict.fromkeys(filter(None, map(str.strip, refs))))

    return citations


def _one_marker_each(pattern: re.Pattern[str], brackets: re.Match[str]) -> str:
    """Rewrite `[1, 2]` as `[1][2]`, if it is a list of markers."""
    one_marker = pattern.fullmatch(brackets[0])
    refs: list[str] = []
    for part in map(str.strip, re.split("[,;]", brackets[1])):
        span = None if one_marker else _RANGE.fullmatch(part)
        refs += map(str, range(int(span[1]), int(span[2]) + 1)) if span else [part]
    # A loose regex also matches the parts of `[Smith, 2020]`, so they must look alike to be split.
    shapes = {re.sub(r"^\S+(?=\.[a-z]+$)|\d+", "", ref).partition(".")[0] for ref in refs}
    if one_marker and len(shapes) > 1:
        return brackets[0]
    markers = [f"[{ref}]" for ref in refs]
    return "".join(markers) if markers and all(map(pattern.fullmatch, markers)) else brackets[0]


def citation_count(min: int = 1, skip_when: Callable[[Attempt], object] | None = None) -> Check:
    """Make a scorer that passes when the output cites enough different sources.

    The evaluation needs `citations=`, such as `marker_citations(regex)`.

    Args:
        min: The least number of different sources.
        skip_when: A function of the attempt. Where it returns true, the score is a skip.
    """
    whole_number(min, "citation_count(min=)", least=1)
    if skip_when is not None and (
        not callable(skip_when) or inspect.iscoroutinefunction(skip_when)
    ):
        raise ConfigError(
            f"citation_count(skip_when=) must be a sync function of the attempt, not {skip_when!r}."
        )

    def score(attempt: Attempt) -> Score:
        if skip_when is not None and skip_when(attempt):
            return Score.skip("skip_when is true of this attempt")
        if attempt.cited_refs is None:
            return Score.error("citations are not read; give the evaluation `citations=`")
        cited = len(set(attempt.cited_refs))
        why = f"cites {count(cited, 'source')}, needs {min}" if cited < min else None
        return caused(verdict(why), "limit", "the output cites too few sources")

    return Check("citation_count", (min, skip_when), score, needs=("citations",))


def recall(k: int | None = None, at_least: float = 1.0) -> Check:
    """Make a scorer that passes when enough of the case's `relevant_refs` were retrieved.

    The value is the share retrieved. A case with no `relevant_refs` is skipped. The subject must
    return `Reply(output, retrieved_refs=[...])`, or the score is an error.

    Args:
        k: Count only the first `k` retrieved refs. By default all count.
        at_least: The share of the relevant refs that is needed, above 0 and up to 1.
    """
    return _ranking("recall", k, at_least, lambda hits, relevant: sum(hits) / relevant)


def precision(k: int | None = None, at_least: float = 1.0) -> Check:
    """Make a scorer whose value is the share of the retrieved refs that are relevant.

    It needs what `recall` needs. For a mean over cases, use `metrics.mean`.

    Args:
        k: Take the share of the first `k` places, even if fewer are filled. By default, of all.
        at_least: The value that passes, above 0 and up to 1.
    """
    return _ranking("precision", k, at_least, lambda hits, _: sum(hits) / (k or len(hits) or 1))


def mrr(k: int | None = None, at_least: float = 1.0) -> Check:
    """Make a scorer whose value is 1 over the rank of the first relevant ref, or 0 without one.

    It needs what `recall` needs. Its `metrics.mean` is the mean reciprocal rank.

    Args:
        k: Count only the first `k` retrieved refs. By default all count.
        at_least: The value that passes. At 0.5, a relevant ref has to be first or second.
    """
    return _ranking(
        "mrr", k, at_least, lambda hits, _: 1 / (hits.index(True) + 1) if any(hits) else 0.0
    )


def ndcg(k: int | None = None, at_least: float = 1.0) -> Check:
    """Make a scorer whose value is the ranking's normalised discounted cumulative gain.

    It is 1 when the relevant refs come first, in any order. It needs what `recall` needs.

    Args:
        k: Count only the first `k` places, of this ranking and of the best. By default all count.
        at_least: The value that passes, above 0 and up to 1.
    """

    def gain(hits: list[bool]) -> float:
        return sum(hit / math.log2(rank + 1) for rank, hit in enumerate(hits[:k], 1))

    return _ranking("ndcg", k, at_least, lambda hits, best: gain(hits) / gain([True] * best))


def _ranking(
    name: str, k: int | None, at_least: float, measure: Callable[[list[bool], int], float]
) -> Check:
    """`measure` is given whether each place holds a new relevant ref, and how many there are."""
    if k is not None:
        whole_number(k, f"{name}(k=)", least=1)
    share(at_least, f"{name}(at_least=)")

    def score(attempt: Attempt) -> Score:
        relevant = dict.fromkeys(map(_ref, attempt.case.relevant_refs), True)
        if not relevant:
            return not_for_this_case("the case has no relevant_refs")
        if attempt.retrieved_refs is None:
            return Score.error("retrieval was not observed; return Reply(..., retrieved_refs=)")
        retrieved, missing = [_ref(ref) for ref in attempt.retrieved_refs[:k]], dict(relevant)
        hits = [missing.pop(ref, False) for ref in retrieved]
        value, why = measure(hits, len(relevant)), ""
        if value < 1 and missing:
            top = f" in the top {k}" if k else ""
            why = f"did not retrieve {some(list(map(preview, missing)))}{top}"
        elif value < 1:
            ranks = [str(rank) for rank, hit in enumerate(hits, 1) if hit]
            why = f"the relevant refs are ranked {some(ranks)}"
        why = why and f"{why}; got {preview(retrieved)}"
        score = Score(passed=value >= at_least, value=value, explanation=why)
        if not missing:
            return caused(score, "retrieval", "irrelevant refs were retrieved, or ranked too high")
        detail = f"the relevant ref {preview(next(iter(missing)))} was not retrieved"
        return caused(score, "retrieval", "a relevant ref was not retrieved", detail)

    return Check(name, (k, float(at_least)), score, needs=("relevant_refs",))


def _ref(ref: object) -> str:
    """pandas turns the id 7 into 7.0 when its column has a gap."""
    return re.sub(r"^(\d+)\.0$", r"\1", str(ref))
