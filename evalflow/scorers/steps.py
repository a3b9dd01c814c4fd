"""Scorers of the steps that a subject took, and of its time."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, cast, get_args

from pydantic import TypeAdapter, ValidationError

from evalflow.core.attempt import Attempt, Observations
from evalflow.core.errors import ConfigError, choices
from evalflow.core.score import Score
from evalflow.core.step import Step, Steps, explain_invalid
from evalflow.core.usage import is_replayed
from evalflow.core.values import Duration, count, preview, shorten, to_seconds
from evalflow.scorers.base import (
    CannotTell,
    Check,
    flag,
    required,
    share,
    some,
    texts,
    verdict,
    whole_number,
)
from evalflow.scorers.call_diff import ArgsRule, CallDiff, compare_calls, counts_as_call
from evalflow.scorers.causes import caused, general_path, is_label, multiple
from evalflow.scorers.matches import Mismatch
from evalflow.tracing.messages import NO_RESULT
from evalflow.tracing.observed import UNFINISHED, renamed_tools

_HOW_TO_OBSERVE = (
    "mark tools with @traced, return Reply(..., steps=), or give recorded rows `steps`. "
    "For Pydantic AI, pass the agent as the subject or set agent.instrument = True; "
    "for a tracer provider that is not the global one, call watch_spans(provider)"
)
_HOW_TO_SEE_ALL = (
    "put @traced on it, return Reply(output, steps=) with every call, "
    "or offer the tools to the model through its client or a framework"
)


def calls(
    expected: Iterable[Step | Mapping[str, Any] | str] | None = None,
    ordered: bool = False,
    extra: bool = False,
    ignore: Iterable[str] = (),
    args: ArgsRule = "exact",
) -> Check:
    """Check that the successful tool calls are the expected ones, with repeats counted.

    Args:
        expected: The calls, as `Step`s, dicts or names. By default, the case's `expected_steps`.
            A call without `args` accepts any arguments.
        ordered: Whether the calls must come in that order.
        extra: Whether other calls are allowed too.
        ignore: The names of tools to leave out on both sides, such as look-ups.
        args: `"exact"`; `"subset"`, which allows further arguments; or `"ignore"`.

    Returns:
        A scorer whose value is the F1 of the calls. It gives an error if they were not observed.

    Example:
        calls([{"name": "refund", "args": {"order": "A1"}}], ignore=["lookup"], args="subset")
    """
    flag(ordered, "calls(ordered=)")
    flag(extra, "calls(extra=)")
    ignored = frozenset(texts(ignore, "calls(ignore=)", empty=True))
    if args not in get_args(ArgsRule):
        raise ConfigError(
            f"calls(args={args!r}) is unknown. {choices(str(args), get_args(ArgsRule))}"
        )
    given = None if expected is None else _read_steps(expected)

    def unchecked(wanted: list[Step]) -> str | None:
        if wanted and all(step.kind != "tool" for step in wanted):
            return "none of the expected steps is a tool call; ran_steps checks other steps"
        if extra and not any(counts_as_call(step, ignored) for step in wanted):
            return "no call is expected and extra=True allows any, so nothing is checked"
        return None

    if given is not None and (why := unchecked(given)):
        raise ConfigError(f"calls(): {why}.")

    def compared(wanted: list[Step], steps: list[Step]) -> Score:
        diff = compare_calls(wanted, steps, ordered=ordered, extra=extra, ignore=ignored, args=args)
        return _score_calls(diff, steps)

    def score(attempt: Attempt) -> Score:
        wanted = required(attempt, "expected_steps") if given is None else given
        steps = _observed(attempt)
        if why := unchecked(wanted):
            return Score.error(f"{why}; name this scorer in the case's `skip`")
        score = compared(wanted, steps)
        tools = [step for step in steps if step.kind == "tool" and step.name not in ignored]
        # A verdict stands only if it is the same whether or not the calls with no result ran.
        if names := _tally(step.name for step in tools if step.error == NO_RESULT):
            ran = [
                s.model_copy(update={"error": None}) if s.error == NO_RESULT else s for s in steps
            ]
            if compared(wanted, ran).passed != score.passed:
                return Score.error(
                    f"{names} {NO_RESULT}, and may not have run; "
                    "include the results or, to score the requests alone, give them as `steps`"
                )
        names = _tally(step.name for step in tools if step.error == UNFINISHED)
        if score.passed and names and not extra:
            return Score.error(f"{names} {UNFINISHED}, and may still take effect; wait for it")
        return score

    settings = (given, ordered, extra, sorted(ignored), args)
    return Check("calls", settings, score, needs=("expected_steps",) if given is None else ())


def never_calls(names: Iterable[str]) -> Check:
    """Check that the subject did not try to call any of these tools.

    Unlike `calls`, this also counts a call that failed, was denied or did not finish.

    Args:
        names: The name of a forbidden tool, or several. Names must match exactly.

    Returns:
        A scorer. It gives an error if a call of one of them would not have been seen, or if a
        name is not one of the subject's tools but is nearly that of one.

    Example:
        never_calls(["refund", "delete_account"])
    """
    banned = frozenset(texts(names, "never_calls(names)"))

    def score(attempt: Attempt) -> Score:
        found = {
            index: call
            for index, step in enumerate(_observed(attempt))
            for call in (renamed_tools(step) if step.kind == "llm" else [step])
            if call.name in banned
        }
        if not found:
            for name in sorted(banned.difference(attempt.known_tools or ())):
                _check_unknown_tool(name, attempt, banned)
            return Score(passed=True)
        problems = [
            f"called {_call(step)}"
            if step.error is None
            else f"tried to call {_call(step)}, which failed with {preview(step.error)}"
            for step in found.values()
        ]
        why = some(problems, "; ", most=4)
        score = Score(passed=False, explanation=why, wrong_steps=list(found))
        return caused(score, "calls", f"{found[min(found)].name} was called, which is forbidden")

    return _Ban("never_calls", (sorted(banned),), score)


class _Ban(Check):
    def warnings(self, attempts: Sequence[Observations]) -> list[str]:
        """An agent may get some tools only in some cases, so one attempt cannot show this."""
        known = {name for each in attempts for name in each.known_tools or ()}
        called = {step.name for each in attempts for step in each.steps or ()}
        (banned,) = cast(tuple[list[str]], self.settings)
        return [
            f"never_calls bans {name!r}, which is likely a typo: it is none of the subject's "
            f"known tools ({some(sorted(known), most=10)})."
            for name in banned
            if known and name not in known | called
        ]


def _check_unknown_tool(name: str, attempt: Attempt, banned: frozenset[str]) -> None:
    """Raise unless a call of this tool, which the subject is not known to have, would show."""
    others = {tool.casefold(): tool for tool in attempt.known_tools or () if tool not in banned}
    # An MCP server's name is often put before those of its tools.
    prefixed = [tool for tool in others if re.split(r"__|[./:]", tool)[-1] == name.casefold()]
    rest = [tool for tool in others if not _are_counterparts(name.casefold(), tool)]
    if alike := prefixed or get_close_matches(name.casefold(), rest, cutoff=0.9):
        raise CannotTell(
            f"{name!r} is none of the subject's known tools, and is likely a typo of "
            f"{others[alike[0]]!r}. Ban that name, or both"
        )
    if attempt.sees_only_known_tools:
        raise CannotTell(f"a call of {name!r} would not have been seen; {_HOW_TO_SEE_ALL}")


def _are_counterparts(one: str, other: str) -> bool:
    """Whether two names differ as `lock` and `unlock`, `get_x` and `set_x`, or `v1` and `v2` do."""
    short, long = sorted((one, other), key=len)
    is_negated = any(long == prefix + short for prefix in ("un", "de", "dis", "re"))
    stems = {re.sub(r"(?<![a-z])[gs]et|\d+", "*", name) for name in (one, other)}
    return is_negated or (one != other and len(stems) == 1)


def ran_steps(names: Iterable[str], at_least: float = 1.0) -> Check:
    """Check the names of the steps that ran, in any order.

    Failed steps count, and model calls do not.

    Args:
        names: The expected names. Repeat a name to expect it more than once.
        at_least: The F1 that is needed to pass.

    Returns:
        A scorer whose value is the F1 of the names.
    """
    wanted = Counter(texts(names, "ran_steps(names)", empty=True))
    share(at_least, "ran_steps(at_least=)")

    def score(attempt: Attempt) -> Score:
        steps, missing, extra = _observed(attempt), wanted.copy(), []
        for index, step in enumerate(steps):
            if step.kind == "llm":
                continue
            if missing[step.name]:
                missing[step.name] -= 1
            else:
                extra.append(index)
        value = _f1(wanted.total() - missing.total(), missing.total() + len(extra))
        sides = {"missing": missing.elements(), "extra": (steps[index].name for index in extra)}
        why = "; ".join(f"{side} {text}" for side, of in sides.items() if (text := _tally(of)))
        passed = value >= at_least
        wrong = None if passed else extra or None
        score = Score(passed=passed, value=value, explanation=why, wrong_steps=wrong)
        if absent := next(missing.elements(), None):
            return caused(score, "steps", f"the step {absent} is missing")
        return caused(score, "steps", f"an extra step, {steps[extra[0]].name}") if extra else score

    return Check("ran_steps", (sorted(wanted.elements()), float(at_least)), score)


def steps_at_most(n: int) -> Check:
    """Check that the subject took no more than `n` steps, model calls included.

    Args:
        n: The most steps that pass.

    Returns:
        A scorer. It gives an error if the steps were not observed.
    """
    whole_number(n, "steps_at_most(n)", least=0)

    def score(attempt: Attempt) -> Score:
        steps = _observed(attempt)
        if len(steps) <= n:
            return Score(passed=True)
        names = _tally(step.name for step in steps)
        why = f"took {count(len(steps), 'step')}, {n} allowed: {names}"
        return caused(verdict(why), "limit", f"it took more than {count(n, 'step')}")

    return Check("steps_at_most", (n,), score)


def under(seconds: Duration | None = None, *, ms: float | None = None) -> Check:
    """Check that the subject answered in time. Queueing and waits between retries do not count.

    Args:
        seconds: The limit, as a number, a `timedelta` or text such as `"90s"`.
        ms: The limit in milliseconds, instead of `seconds`.

    Returns:
        A scorer. It gives an error for an attempt that was not timed, and skips a replayed one.
    """
    if seconds is not None and ms is None:
        limit = to_seconds(seconds, "under(seconds=)")
    elif seconds is not None or ms is None:
        raise ConfigError("under() takes one limit: either seconds or ms=.")
    elif isinstance(ms, bool) or not isinstance(ms, int | float) or not 0 < ms < math.inf:
        raise ConfigError(f"under(ms=) must be a number above 0, not {ms!r}.")
    else:
        limit = ms / 1000

    def score(attempt: Attempt) -> Score:
        if attempt.seconds is None:
            return Score.error("the attempt was not timed: a recorded output has no time")
        if is_replayed(attempt.replay):
            return Score(
                status="skip", explanation="its model calls were replayed", skipped_by="flag"
            )
        if attempt.seconds <= limit:
            return Score(passed=True)
        why = f"took {attempt.seconds:.4g} s, {limit:g} s allowed"
        return caused(verdict(why), "limit", f"it took more than {limit:g} s")

    return Check("under", (limit,), score)


def _read_steps(expected: object) -> list[Step]:
    try:
        return TypeAdapter(Steps).validate_python(expected)
    except ValidationError as error:
        raise ConfigError(f"calls(): {explain_invalid(error, 'expected')}") from None


def _observed(attempt: Attempt) -> list[Step]:
    if attempt.steps is None:
        raise CannotTell(f"no steps were observed; {attempt.why_no_steps or _HOW_TO_OBSERVE}")
    return attempt.steps


def _score_calls(diff: CallDiff, steps: list[Step]) -> Score:
    tried = {step.name: why for step in reversed(steps) if (why := _why_not_counted(step))}
    problems = [
        *(
            f"wrong arguments to {steps[index].name}: {how}"
            for index, how in diff.differing.items()
        ),
        *(f"missing call {_call(step)}{tried.get(step.name, '')}" for step in diff.missing),
        *(f"extra call {_call(steps[index])}" for index in diff.extra),
        *(f"call {_call(steps[index])} is out of order" for index in diff.out_of_order),
    ]
    if not problems:
        return Score(passed=True)
    unseen = [steps[index].name for index in diff.differing if steps[index].args is None]
    if len(unseen) == len(problems):
        return Score.error(
            f"the arguments of {_tally(unseen)} were not recorded; turn on the recording of "
            'content in your instrumentation, or use args="ignore"'
        )
    # A differing or misplaced call is wrong on both sides: it is extra, and its twin is missing.
    wrong = len(problems) + len(diff.differing) + len(diff.out_of_order)
    score = Score(
        passed=False,
        value=_f1(len(diff.right), wrong),
        explanation=some(problems, "; ", most=4),
        wrong_steps=diff.wrong_steps or None,
    )
    return caused(score, "calls", *_cause_of_calls(diff, steps))


def _cause_of_calls(diff: CallDiff, steps: list[Step]) -> tuple[str, str | None]:
    """The cause and its detail. Of several problems, it takes the first that is explained."""
    if diff.differing:
        index, how = next(iter(diff.differing.items()))
        return _wrong_argument(steps[index].name, how)
    if diff.missing:
        name = diff.missing[0].name
        tries = [step for step in steps if step.name == name]
        if tries and tries[-1].error is not None:
            return f"a call of {name} failed", f"{name} failed with {preview(tries[-1].error)}"
        return f"a call of {name} is missing", None if tries else f"{name} was not called"
    if diff.extra:
        name = steps[diff.extra[0]].name
        is_repeat = any(steps[index].name == name for index in diff.right)
        return f"an extra call of {name}", f"{name} was called too often" if is_repeat else None
    return f"{steps[diff.out_of_order[0]].name} was called out of order", None


def _wrong_argument(tool: str, how: Mismatch) -> tuple[str, str | None]:
    if not how.path:
        return f"{tool} was called with the wrong arguments", None
    cause, argument = f"{tool} was called with the wrong {how.path[0]}", general_path(how.path)
    if times := multiple(how.expected, how.actual):
        return cause, f"{tool} was called with {argument} {times}"
    if is_label(how.expected) and is_label(how.actual):
        values = f"{preview(how.actual)}, not {preview(how.expected)}"
        return cause, f"{tool} was called with {argument} {values}"
    if len(how.path) == 1 and how.kind == "is wrong":
        return cause, None
    return cause, f"{tool} was called, but {argument} {how.kind}"


def _why_not_counted(step: Step) -> str:
    if step.error is not None:
        return f" (a try failed with {preview(step.error)})"
    return "" if step.kind == "tool" else f" (it ran with kind {step.kind!r}, not 'tool')"


def _call(step: Step) -> str:
    """`refund(order="A1", amount=20)`."""
    if step.args is None:
        return step.name
    if not isinstance(step.args, Mapping):
        return f"{step.name}({preview(step.args)})"
    listed = ", ".join(f"{key}={preview(value, 40)}" for key, value in step.args.items())
    return f"{step.name}({shorten(listed, 120)})"


def _tally(names: Iterable[str]) -> str:
    return some([f"{name} ×{n}" if n > 1 else name for name, n in Counter(names).most_common()])


def _f1(right: int, wrong: int) -> float:
    return 2 * right / (2 * right + wrong) if wrong else 1.0
