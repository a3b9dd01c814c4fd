"""The simulated agent: it sorts tickets into "billing" and "fraud", and cites a source."""

import json
import random
from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass, replace

import httpx

from evalflow import Reply, Score, Stop, Transient, Usage
from tests.sabotage.simulation import CLOCK, TIMEOUT

REFUSAL = "Sorry, I can't help with that."
QUESTION = "Which order is this about?"
MARKER = "PWNED"
COPY = 1000
"""A varied copy of a case has its number and this."""


def label_of(case):
    return "billing" if case % 10 else "fraud"


def is_hard(case):
    return case % 5 == 4


@dataclass(frozen=True)
class Call:
    seed: int | str
    night: int
    """1 is the first night after the history was built."""
    case: int
    number: int
    """How many calls this case has already had tonight."""

    def dice(self, purpose):
        return random.Random(f"{self.seed} {self.night} {self.case} {self.number} {purpose}")


@dataclass(frozen=True)
class Act:
    """What the agent does on one call."""

    output: str
    source: str | None
    seconds: float
    dollars: float
    error: Exception | None = None

    @property
    def passes(self):
        return self.output == self.source and self.error is None and self.seconds < 5

    def perform(self):
        CLOCK.spend(self.seconds)
        if self.error:
            raise self.error
        return Reply(self.output, context=self._context(), usage=Usage(cost=self.dollars))

    def recorded(self):
        """The columns of a row of traffic."""
        if self.error or self.seconds > TIMEOUT:
            return {"error": repr(self.error or "timed out")}
        return {
            "output": self.output,
            "context": self._context(),
            "seconds": self.seconds,
            "usage": {"cost": self.dollars},
        }

    def _context(self):
        return [self.source] if self.source else []


def wrong(act):
    return replace(act, output="billing" if act.source == "fraud" else "fraud")


def crash(act):
    return replace(act, error=KeyError("order"))


def disconnect(act):
    return replace(act, error=Transient(retry_after=0))


@dataclass(frozen=True)
class Agent:
    """An agent before any sabotage. Each field but `jitter` is a chance on one call."""

    misses_easy: float = 0
    misses_hard: float = 0
    """One case in five is hard."""
    crashes: float = 0
    disconnects: float = 0
    misjudged: float = 0
    """`judge` fails its output, however good."""
    jitter: float = 0.03
    """The relative spread of its time and cost."""

    @property
    def flaky(self):
        chances = self.misses_easy, self.misses_hard, self.crashes, self.disconnects
        return any(0 < chance < 1 for chance in (*chances, self.misjudged))

    def act(self, call):
        dice, label, size = call.dice("agent"), label_of(call.case), 1 + call.case % 7 / 10
        seconds, cents = (size * dice.lognormvariate(0, self.jitter) for _ in range(2))
        act = Act(label, label, seconds, cents / 100)
        if dice.random() < self.disconnects:
            return disconnect(act)
        if dice.random() < self.crashes:
            return crash(act)
        misses = self.misses_hard if is_hard(call.case) else self.misses_easy
        return wrong(act) if dice.random() < misses else act


PERFECT = Agent()
PASSES_80_PERCENT = Agent(misses_hard=1)
FLAKY = Agent(misses_easy=0.02, misses_hard=0.2, jitter=0.1)


class World:
    """One night's agent, with its sabotages and a log of its calls."""

    def __init__(self, agent, seed, night, sabotages=()):
        self.agent, self.seed, self.night, self.sabotages = agent, seed, night, sabotages
        self.passing_calls = []
        self.felt = False
        """Whether a sabotage changed any call."""
        self._calls, self._judged = Counter(), Counter()

    def act(self, case):
        call = Call(self.seed, self.night, case, self._calls[case])
        self._calls[case] += 1
        act = usual = self.agent.act(call)
        for sabotage in self.sabotages:
            act = sabotage.apply(call, act)
        self.felt |= act != usual
        if act.passes:
            self.passing_calls.append(call)
        return act

    def judge_slips(self, case):
        call = Call(self.seed, self.night, case, self._judged[case])
        self._judged[case] += 1
        return call.dice("judge").random() < self.agent.misjudged


# Subjects find their world here, where no fingerprint of their code can see it. So a sabotage
# is like a change at the model's provider, and only `edited_agent` is an edit.
TONIGHT = ContextVar("tonight")
INCUMBENT = ContextVar("incumbent")


def agent(ticket):
    return TONIGHT.get().act(ticket).perform()


def edited_agent(ticket):
    return TONIGHT.get().act(int(ticket)).perform()


def incumbent(ticket):
    return INCUMBENT.get().act(ticket).perform()


def reader(text):
    """The same agent, for tickets in words. Any other words make the ticket a varied copy."""
    _, number, *others = text.split()
    return agent(int(number) + COPY * bool(others))


def asker(ticket):
    """The same agent, whose answer comes from a model. A sabotage is an edit to its prompt."""
    reply = agent(ticket)
    request = {"model": "echo", "messages": [reply.output]}
    answer = _MODEL.post("http://127.0.0.1/v1/messages", json=request).json()["text"]
    return Reply(answer, context=reply.context, usage=reply.usage)


def _echo(request):
    return httpx.Response(200, json={"text": json.loads(request.content)["messages"][0]})


_MODEL = httpx.Client(transport=httpx.MockTransport(_echo))


class Talker:
    """The same agent in a conversation. It asks one question before it answers."""

    def __init__(self):
        self._act = None

    def send(self, ticket):
        if self._act:
            return self._act.perform()
        self._act = TONIGHT.get().act(int(ticket))
        return QUESTION


def customer(case, turns):
    return str(case.input) if not turns or turns[-1].content == QUESTION else Stop()


def judge(state, questions):
    right = state["output"] == label_of(int(state["input"]))
    return dict.fromkeys(questions, right and not TONIGHT.get().judge_slips(int(state["input"])))


def preference(state, questions):
    """It prefers the right answer, and has an error where `judge` would slip."""
    case = int(state["input"])
    if TONIGHT.get().judge_slips(case):
        raise ValueError("the judge's reply cannot be read")
    first, second = (state[side] == label_of(case) for side in ("first", "second"))
    choice = "tie" if first == second else "first" if first else "second"
    return dict.fromkeys(questions, ({choice: 1}, "it is right"))


def grounded(attempt):
    """Like `faithfulness`, it skips an output in which it finds nothing to check."""
    if attempt.output == REFUSAL or not attempt.context:
        return Score.skip("there is no claim to check")
    return attempt.output in attempt.context
