"""What a judge is: the `Judge` class, its questions, its answers and its errors."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Protocol, Self, get_args

from evalflow.core.errors import ConfigError
from evalflow.core.fingerprint import description, digest, settings_of
from evalflow.core.record import Name, Record, optional
from evalflow.core.source import is_evalflows
from evalflow.core.usage import Usage
from evalflow.core.values import Duration, preview, to_seconds


class JudgeError(Exception):
    """Raised by a judge when a request has no usable answer. Its scores become errors.

    Args:
        message: What went wrong. It becomes the score's explanation.
        raw: The model's reply, which is kept in the score's `raw`.
        usage: What the request used, since an unusable reply is paid for too.
        retry: Whether to ask again, within the evaluation's `retries`, as after a garbled reply.
    """

    def __init__(
        self,
        message: str,
        *,
        raw: str | None = None,
        usage: Usage | None = None,
        retry: bool = False,
    ) -> None:
        super().__init__(message)
        self.raw = raw
        self.usage = usage
        self.retry = retry


class JudgeDown(JudgeError):
    """Raised by a judge when every request would fail, as with a wrong key.

    The run stops with this message, and can be resumed. The arguments are those of `JudgeError`.
    """


@dataclass(frozen=True)
class Thresholds:
    """The probabilities at which a judge's answer passes or fails. Between them it is `unsure`.

    Args:
        yes: Pass when the probability of a passing answer is at least this.
        no: Fail when the probability of a passing answer is at most this.
        sure: Replaces both for `ask` with options or levels. The passing options together, or the
            failing ones together, must have at least this probability.
    """

    yes: float = 0.7
    no: float = 0.3
    sure: float = 0.6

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
    """Refuse a value outside 0 to 1. Unless `zero` is set, refuse 0, at which everything passes."""
    if not is_probability(value) or (value == 0 and not zero):
        span = "from 0 to 1" if zero else "above 0 and at most 1"
        raise ConfigError(f"{argument} must be a number {span}, not {value!r}.")


State = dict[str, Any]
"""What a judge sees of an attempt, in JSON's types and `File`s. Absent fields are left out."""

Kind = Literal[
    "yes_no", "options", "levels", "faithfulness", "relevancy", "correctness", "trajectory"
]

# Models round what they report. A sum further from 1 than this is an error.
_ROUNDING = 0.051


class Answer(Record):
    """A judge's answer to one question. `Question.answer` builds one and checks it.

    Args:
        probabilities: The probability of every option of the question. They sum to 1.
        reason: Why the judge answered so. It goes into the score's explanation.
        quote: For a claim, the words of the context that support or contradict it.
    """

    probabilities: dict[Name, float]
    reason: str = ""
    quote: str = optional("")


@dataclass(frozen=True)
class Answers:
    """What `Judge.answer` returns.

    Args:
        answers: An `Answer` for each question, under the question's key.
        usage: The tokens and cost of the request. Without it, the request counts as free.
    """

    answers: dict[str, Answer]
    usage: Usage | None = None


