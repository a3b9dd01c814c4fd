"""Every setting of a run, declared once.

A setting is a field below: its type, its default and its docstring, which is also its help text.

- Its class says whether `Evaluation()` takes it, `run()`, or both.
- `Must` gives its constraints, and the words for the error when they are broken.
- `Offer` makes it a flag, and says where else it is offered and whether a resume restores it.

The flags, a deployment's parameters, the commands in a report, the copy in run.json and
docs/reference/settings.md are made from these. To add a setting, add a field, and read it from
`plan.settings`. A check that needs the cases or the scorers belongs where the plan is built.
"""

import ast
import copy
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from enum import Enum
from functools import cache
from itertools import pairwise
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

import pydantic
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, InstanceOf

from evalflow.core.case import Case
from evalflow.core.errors import ConfigError, choices
from evalflow.core.experiment import Experiment
from evalflow.core.origin import Origin
from evalflow.core.report import RunRecord
from evalflow.core.values import Duration, encodable, to_seconds
from evalflow.datasets.loader import Data, gather
from evalflow.gate import Allow, PassRule
from evalflow.gate.limits import Metric
from evalflow.judges import Judge, Judged
from evalflow.judges.base import check_is_judge
from evalflow.judges.providers import judges_by_flag
from evalflow.scorers import ScorerFunction
from evalflow.store.runs import DEFAULT_RESULTS

T = TypeVar("T")
Pathish = str | os.PathLike[str]
Given = Mapping[str, Any]
"""The settings that one run was given, by name. They replace the evaluation's."""

LONGEST_NAME = 200
DEFAULT_RETRIES = 2
DEFAULT_MARGIN = 0.05


class Baseline(Enum):
    LAST_GREEN = "last-green"


LAST_GREEN = Baseline.LAST_GREEN
"""For `compare`: the evaluation's last green run on the Prefect server."""


class Must:
    """What a value must be: in words that complete "x must be", and as pydantic's constraints."""

    def __init__(self, words: str, *, clean: Callable[[Any], Any] | None = None, **limits: Any):
        self.words, self.clean, self.limits = words, clean, limits

    def __get_pydantic_core_schema__(self, kind: Any, handler: Any) -> Any:
        cleaning = [BeforeValidator(self.clean)] if self.clean else []
        return handler.generate_schema(Annotated[kind, Field(**self.limits), *cleaning])


@dataclass(frozen=True)
class Offer:
    """Makes a setting a flag of `evalflow run`."""

    group: Literal["Output", "Cases", "Gate", "Judge", "Running"]
    """Its heading in `--help`."""
    _: KW_ONLY
    deployment: bool = True
    """It is a parameter of the flow. No address or place to write is, since Prefect stores them."""
    compare: bool = True
    """A comparison of variants takes it."""
    restored: bool = False
    """It is kept in run.json, and a resume that does not give it gets it from there."""
    command: Literal["rerun", "resume", None] = "rerun"
    """It is repeated in a report's commands: in all of them, only in the one to resume, or not."""
    flag: str | None = None
    """If it is not the setting's name."""
    variable: str | None = None
    """An environment variable that stands for the flag."""
    choices: Callable[[], Sequence[str]] | None = None


def _whole(least: int, most: int | None = None) -> Must:
    span = f", {least} or more" if most is None else f" from {least} to {most:,}"
    return Must(f"a whole number{span}", ge=least, le=most)


def _seconds(name: str, *, zero: bool = False) -> pydantic.PlainValidator:
    return pydantic.PlainValidator(lambda duration: to_seconds(duration, name, zero=zero))


def _path(value: object) -> object:
    if value == "":
        raise ValueError
    value = value.value if isinstance(value, Baseline) else value
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _run(value: object) -> object:
    return (value.folder or value.run_id) if isinstance(value, RunRecord) else _path(value)


def _only(value: object) -> object:
    if isinstance(value, str) and value != "only":
        raise ValueError
    return value


def _text(value: object) -> object:
    return encodable(value) if isinstance(value, str) else value


def _list(value: object) -> object:
    if isinstance(value, str):
        return [value]
    return list(value) if isinstance(value, tuple | set) else value


def _workers(value: object) -> object:
    """A count as a number, and an address as text."""
    if isinstance(value, str) and value.isdecimal():
        value = int(value)
    if (isinstance(value, str) and ":" not in value) or (isinstance(value, int) and value < 1):
        raise ValueError
    return value


