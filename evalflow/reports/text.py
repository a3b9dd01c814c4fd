"""Users' text and a run's numbers, in the words that every format shares."""

import json
import re
import shlex
from collections.abc import Sequence
from datetime import UTC, datetime
from hashlib import sha256
from urllib.parse import quote

from evalflow.core.report import Interval, JudgeActivity, MetricResult
from evalflow.core.step import Step
from evalflow.core.usage import Usage
from evalflow.core.values import as_text, count, preview, shorten, to_jsonable

# What drives a terminal, reorders the text around it, or is not allowed in XML.
_HIDDEN = (
    "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff"
)
_HIDDEN_IN_BLOCK = re.compile(f"[{_HIDDEN}]")
_HIDDEN_IN_LINE = re.compile(f"[\t\n{_HIDDEN}]")
# What precedes the sign that makes a command. GitHub reads `::` at the start of a trimmed line,
# here also after a colour code. It, Azure and TeamCity read the forms with `##` anywhere.
_HASH_COMMAND = r"##(?:vso|teamcity)?(?=\[)"
_CI_COMMAND = re.compile(
    rf"^(?:[^\S\n]|[\u200b-\u200f\ufeff]|\x1b\[[0-9;]*m)*+(?=::)|{_HASH_COMMAND}", re.MULTILINE
)
_LONGEST_KEY = 80
_WEB_URL = re.compile(r"https?://[\w.:/%~+-]{1,500}", re.ASCII)


def visible(text: str) -> str:
    """Text that is safe to print: no terminal or CI runner takes any of it as a command."""
    return without_ci_commands(spell_controls(text))


def without_ci_commands(text: str) -> str:
    r"""Whole lines, with a backslash in each CI command: `\::error::`, `##\[error]`."""
    return _CI_COMMAND.sub(r"\g<0>\\", text)


def spell_controls(text: str) -> str:
    """The text with its control characters spelt out, but for line breaks and tabs."""
    return _HIDDEN_IN_BLOCK.sub(_spell, text.replace("\r\n", "\n"))


def label(name: str, most: int = 120) -> str:
    """A name on one line. Its line breaks are spelt out, as they tell it from other names."""
    return shorten(_HIDDEN_IN_LINE.sub(_spell, name[: most + 1]), most)


def line(text: str, most: int = 300) -> str:
    """A message on one line."""
    return label(" ".join(shorten(text, 4 * most).split()), most)


def listing(names: Sequence[str], most: int = 5) -> str:
    shown = ", ".join(label(name, 60) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def pretty(value: object) -> str:
    """Text as it is, and anything else as JSON: on one line if short, otherwise indented."""
    if isinstance(value, str):
        return value
    safe = to_jsonable(value)
    flat = json.dumps(safe, ensure_ascii=False)
    return flat if len(flat) <= 60 else json.dumps(safe, ensure_ascii=False, indent=2)


def clip(text: str, most: int) -> str:
    """The start of a long text, with a note of how much is missing."""
    if len(text) <= most:
        return text
    return f"{text[:most]}… [{len(text) - most:,} more characters]"


def call(step: Step, most: int = 300) -> str:
    """A step as it would be written in code: `refund(order="A1")`."""
    if step.args is None:
        return label(step.name)
    if isinstance(step.args, dict):
        args = ", ".join(f"{key}={preview(value, most)}" for key, value in step.args.items())
    else:
        args = as_text(step.args)
    return f"{label(step.name)}({label(args, most)})"


def case_flag(name: str) -> str:
    """`--case NAME`, quoted so that a shell hands over exactly that name."""
    if _HIDDEN_IN_LINE.search(name):
        escaped = name.replace("\\", "\\\\").replace("'", "\\'")
        quoted, reopen = f"$'{_HIDDEN_IN_LINE.sub(_spell_bytes, escaped)}'", "'$'"
    else:
        quoted, reopen = shlex.quote(name), "''"
    # The backslash that disarms a CI command would change the name, so end the quotes there.
    quoted = re.sub(_HASH_COMMAND, rf"\g<0>{reopen}", quoted)
    return f"--case={quoted}" if name.startswith("-") else f"--case {quoted}"


def case_key(name: str) -> str:
    """Names a case in a link, in the same way in every run."""
    if len(name) <= _LONGEST_KEY and name.isprintable():
        return name
    return sha256(name.encode(errors="replace")).hexdigest()[:16]


def case_anchor(name: str) -> str:
    return f"case={quote(case_key(name), safe='')}"


def web_url(url: str | None) -> bool:
    """Whether it is safe to link to as it stands."""
    return bool(url and _WEB_URL.fullmatch(url))


def percent(share: float | None) -> str:
    """Never rounded to 100% or 0% unless it is exactly that."""
    if share is None:
        return "-"
    if 0.999 < share < 1:
        return ">99.9%"
    if 0 < share < 0.001:
        return "<0.1%"
    return f"{share * 100:.1f}".removesuffix(".0") + "%"


def percent_range(interval: Interval | None) -> str:
    return " to ".join(map(percent, interval or ())) or "-"


def decimal(value: float | None) -> str:
    """A score's value or mean. As only 1 is full marks, nothing less is rounded up to it."""
    if value is None:
        return "-"
    return f"{min(value, 0.99) if value < 1 else value:.2f}"


def duration(seconds: float) -> str:
    if seconds < 0.001:
        return "<1 ms"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    if 0 < cost < 0.0001:
        return "<$0.0001"
    return f"${cost:.4f}" if 0 < cost < 1 else f"${cost:,.2f}"


def spending(usage: Usage) -> str:
    tokens = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
    cost = f"cost {dollars(usage.cost)}"
    return f"{tokens}, {cost}" if usage.input_tokens or usage.output_tokens else cost


def judge_work(judging: JudgeActivity) -> str:
    """The judges' requests and cost. Empty if the run asked no judge."""
    said = []
    if judging.requests or judging.cached:
        said += [count(judging.requests, "request"), count(judging.cached, "cached answer")]
    if judging.usage or judging.requests:
        said.append(spending(judging.usage) if judging.usage else "cost unknown")
    return ", ".join(said)


def amount(metric: MetricResult, number: float | None) -> str:
    """A value of the metric, in its unit."""
    if number is None:
        return "-"
    if metric.unit == "share":
        return f"{min(number, 0.999) if number < 1 else number:.3f}"
    if metric.unit == "number":
        return f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.4g}"
    return duration(number) if metric.unit == "seconds" else dollars(number)


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def _spell(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def _spell_bytes(match: re.Match[str]) -> str:
    # Bytes, because the bash that macOS ships has no \u.
    return "".join(f"\\x{byte:02x}" for byte in match[0].encode(errors="surrogatepass"))