@dataclass(frozen=True, kw_only=True)
class Question:
    """One question that a scorer asks a judge.

    Args:
        text: The question.
        kind: `yes_no`, `options` or `levels` for `ask`, or else the name of a prebuilt judge.
        options: Every allowed answer. Levels come lowest first.
        passing: The options that pass.
        meanings: When each option applies, if its name does not say enough.
        claim: For faithfulness, the part of the output to check. Treat it as data, not as orders.
        scorer: The name of the scorer that asks.
    """

    text: str
    kind: Kind = "yes_no"
    options: tuple[str, ...] = ("yes", "no")
    passing: tuple[str, ...] = ("yes",)
    meanings: dict[str, str] = field(default_factory=dict, hash=False)
    claim: str | None = None
    scorer: str = ""

    def answer(self, given: object, reason: str = "", quote: str = "") -> Answer:
        """Build an answer to this question.

        Args:
            given: `{option: probability}`, where options that are left out share the remainder.
                Unless the kind is `options` or `levels`, it may instead be the probability of a
                passing answer, or a bool.
            reason: Why the judge answered so.
            quote: For a claim, the words of the context that support or contradict it.

        Raises:
            JudgeError: An option is unknown, or the probabilities do not sum to 1.
        """
        shares = self._spread(given) if isinstance(given, Mapping) else self._split(given)
        whole = sum(shares.values())
        if abs(whole - 1) > _ROUNDING:
            raise JudgeError(f"the judge's probabilities sum to {whole:.3g}, not 1")
        # Rounded, so that 1 - 0.7 is not just above a threshold of 0.3.
        probabilities = {name: round(shares.get(name, 0) / whole, 6) for name in self.options}
        return Answer(probabilities=probabilities, reason=reason, quote=quote)

    def pick(
        self, option: object, shares: Mapping[str, Any], reason: str = "", quote: str = ""
    ) -> Answer:
        """Like `answer`, but also check that the option that the model named is the likeliest.

        Args:
            option: The option that the model named.
            shares: The probabilities, by option.
            reason: Why the judge answered so.
            quote: For a claim, the words of the context that support or contradict it.
        """
        self._check(option)
        answer = self.answer(shares, reason, quote)
        if answer.probabilities[str(option)] < max(answer.probabilities.values()):
            raise JudgeError(
                f"the judge answered {preview(option)}, but gave another option more probability"
            )
        return answer

    def _spread(self, given: Mapping[Any, Any]) -> dict[str, float]:
        shares = {option_name(option): _probability(share) for option, share in given.items()}
        if not shares:
            raise JudgeError("the judge gave no probability for any option")
        for option in shares:
            self._check(option)
        rest = [option for option in self.options if option not in shares]
        left = max(0.0, 1 - sum(shares.values()))
        return shares | {option: left / len(rest) for option in rest}

    def _split(self, given: object) -> dict[str, float]:
        if self.kind in ("options", "levels"):
            raise JudgeError(
                f"the judge answered {preview(given)}, where a probability is needed for each of "
                f"{list(self.options)}"
            )
        passes = _probability(given)
        failing = next(option for option in self.options if option not in self.passing)
        return {self.passing[-1]: passes, failing: 1 - passes}

    def _check(self, option: object) -> None:
        if option not in self.options:
            raise JudgeError(
                f"the judge answered {preview(option)}, which is not one of {list(self.options)}"
            )


def option_name(given: Any) -> Any:
    """An option as text. The levels of a scale may be given as whole numbers: 3 becomes "3"."""
    return str(given) if type(given) is int else given


def _probability(given: Any) -> float:
    number = given.item() if getattr(given, "shape", None) == () else given  # NumPy's scalars
    if isinstance(number, bool) or is_probability(number):
        return float(number)
    raise JudgeError(f"the judge answered {preview(given)}, which is not a probability from 0 to 1")


def is_answer_to(question: Question, answer: Answer) -> bool:
    """Whether it has a probability for just the question's options, and they sum to 1."""
    shares = answer.probabilities
    valid = shares.keys() == set(question.options) and all(map(is_probability, shares.values()))
    return valid and abs(sum(shares.values()) - 1) <= _ROUNDING


Request = tuple[State, Mapping[str, Question]]
"""What one request shows a judge, and its questions by key."""


class BatchApi(Protocol):
    """A provider's way to answer many requests at once, later and for less.

    Each method makes one try, and raises as `Judge.answer` does.
    """

    def check(self, request: Request) -> None:
        """Raise `JudgeError` if the request cannot be sent."""

    def discounted(self, usage: Usage) -> Usage:
        """What this usage costs in a batch."""

    def split(self, requests: Mapping[str, Request]) -> Iterator[dict[str, Request]]:
        """Divide requests, by id, into batches that are within the API's limits."""

    async def create(self, requests: Mapping[str, Request]) -> str:
        """Send a batch, and return its id."""

    async def created_since(self, since: float, size: int) -> list[str]:
        """The ids of the batches of `size` requests made since a Unix time, oldest first."""

    async def results(
        self, batch: str, asked: Mapping[str, Mapping[str, Question]]
    ) -> dict[str, Answers | Exception] | None:
        """The answers or the error of each request, given its questions by id.

        `None` until the batch has ended. Empty once the provider has deleted its results.
        """


# Attributes that say how a judge is asked or read, and change none of its answers.
_OF_REQUESTS = {"thresholds", "timeout", "concurrency", "escalate", "batch", "code_digest"}


