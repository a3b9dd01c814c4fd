"""Checking the gate's arguments."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from evalflow.gate import Allow, ByCategory, Limits, PassRule
from evalflow.model.case import Case
from evalflow.model.errors import ConfigError, choices
from evalflow.plan.definition import Definition

MOST_CONFIRM = 100


def plan_limits(
    definition: Definition, scorers: Sequence[str], cases: Sequence[Case], warnings: list[str]
) -> Limits:
    allow, threshold, rule = definition.allow or {}, definition.threshold, definition.pass_rule
    if not isinstance(allow, Mapping):
        raise ConfigError(f"allow must be like {{{scorers[0]!r}: Allow(miss=2)}}, not {allow!r}.")
    if threshold is not None and not (is_number(threshold) and 0 <= threshold <= 1):
        raise ConfigError(f"threshold is a share from 0 to 1, such as 0.9, not {threshold!r}.")
    if rule is not None:
        warnings += _check_rule(rule, cases, threshold)
    named = {
        "allow": list(allow),
        "pass_rule": rule.scorers if isinstance(rule, ByCategory) else [],
    }
    for argument, names in named.items():
        for name in names:
            if name not in scorers:
                hint = choices(str(name), scorers)
                raise ConfigError(f"{argument} names an unknown scorer {name!r}. {hint}")
    confirm = whole_number("confirm", definition.confirm or 0, 0, MOST_CONFIRM)
    if confirm and definition.subject is None:
        raise ConfigError("confirm runs a dropped case again, so it needs a subject.")
    return Limits(
        allow={name: _allowance(name, given) for name, given in allow.items()},
        threshold=threshold,
        pass_rule=rule,
        confirm=confirm,
    )


def _check_rule(rule: PassRule, cases: Sequence[Case], threshold: float | None) -> Iterator[str]:
    """Yields warnings."""
    try:
        inspect.signature(rule).bind("case", "scores")
        if inspect.iscoroutinefunction(rule):
            raise TypeError
    except TypeError:
        raise ConfigError(
            f"pass_rule must be a plain function rule(case, scores), not {rule!r}."
        ) from None
    if threshold is None:
        yield "pass_rule sets the pass rate, which is not gated without a threshold."
    categories = {case.category for case in cases if case.category}
    for category in rule.rules if isinstance(rule, ByCategory) else ():
        if category not in categories:
            yield f"No case has pass_rule's category {category!r}. {choices(category, categories)}"


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def whole_number(argument: str, value: object, least: int, most: int) -> int:
    if type(value) is not int or not least <= value <= most:
        raise ConfigError(
            f"{argument} must be a whole number from {least} to {most:,}, not {value!r}."
        )
    return value


def _allowance(scorer: str, given: Any) -> Allow:
    if isinstance(given, Allow):
        return given
    if not isinstance(given, Mapping):
        return Allow(miss=given)
    if unknown := given.keys() - {"miss", "drop"}:
        raise ConfigError(f"allow[{scorer!r}] takes miss and drop, not {unknown.pop()!r}.")
    return Allow(**given)