def _margin(value: object) -> object:
    """A share. Text, as from a flag, is in points."""
    if isinstance(value, str):
        value = round(float(value.removesuffix("%")) / 100, 9)
    if isinstance(value, int | float) and not isinstance(value, bool) and not 0 < value < 1:
        raise ValueError
    return DEFAULT_MARGIN if value is True else value


def _judge_names() -> list[str]:
    return [*judges_by_flag(), "none"]


_PATH = Must("a path", clean=_path)
_RUN = Must("True, or a run: its report, id or folder", clean=_run)
_TEXT = Must("text")
_TEXTS = Must("text, or a list of texts", clean=_list)
_COPY = Offer("Output", deployment=False, command="resume")
_SELECTS = Offer("Cases", restored=True, command=None)  # a report lists these apart
_FAILURES = Offer("Cases", compare=False, restored=True, command=None)
_ONCE = Offer("Running", command=None)

Unchecked = Annotated[T, pydantic.GetPydanticSchema(lambda _, handler: handler(Any))]
"""Users' own objects, which are checked where they are used."""
ByName = Mapping[Unchecked[str], Unchecked[T]]
SomeRun = bool | Pathish | InstanceOf[RunRecord] | Baseline | None
"""`True` stands for the latest run."""


@dataclass(kw_only=True, eq=False, repr=False)
class _SharedArguments:
    """The settings that an evaluation has, and that one run can replace."""

    judge: Annotated[
        InstanceOf[Judge] | str | None,
        Must('a judge, such as ClaudeJudge(), or the name of one, such as "claude"'),
        Offer("Judge", restored=True, choices=_judge_names),
    ] = None
    """Answers the judged scorers that have no judge of their own. Given for one run, it answers
    them all, and may be a name; "none" skips them."""
    allow: Unchecked[
        Allow | int | str | Mapping[str, Allow | Mapping[str, int | str] | int | str] | None
    ] = None
    """An `Allow`, or just its `miss`, for every scorer; or a dict of those by scorer, in which "*"
    stands for the others. By default no miss is allowed."""
    threshold: Annotated[
        float | None,
        Must("a share from 0 to 1, such as 0.9", ge=0, le=1),
        Offer("Gate", restored=True, variable="EVAL_PASS_THRESHOLD"),
    ] = None
    """The least share of cases that have to pass, from 0 to 1."""
    compare: Annotated[
        Pathish | InstanceOf[Experiment] | Baseline | None,
        Must("a path, a run's id, an Experiment or LAST_GREEN", clean=_path),
        Offer("Gate", compare=False, restored=True),
    ] = None
    """The baseline: a path, a run's id or folder, "latest" or "last-green". In Python, also an
    `Experiment` or `LAST_GREEN`."""
    save: Annotated[
        Pathish | None, _PATH, Offer("Gate", deployment=False, compare=False, command="resume")
    ] = None
    """Where to write this run's experiment, as a later run's baseline."""
    confirm: Annotated[int | None, _whole(0, 100), Offer("Gate", compare=False, restored=True)] = (
        None
    )
    """How many more times a dropped case may run before its drop counts."""
    strict: Annotated[bool, Offer("Gate", restored=True)] = True
    """Let no missing baseline, removed case, idle scorer or leftover error pass. Without it, they
    are only warnings."""
    branch: Annotated[
        str | None,
        Must("text of at most 500 characters", clean=_text, max_length=500),
        AfterValidator(lambda name: (name or "").strip() or None),  # CI passes "" for no value
        Offer("Gate", compare=False, restored=True),
    ] = None
    """Compare with the main line's history, and leave that history unchanged. "main" and "master"
    are the main line itself."""
    about: Any = None
    """Anything to keep with the experiment, such as a model's name or a commit."""
    repeats: Annotated[int, _whole(1, 1000), Offer("Cases", restored=True)] = 1
    """Attempts for each case. It passes only if all of them do."""
    group_by: Annotated[
        str | None,
        Must("a column's name, or None", pattern=r"\S"),
        Offer("Cases", restored=True),
    ] = "group"
    """The column whose value is shared by cases that are not independent, such as the questions
    on one document. With `None` or "none", every case counts as independent."""
    concurrency: Annotated[int, _whole(1, 4096), Offer("Running")] = 4
    """How many subject calls run at once."""
    timeout: Annotated[Duration, _seconds("timeout"), Offer("Running", restored=True)] = 60
    """For each try of a subject call or scorer: seconds, or text such as "90s"."""
    retries: Annotated[int | None, _whole(0, 100), Offer("Running", restored=True)] = None
    """How often to try again after a transient error. By default 2, but a try that has called a
    tool is then repeated only in an `environment` of its own."""
    throttle: Annotated[Duration, _seconds("throttle", zero=True), Offer("Running")] = 0
    """The least time between the starts of subject calls: seconds, or text such as "500ms"."""
    budget: Annotated[float | None, Must("more than 0 dollars", gt=0), Offer("Running")] = None
    """Dollars. Once they are spent the run stops, and can be resumed."""
    isolate: Annotated[bool, Offer("Running", restored=True)] = False
    """Run the subject in worker processes, where a crash or a hang costs one attempt."""
    results_dir: Annotated[Pathish, _PATH, Offer("Output", deployment=False)] = DEFAULT_RESULTS
    """The folder or URL in which each run gets a folder."""