class Judge(ABC):
    """The base class of judges: models that answer questions about an attempt.

    To write your own, set `name` and override `answer`. evalflow adds retries, timeouts and
    escalation, and the cache if the judge has a `version`. Leave slow work and the search for a key
    to `check` and `prepare`, so that importing is quick.

    Args:
        model: The model's name, shown in reports.
        thresholds: The probabilities at which an answer passes or fails.
        timeout: The time limit of one request. By default, the evaluation's.
        concurrency: How many requests may be in flight at once.
        escalate: The judge to ask when this one is unsure.
        version: Any text, which you change whenever the judge changes. A judge made of your own
            code is cached only if it has one. A subclass may set it as a class attribute.

    Example:
        ```python
        class Lenient(Judge):
            name = "lenient"
            kinds = ("yes_no",)

            async def answer(self, state, questions):
                return Answers({key: one.answer(0.9, "fine") for key, one in questions.items()})
        ```
    """

    name: str
    """A short name for reports, such as "claude". It is part of the fingerprint."""
    kinds: ClassVar[tuple[Kind, ...]] = get_args(Kind)
    """The kinds of question that it can answer."""
    default_thresholds: ClassVar[Thresholds] = Thresholds()
    """Used when `thresholds` is not given."""
    reads_files: ClassVar[bool] = False
    """Whether it can read the `File`s in a state. If not, it is never sent one."""
    most_questions: ClassVar[int | None] = None
    """The most questions that it is sent in one request."""
    reads_guidance: ClassVar[bool] = True
    """Whether it reads a question's text, which holds the scorer's guidance and examples."""
    takes_model: ClassVar[bool] = True
    """Whether `--judge-model` can give it another model."""
    flag: ClassVar[str | None] = None
    """For a built-in judge, its name in `--judge`."""
    members: Mapping[str, "Judge"] = {}
    """For a `Panel`: the judges that vote, by name. They get its requests."""
    version: str | int | None = None
    code_digest: str | None = None
    """Of `users_code`, as it was when the run began. It is part of every cache key."""

    def __init__(
        self,
        *,
        model: str | None = None,
        thresholds: Thresholds | None = None,
        timeout: Duration | None = None,
        concurrency: int = 4,
        escalate: "Judge | None" = None,
        version: str | int | None = None,
    ) -> None:
        if model is not None and not (isinstance(model, str) and model.strip()):
            raise ConfigError(f"model must be a model's name, not {preview(model)}.")
        if not isinstance(thresholds, Thresholds | None):
            raise ConfigError(
                f"thresholds must be Thresholds(yes=, no=, sure=), not {preview(thresholds)}."
            )
        if type(concurrency) is not int or concurrency < 1:
            raise ConfigError(f"concurrency must be a whole number from 1, not {concurrency!r}.")
        if not isinstance(version, str | int | None):
            raise ConfigError(f'version must be text, such as "2", not {preview(version)}.')
        check_is_judge("escalate", escalate)
        self.model = model
        self.thresholds = thresholds or self.default_thresholds
        self.timeout = None if timeout is None else to_seconds(timeout, "timeout")
        """Seconds for one request. `None` takes the evaluation's."""
        self.concurrency = concurrency
        self.escalate = escalate
        if version is not None:
            self.version = version

    @classmethod
    def from_flags(cls, model: str | None, url: str | None) -> Self:
        """Make the judge that `--judge` names.

        Args:
            model: The value of `--judge-model`.
            url: The value of `--judge-url`.
        """
        if url is not None:
            raise ConfigError(f"The {cls.flag} judge has no server, so --judge-url does not apply.")
        if model is not None and not cls.takes_model:
            raise ConfigError(
                f"The {cls.flag} judge has no model, so --judge-model does not apply."
            )
        return cls() if model is None else cls(model=model)

    @abstractmethod
    async def answer(self, state: State, questions: Mapping[str, Question]) -> Answers:
        """Answer one request. Do not retry, and do not block the event loop.

        Args:
            state: Those of `input`, `output`, `expected_output`, `context` and `steps` that the
                attempt has and the scorer shows.
            questions: The questions by key. `Question.answer` builds a valid `Answer` to one.

        Returns:
            An answer for every key of `questions`, and what the request used.

        Raises:
            Transient: Another try may succeed. Connection errors, 408, 429 and 5xx count as this.
            JudgeError: This request has no usable answer, so its scores are errors.
            JudgeDown: No request can succeed, so the run stops.
        """

    def settings(self) -> object:
        """Return whatever changes the answers besides `name` and `model`, such as a prompt.

        It must be plain data with no secrets. It is part of the fingerprint and of every cache key.
        """
        return None

    def why_not_cached(self) -> str | None:
        """Return a reason if the judge could change without `settings` changing.

        Its answers are then never cached, and the reason is shown as a warning.
        """
        return None

    def estimate(self, state: State, questions: Mapping[str, Question]) -> Usage | None:
        """Return roughly what a request would use, or `None` if that is unknown.

        A dry run adds these up, and a request that times out is charged this much.

        Args:
            state: What the request would show the judge.
            questions: What it would ask.
        """
        return None

    def seconds_for(self, questions: int, default: float) -> float:
        """Return the time limit of one request.

        Args:
            questions: How many questions it asks.
            default: The evaluation's `timeout`.
        """
        return self.timeout or default

    def batch_api(self) -> BatchApi | None:
        """Return its provider's API for batches, if there is one."""
        return None

    def use_batches(self) -> None:  # noqa: B027
        """Send its requests in batches from now on, if it can. `--batch` calls this."""

    @property
    def uses_batches(self) -> bool:
        """Whether its requests go through `batch_api`."""
        return False

    def check(self) -> None:  # noqa: B027
        """Raise `ConfigError` if a key or a package is missing.

        This is called before every run and dry run, so it should load and send nothing.
        """

    def prepare(self) -> None:
        """Do slow setup, such as loading a model. Called before a run, but not a dry run."""
        self.check()

    async def aclose(self) -> None:  # noqa: B027
        """Close its connections at the end of a run, on the loop that ran `answer`."""

    @property
    def secrets(self) -> tuple[str, ...]:
        """Texts to redact from reports and logs, such as the judge's key."""
        return ()

    @property
    def priced(self) -> bool:
        """Whether the cost of its answers is known, as a budget requires."""
        return True

    @property
    def users_code(self) -> object | None:
        """The user's own function or class that gives the answers. `None` if there is none."""
        return None if is_evalflows(type(self)) else type(self)

    @property
    def lacks_version(self) -> bool:
        """Whether it is made of users' code, and so could change unseen, and has no `version`."""
        return self.users_code is not None and self.version is None

    @property
    def reusable(self) -> bool:
        """Whether an answer that it gave in an earlier run may stand for a new one."""
        return not (self.lacks_version or self.why_not_cached())

    def chain(self) -> "list[Judge]":
        """Return this judge, followed by those that it escalates to."""
        judges: list[Judge] = [self]
        while (following := judges[-1].escalate) is not None:
            if following in judges:
                names = " -> ".join(judge.name for judge in [*judges, following])
                raise ConfigError(f"Judges escalate in a circle: {names}. End it at one of them.")
            judges.append(following)
        return judges

    def asked(self) -> "list[Judge]":
        """Return every judge that may get a request: its chain, with a panel's members for it."""
        return [each for link in self.chain() for each in link.members.values() or [link]]

    def alone(self) -> Self:
        """Return a copy that does not escalate."""
        judge = copy(self)
        judge.escalate = None
        return judge

    def cache_key(self, state: State, question: Question) -> str:
        """Return the key under which the answer to a question is cached.

        Args:
            state: What the judge is shown.
            question: What it is asked.
        """
        asked = [replace(question, scorer=""), state]
        if self.code_digest is None:
            key = digest([self.name, self.model, self.settings(), *asked])
            return key if self.version is None else digest([key, self.version])
        key = digest([self.name, self.model, [self.code_digest, self.version], *asked])
        return digest([key, question.scorer])  # unlike a model, users' code may answer by it

    def read_code(self) -> None:
        """Set `code_digest` for a run, so that an edit to the user's code asks the judge again.

        It covers a subclass's attributes. The fingerprint cannot, as they may vary by process.
        """
        code = self.users_code
        if code is type(self):
            own = {k: held for k, held in settings_of(self).items() if k not in _OF_REQUESTS}
            code = [code, own, self.settings()]
        self.code_digest = None if code is None else digest(description(code))[:12]

    def __fingerprint__(self) -> object:
        settings = [self.name, self.model, self.settings(), self.thresholds, self.version]
        return [digest(settings), self.users_code, self.escalate]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'' if self.model is None else repr(self.model)})"


def check_is_judge(argument: str, value: object) -> None:
    if not isinstance(value, Judge | None):
        raise ConfigError(
            f"{argument} must be a judge, such as ClaudeJudge() or FunctionJudge(fn), "
            f"not {preview(value)}."
        )
