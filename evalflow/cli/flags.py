"""The flags that several commands share. Those of the settings are made from `settings.py`."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any, Literal, TextIO, Union

from cyclopts import Group, Parameter

from evalflow.core.errors import ConfigError
from evalflow.reports import Report
from evalflow.run.study import StudyResult
from evalflow.settings import OFFERS, SETTINGS, Given, Setting, declare_keywords

Out = Annotated[TextIO, Parameter(parse=False)]
"""Where a command's result goes; `dispatch` fills it in."""
Format = Literal["text", "json", "markdown"]
Command = Callable[..., int | None]

SomeRun = Annotated[
    str, Parameter(help="A run's id or a part of it, the path of its folder, latest or last-green.")
]
Whose = Annotated[str | None, Parameter(help="The evaluation that latest and last-green refer to.")]
ResultsDir = Annotated[str, Parameter(help="The folder or URL that holds the runs.")]
AsJson = Annotated[bool, Parameter(help="Short for --format json.")]
NoOpen = Annotated[bool, Parameter(help="Print the page's address, but do not open a browser.")]

JUDGE_FLAGS = ("judge", "judge_model", "judge_url")

_GROUPS = {
    name: Group(name, sort_key=at)
    for at, name in enumerate(["Output", "Cases", "Gate", "Judge", "Running"])
}
_OUTPUT = Parameter(group=_GROUPS["Output"])


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Printing:
    """The flags that say what a command that runs something prints."""

    format: Annotated[Format, _OUTPUT] = "text"
    """With json or markdown, stdout holds the report and nothing else."""
    json: Annotated[bool, _OUTPUT] = False
    """Short for --format json."""
    quiet: Annotated[bool, _OUTPUT] = False
    """No progress bar and no summary."""
    dry_run: Annotated[bool, _OUTPUT] = False
    """Check everything and count the calls, but make none."""

    @property
    def output(self) -> Format:
        return "json" if self.json else self.format

    def show(self, result: Report | StudyResult, out: TextIO) -> None:
        if self.output != "text":
            print(result.to_json() if self.output == "json" else result.markdown(), file=out)
        elif not self.quiet:
            result.show(out)


USUAL = Printing()


def setting_flags(
    offered: Collection[str], what: str, *, variables: bool = False
) -> Callable[[Command], Command]:
    """Give a command a flag for each of these settings. It gets those that are used as `**given`.

    Args:
        offered: The settings' names.
        what: What the command does, for the message that another setting does not apply to it.
        variables: Whether environment variables may stand for flags.
    """

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_flags(*args: Any, **flags: Any) -> int | None:
            flags = _as_settings(flags)
            refuse_flags({name: flags[name] for name in flags if name in OFFERS}, offered, what)
            return command(*args, **flags)

        declared = [_flag(SETTINGS[name], name in offered, variables) for name in OFFERS]
        if variables:
            declared.append(("throttle_ms", _THROTTLE_MS))
        declare_keywords(with_flags, declared)
        return with_flags

    return decorate


def refuse_flags(given: Given, offered: Collection[str], what: str) -> None:
    for name, value in given.items():
        if name not in offered:
            flag = (value is False and SETTINGS[name].negative_flag) or SETTINGS[name].flag
            raise ConfigError(f"{flag} does not apply to {what}.")


_THROTTLE_MS = Annotated[
    float | None,
    Parameter(
        help="--throttle in milliseconds.", group=_GROUPS["Running"], env_var="EVAL_THROTTLE_MS"
    ),
]


def _flag(setting: Setting, shown: bool, variables: bool) -> tuple[str, Any]:
    offer, kinds = OFFERS[setting.name], setting.plain_types
    value_is_optional = setting.value_is_optional
    parameter = Parameter(
        name=setting.flag,
        negative=setting.negative_flag or (),
        help=setting.help,
        group=_GROUPS[offer.group],
        show=shown,
        env_var=offer.variable if variables else None,
        consume_multiple=(0, 1) if value_is_optional else None,
    )
    kind = list[str] | None if value_is_optional else Union[*kinds, None]
    return setting.name, Annotated[kind, parameter]


def _as_settings(flags: dict[str, Any]) -> dict[str, Any]:
    if (milliseconds := flags.pop("throttle_ms", None)) is not None:
        if not milliseconds >= 0:
            raise ConfigError(f"--throttle-ms must be 0 or more, not {milliseconds:g}.")
        flags.setdefault("throttle", milliseconds / 1000)
    if flags.get("branch") == "":  # CI passes a setting that has no value so
        del flags["branch"]
    for name in flags.keys() & OFFERS.keys():
        if SETTINGS[name].value_is_optional:
            flags[name] = next(iter(flags[name]), True)
    return flags