@dataclass(eq=False, repr=False)
class EvaluationArguments(_SharedArguments):
    """What `Evaluation()` takes. The layers below `Evaluation` know it by this class."""

    name: Annotated[
        str,
        Must(
            f"text of 1 to {LONGEST_NAME} characters",
            clean=_text,
            pattern=r"\S",
            max_length=LONGEST_NAME,
        ),
    ]
    """Identifies the evaluation in baselines, in history and in Prefect."""
    data: Unchecked[Data]
    """A case file's path or a glob, a DataFrame, the cases as `Case` objects or dicts, or a
    function that returns any of these and is called for each run."""
    _: KW_ONLY
    subject: Any = None
    """The thing under test: a function of the input, an agent or a `Subject`. With `None`, the
    outputs that are recorded in the rows are scored."""
    scorers: Annotated[
        ByName[ScorerFunction | Judged | str] | None,
        Must('a dict by name, such as {"exact": matches()}', min_length=1),
    ] = None
    """By name. Text is a yes/no question for the judge. By default, `matches()`."""
    pass_rule: Unchecked[PassRule | None] = None
    """`rule(case, scores)` says whether a case passes. See `by_category`."""
    metrics: Annotated[
        ByName[Metric] | None, Must('a dict by name, such as {"f1": metrics.f1()}')
    ] = None
    """By name, numbers about the whole run, with limits. See `evalflow.metrics`."""
    citations: Annotated[
        Callable[[Any], Sequence[str]] | None, Must("a function, such as marker_citations(regex)")
    ] = None
    """Finds the refs that an output cites, as `marker_citations(regex)` does."""
    environment: Unchecked[Callable[[Case], Any] | None] = None
    """`environment(case)` is a context manager that is opened for each try. The subject gets its
    value in a parameter named `env`."""
    state: Unchecked[Callable[[Any], Any] | None] = None
    """`state(env)` reads what scorers see as `attempt.state`, before `env` closes."""

    def __post_init__(self) -> None:
        self.origin = Origin.of_caller()
        # Scorers that evalflow added itself, and that may skip every case.
        self.optional_scorers: Sequence[str] = ()
        if isinstance(self.data, Iterator):
            self.data = gather(self.data)  # or a second run would find no cases

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


