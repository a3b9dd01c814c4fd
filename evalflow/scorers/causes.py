"""How built-in scorers word the cause of a fail, without the values that vary by case."""

import math
from collections.abc import Iterable
from typing import Any

from evalflow.core.score import Checked, Clue, Score
from evalflow.core.values import is_number, shorten

_MULTIPLES = {2: "twice", 0.5: "half", 10: "10 times", 100: "100 times", 0.01: "a hundredth of"}
_LONGEST_LABEL, _WORDS_IN_LABEL = 40, 3


def caused(
    score: Score, checked: Checked, cause: str, detail: str | None = None, *, splits: bool = False
) -> Score:
    """Give a fail its cause. Any other score is returned as it is. See `Clue` for the rest."""
    if score.status != "fail":
        return score
    clue = Clue(checked=checked, detail=detail, splits=splits)
    return score.model_copy(update={"cause": cause, "clue": clue})


def general_path(path: Iterable[str | int]) -> str:
    """A path with a star for each index or id, as in `orders.*.refunded`."""
    keys = list(path)

    def is_field(at: int, key: str | int) -> bool:
        is_word = isinstance(key, str) and key.isidentifier() and not key.isupper()
        return is_word and at in (0, len(keys) - 1) and not any(map(str.isdigit, str(key)))

    return shorten(".".join(str(k) if is_field(at, k) else "*" for at, k in enumerate(keys)), 120)


def multiple(expected: Any, actual: Any) -> str | None:
    """Such as "twice the expected", if one number is a telling multiple of the other."""
    # The upper bound keeps out NaN, and integers that are too large for a float.
    if not all(is_number(x) and x == x and 0 < abs(x) < 10**300 for x in (expected, actual)):
        return None
    for times, words in _MULTIPLES.items():
        if math.isclose(float(actual), times * float(expected)):
            return f"{words} the expected"
    return None


def is_label(value: Any) -> bool:
    """Whether a value could be one of a few classes."""
    if isinstance(value, str):
        return len(value) <= _LONGEST_LABEL and len(value.split()) <= _WORDS_IN_LABEL
    return isinstance(value, bool)
