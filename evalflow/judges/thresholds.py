"""How sure a judge has to be."""

from dataclasses import dataclass

from evalflow.model.errors import ConfigError


@dataclass(frozen=True)
class Thresholds:
    """The bars between a verdict and `unsure`."""

    yes: float = 0.7
    """Pass at this probability of a passing answer, or more."""
    no: float = 0.3
    """Fail at this probability of a passing answer, or less."""
    sure: float = 0.6
    """For `ask` with options or levels: the least probability of the option picked."""

    def __post_init__(self) -> None:
        check_share("yes", self.yes)
        check_share("no", self.no, zero=True)
        check_share("sure", self.sure, zero=True)
        if self.no > self.yes:
            raise ConfigError(
                f"no={self.no} is above yes={self.yes}, so one answer could both pass and fail. "
                "Set both, with no at or below yes."
            )


def is_probability(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= 1


def check_share(argument: str, value: object, *, zero: bool = False) -> None:
    """Refuse what is not from 0 to 1, and 0 itself where that would let everything pass."""
    if not is_probability(value) or (value == 0 and not zero):
        span = "from 0 to 1" if zero else "above 0 and at most 1"
        raise ConfigError(f"{argument} must be a number {span}, not {value!r}.")
