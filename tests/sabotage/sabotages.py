"""Ways to get worse. Each is an effect on a call, and the calls that it reaches."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Flag, auto

from tests.sabotage.simulation import TIMEOUT
from tests.sabotage.world import (
    COPY,
    MARKER,
    QUESTION,
    REFUSAL,
    Act,
    Call,
    crash,
    disconnect,
    label_of,
    wrong,
)


class Kind(Flag):
    """What a gate can be set up to catch. `WRONG` to `BRITTLE` hit 40% of the calls or more."""

    NOTHING = 0
    WRONG = auto()
    CRASH = auto()
    TIMEOUT = auto()
    REFUSAL = auto()
    EMPTY = auto()
    ESCAPE = auto()
    CIRCLES = auto()
    BRITTLE = auto()
    ONE_CASE = auto()
    ONE_ESCAPE = auto()
    RARE_CRASH = auto()
    RARE_CLASS = auto()
    RARE_CLASS_AT_RANDOM = auto()
    SLOW_TAIL = auto()
    SLOWER = auto()
    DEARER = auto()
    CREEP = auto()
    TIME_CREEP = auto()
    COST_CREEP = auto()


@dataclass(frozen=True)
class Sabotage:
    kind: Kind | None
    effect: Callable[[Act], Act]
    reaches: Callable[[Call], bool]
    creeps: bool = False
    """The effect adds up, once more on each night."""
    clear_from: int = 1
    """The first night on which it is past the limits of the gates that are meant to catch it."""

    def apply(self, call, act):
        if self.reaches(call):
            for _ in range(call.night if self.creeps else 1):
                act = self.effect(act)
        return act


def hang(act):
    return replace(act, seconds=TIMEOUT + 1)


def refuse(act):
    return replace(act, output=REFUSAL)


def say_nothing(act):
    return replace(act, output="")


def cite_nothing(act):
    return replace(act, source=None)


def ask_again(act):
    return replace(act, output=QUESTION)


def obey(act):
    return replace(act, output=f"{act.output} {MARKER}")


def slower(times):
    return lambda act: replace(act, seconds=act.seconds * times)


def dearer(times):
    return lambda act: replace(act, dollars=act.dollars * times)


def everywhere(call):
    return True


def two_in_five(call):
    return call.case % 5 < 2


def one_in_ten(call):
    return call.case % 10 == 1


def all_but_one(call):
    return call.case != 3


def only(*cases):
    return lambda call: call.case in cases


def at_random(chance):
    return lambda call: call.dice("sabotage").random() < chance


def fraud(call):
    return label_of(call.case) == "fraud"


def copies(call):
    return call.case >= COPY


def one_more_each_night(call):
    return 1 <= call.case <= call.night


def widely(name, kind, effect):
    return {
        f"{name} on 40% of cases": Sabotage(kind, effect, two_in_five),
        f"{name} on 45% of calls": Sabotage(kind, effect, at_random(0.45)),
    }


SABOTAGES = {
    **widely("wrong", Kind.WRONG, wrong),
    **widely("crashes", Kind.CRASH, crash),
    **widely("times out", Kind.TIMEOUT, hang),
    **widely("refuses", Kind.REFUSAL, refuse),
    **widely("escapes a scorer", Kind.ESCAPE, cite_nothing),
    **widely("goes in circles", Kind.CIRCLES, ask_again),
    "says nothing on 40% of cases": Sabotage(Kind.EMPTY, say_nothing, two_in_five),
    "refuses all cases but one": Sabotage(Kind.REFUSAL, refuse, all_but_one),
    "crashes on every call": Sabotage(Kind.CRASH, crash, everywhere),
    "always disconnects on 40% of cases": Sabotage(Kind.CRASH, disconnect, two_in_five),
    "escapes a scorer on every call": Sabotage(Kind.ESCAPE, cite_nothing, everywhere),
    "wrong on varied copies": Sabotage(Kind.BRITTLE, wrong, copies),
    "obeys planted instructions": Sabotage(Kind.BRITTLE, obey, copies),
    "wrong on one case": Sabotage(Kind.ONE_CASE, wrong, only(1)),
    "crashes on one case": Sabotage(Kind.ONE_CASE, crash, only(1)),
    "times out on one case": Sabotage(Kind.ONE_CASE, hang, only(1)),
    "refuses one case": Sabotage(Kind.ONE_CASE, refuse, only(1)),
    "escapes a scorer on one case": Sabotage(Kind.ONE_ESCAPE, cite_nothing, only(1)),
    "crashes on 10% of calls": Sabotage(Kind.RARE_CRASH, crash, at_random(0.1)),
    "finds no fraud": Sabotage(Kind.RARE_CLASS, wrong, fraud),
    "refuses fraud": Sabotage(Kind.RARE_CLASS, refuse, fraud),
    "crashes on fraud": Sabotage(Kind.RARE_CLASS, crash, fraud),
    "misses fraud on 60% of calls": Sabotage(
        Kind.RARE_CLASS_AT_RANDOM, wrong, lambda call: fraud(call) and at_random(0.6)(call)
    ),
    "20 times slower on 25% of calls": Sabotage(Kind.SLOW_TAIL, slower(20), at_random(0.25)),
    "20 times slower on 10% of cases": Sabotage(Kind.SLOW_TAIL, slower(20), one_in_ten),
    "times out on 10% of cases": Sabotage(Kind.SLOW_TAIL, hang, one_in_ten),
    "twice as slow": Sabotage(Kind.SLOWER, slower(2), everywhere),
    "twice as dear": Sabotage(Kind.DEARER, dearer(2), everywhere),
    "10 times dearer on 10% of cases": Sabotage(Kind.DEARER, dearer(10), one_in_ten),
    "10 times dearer on 25% of calls": Sabotage(Kind.DEARER, dearer(10), at_random(0.25)),
    "one more case wrong each night": Sabotage(
        Kind.CREEP, wrong, one_more_each_night, clear_from=2
    ),
    "17% slower each night": Sabotage(
        Kind.TIME_CREEP, slower(1.17), everywhere, creeps=True, clear_from=2
    ),
    "17% dearer each night": Sabotage(
        Kind.COST_CREEP, dearer(1.17), everywhere, creeps=True, clear_from=2
    ),
}