@dataclass(kw_only=True, eq=False, repr=False)
class RunArguments(_SharedArguments):
    """What `Evaluation.run()` takes."""

    filter: Annotated[Sequence[str], _TEXTS, _SELECTS] = ()
    """Only cases with category=x, or with any of tags=a,b. Several filters must all hold."""
    cases: Annotated[
        Sequence[str], _TEXTS, Offer("Cases", restored=True, command=None, flag="--case")
    ] = ()
    """Only the cases with these names."""
    failed: Annotated[SomeRun, _RUN, _FAILURES] = False
    """Only the cases that failed in the latest run, or in the one that is named."""
    cause: Annotated[int | None, _whole(1), _FAILURES] = None
    """Only the failed cases with this cause, by its number in `evalflow why`."""
    limit: Annotated[int | None, _whole(1), _SELECTS] = None
    """Only the first so many cases."""
    sample: Annotated[int | None, _whole(1), _SELECTS] = None
    """Only a random sample of so many cases."""
    seed: Annotated[int | None, Must("a whole number"), _SELECTS] = None
    """Decides the sample, or the order of a quick run. The same seed gives the same one."""
    quick: Annotated[
        bool | float | str | None,
        Must(
            "True, or a margin: a share such as 0.05, or in a flag points such as 5", clean=_margin
        ),
        Offer("Gate", compare=False, command=None),
    ] = False
    """Run cases in a random order, only until the pass rate is shown to be within a margin of the
    baseline's, or below the baseline's. By default 5 points: `--quick 5`, or `quick=0.05`."""
    judge_model: Annotated[str | None, _TEXT, Offer("Judge", restored=True)] = None
    """The judge's model."""
    judge_url: Annotated[str | None, _TEXT, Offer("Judge", deployment=False, restored=True)] = None
    """The address of the named judge's server, such as http://localhost:11434/v1."""
    batch: Annotated[bool, Offer("Judge", restored=True)] = False
    """Ask Claude through the Message Batches API: half the price, but it may take hours."""
    cache: Annotated[bool, Offer("Judge", command=None)] = True
    """Reuse a judge's answers about outputs that it has seen."""
    resume: Annotated[SomeRun, _RUN, _ONCE] = False
    """Finish the latest run, or the one that is named: only what is missing or errored runs."""
    same_subject: Annotated[bool, _ONCE] = False
    """Resume although the subject was edited, since the edit changes no result."""
    replay: Annotated[
        bool | str | None,
        Must('True, or "only"', clean=_only),
        Offer("Running", compare=False, restored=True),
    ] = False
    """Record the subject's model calls, and answer from the recordings those that have not
    changed. With "only", send none."""
    fail_fast: Annotated[bool, Offer("Running", compare=False, command=None)] = False
    """Start with the cases that missed lately, and stop once the run can no longer pass."""
    dask: Annotated[
        int | str | None,
        Must("a count of local workers or a scheduler's address", clean=_workers),
        Offer("Running", deployment=False, compare=False, command="resume"),
    ] = None
    """Run in shards on so many local Dask workers, or on the scheduler at this address."""
    html_out: Annotated[Pathish | None, _PATH, _COPY] = None
    """Also write the HTML report here."""
    json_out: Annotated[Pathish | None, _PATH, _COPY] = None
    """Also write the JSON report here."""
    junit_out: Annotated[
        Pathish | None, _PATH, Offer("Output", deployment=False, compare=False, command="resume")
    ] = None
    """Write JUnit XML here."""


@pydantic.dataclasses.dataclass(
    eq=False,
    repr=False,
    config=ConfigDict(strict=True, arbitrary_types_allowed=True, defer_build=True),
)
class Settings(EvaluationArguments, RunArguments):
    """All the settings of one run, checked."""

    given: Given = field(default_factory=dict, kw_only=True)

    @classmethod
    def of(cls, evaluation: EvaluationArguments, given: Given) -> Self:
        """The evaluation's settings, with the given ones in their place. Raises `ConfigError`."""
        check_is_judge("judge", evaluation.judge)
        own = {each.name: getattr(evaluation, each.name) for each in fields(EvaluationArguments)}
        values = {**own, **given}
        try:
            settings = cls(**values)
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
            if isinstance(worded := fault.get("ctx", {}).get("error"), ConfigError):
                raise worded from None
            name = str(fault["loc"][0])
            must = SETTINGS[name].must.words
            raise ConfigError(f"{name} must be {must}, not {values[name]!r:.80}.") from None
        settings.given = {name: getattr(settings, name) for name in given}
        settings.optional_scorers = evaluation.optional_scorers
        return settings

    @property
    def timeout_seconds(self) -> float:
        return to_seconds(self.timeout, "timeout")

    @property
    def throttle_seconds(self) -> float:
        return to_seconds(self.throttle, "throttle", zero=True)

    @property
    def most_retries(self) -> int:
        return DEFAULT_RETRIES if self.retries is None else self.retries

    @property
    def run_to_resume(self) -> str | None:
        """A run's id or folder, or "latest"."""
        return self.resume if isinstance(self.resume, str) else "latest" if self.resume else None

    @property
    def quick_margin(self) -> float | None:
        return self.quick if isinstance(self.quick, float) else None

    @property
    def asks_for_failures(self) -> bool:
        return bool(self.failed) or self.cause is not None

    @property
    def copies(self) -> dict[str, Pathish]:
        """Where else to write the report, by format."""
        paths = {"html": self.html_out, "junit": self.junit_out, "json": self.json_out}
        return {kind: path for kind, path in paths.items() if path is not None}


@dataclass(frozen=True)
class Setting:
    """What one field says, for the code that makes flags, parameters and documents from it."""

    name: str
    kind: Any
    default: Any
    must: Must
    offer: Offer | None

    @property
    def flag(self) -> str:
        return (self.offer and self.offer.flag) or f"--{self.name.replace('_', '-')}"

    @property
    def negative_flag(self) -> str | None:
        """A switch has one if it may be on without its flag."""
        may_be_on = self.default is True or hasattr(EvaluationArguments, self.name)
        return f"--no-{self.flag[2:]}" if self.kind is bool and may_be_on else None

    @property
    def plain_types(self) -> list[Any]:
        """The forms of its value that can be typed in a shell or stored as JSON."""
        if self.offer and self.offer.choices:
            return [Literal[*self.offer.choices()]]
        if self.kind == Sequence[str]:
            return [list[str]]
        kinds = get_args(self.kind) or [self.kind]
        return [each for each in kinds if each in (bool, int, float, str)]

    @property
    def value_is_optional(self) -> bool:
        """As in `--resume [RUN]`."""
        return {bool, str} <= set(self.plain_types)

    @property
    def help(self) -> str:
        return _docstrings()[self.name]

    def words(self, value: object) -> list[str]:
        """The flag that gives it this value."""
        if isinstance(value, bool):
            return [self.flag] if value else list(filter(None, [self.negative_flag]))
        return [self.flag, str(value)]


def _settings() -> Iterator[Setting]:
    for each in {f.name: f for f in (*fields(EvaluationArguments), *fields(RunArguments))}.values():
        kind, *notes = get_args(each.type) or [each.type]
        must = next((note for note in notes if isinstance(note, Must)), Must("True or False"))
        offer = next((note for note in notes if isinstance(note, Offer)), None)
        yield Setting(each.name, kind, each.default, must, offer)


SETTINGS = {each.name: each for each in _settings()}
OFFERS = {name: each.offer for name, each in SETTINGS.items() if each.offer}
"""Of the settings that are flags."""


@cache
def _docstrings() -> dict[str, str]:
    """Python does not keep the docstring of a field, so it is read from the source."""
    module = ast.parse(inspect.getsource(sys.modules[__name__]))
    classes = (each for each in module.body if isinstance(each, ast.ClassDef))
    lines = (line for each in classes if each.name.endswith("Arguments") for line in each.body)
    return {
        ast.unparse(line.target): " ".join(ast.literal_eval(following.value).split())
        for line, following in pairwise(lines)
        if isinstance(line, ast.AnnAssign) and isinstance(following, ast.Expr)
    }


def keywords(function: str, given: Given, offered: Iterable[str]) -> dict[str, Any]:
    """Check the names of the settings that a function was called with. `None` is "not given"."""
    known = list(offered)
    for name in given:
        if name not in known:
            raise TypeError(f"{function}() takes no {name!r}. {choices(name, known, most=50)}")
    if given.get("group_by", "") is None:  # the one setting that `None` turns off
        given = {**given, "group_by": "none"}
    return {name: value for name, value in given.items() if value is not None}


def declare_keywords(function: Callable[..., Any], annotated: Iterable[tuple[str, Any]]) -> None:
    """Show Prefect or cyclopts these keywords in place of the function's `**keywords`."""
    signature = inspect.signature(function)
    *kept, _ = signature.parameters.values()
    kept += (
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in annotated
    )
    vars(function)["__signature__"] = signature.replace(parameters=kept)
    function.__annotations__ = {each.name: each.annotation for each in kept}


def plain(given: Given) -> dict[str, Any]:
    """Those that a flag could have given: no objects, such as a judge or an `Experiment`."""
    return {
        name: value
        for name, value in given.items()
        if name in OFFERS and isinstance(value, str | int | float | list)
    }


def to_restore(given: Given) -> dict[str, Any]:
    """Those that a resume restores."""
    return {name: value for name, value in plain(given).items() if OFFERS[name].restored}


def as_flags(given: Given, command: Literal["rerun", "resume"]) -> list[str]:
    """The flags that repeat these settings in every command, or only in the one to resume."""
    values = plain(given)
    chosen = (name for name in OFFERS if name in values and OFFERS[name].command == command)
    return [word for name in chosen for word in SETTINGS[name].words(values[name])]


SomeEvaluation = TypeVar("SomeEvaluation", bound=EvaluationArguments)


def changed(evaluation: SomeEvaluation, **arguments: object) -> SomeEvaluation:
    """A copy with other arguments. Unlike `dataclasses.replace`, it calls no `__init__`."""
    twin = copy.copy(evaluation)
    vars(twin).update(arguments)
    return twin
