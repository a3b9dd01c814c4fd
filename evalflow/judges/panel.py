"""`Panel`: several judges that vote."""

import asyncio
from collections.abc import Mapping, Sequence

from evalflow.core.errors import ConfigError, describe
from evalflow.core.usage import total
from evalflow.core.values import preview
from evalflow.judges.base import Answer, Answers, Judge, JudgeError, Question, State
from evalflow.judges.scorer import Decision


class Panel(Judge):
    """A judge that asks several, and takes the verdict of more than half of them.

    Each member answers with its own thresholds, limits and cache. One that is unsure or has an
    error casts no vote. With no majority the score is `unsure`. Of levels, it takes the median.

    Args:
        members: Two or more judges. An odd number avoids ties.
        escalate: The judge to ask when there is no majority.

    Example:
        `Panel([ClaudeJudge(), ClaudeJudge("claude-haiku-4-5"), JevJudge()])`
    """

    name = "panel"
    takes_model = False

    def __init__(self, members: Sequence[Judge], *, escalate: Judge | None = None) -> None:
        judges = list(members) if isinstance(members, list | tuple) else []
        if len(judges) < 2 or not all(isinstance(each, Judge) for each in judges):
            raise ConfigError(f"Panel needs a list of two or more judges, not {preview(members)}.")
        if any(each.members or each.escalate for each in judges):
            raise ConfigError(
                "A member of a panel cannot escalate, or be a panel. To settle a split vote, "
                "write Panel([...], escalate=judge)."
            )
        super().__init__(escalate=escalate)
        names = [f"{each.name} {each.model or ''}".strip() for each in judges]
        self.members = {
            name if names.count(name) == 1 else f"{name} {number}": judge
            for number, (name, judge) in enumerate(zip(names, judges, strict=True), 1)
        }

    async def answer(self, state: State, questions: Mapping[str, Question]) -> Answers:
        """Ask every member once. A run does not call this: it queues each member's request."""
        asked = (member.answer(state, questions) for member in self.members.values())
        replies = await asyncio.gather(*asked, return_exceptions=True)

        def vote(member: Judge, reply: object, key: str) -> Decision | JudgeError:
            if not isinstance(reply, Answers):
                return JudgeError(describe(reply) if isinstance(reply, Exception) else "no answer")
            return Decision.of(questions[key], reply.answers[key], member, member.thresholds, state)

        cast = list(zip(self.members.items(), replies, strict=True))
        answers = {
            key: majority(question, {name: vote(one, reply, key) for (name, one), reply in cast})
            for key, question in questions.items()
        }
        return Answers(answers, total(getattr(reply, "usage", None) for reply in replies))

    def __fingerprint__(self) -> object:
        return [self.name, list(self.members.values()), self.escalate]

    def __repr__(self) -> str:
        return f"Panel({list(self.members.values())!r})"


def majority(question: Question, votes: Mapping[str, Decision | JudgeError]) -> Answer:
    """A panel's answer: each option's share of the votes, or even odds if there is no majority.

    Of levels, the majority's is the median. Raises `JudgeError` if no member answered.
    """
    said = "; ".join(f"{name}: {_in_words(vote)}" for name, vote in votes.items())
    answered = [vote for vote in votes.values() if isinstance(vote, Decision)]
    if not answered:
        raise JudgeError(f"no member of the panel answered ({said})")
    cast = [vote for vote in answered if vote.status != "unsure"]
    passes, fails = ([x for x in cast if x.status == side] for side in ("pass", "fail"))
    if 2 * len(agreeing := max(passes, fails, key=len)) > len(votes):
        options = [vote.option for vote in cast]
        chosen = _typical(question, cast if question.kind == "levels" else agreeing)
        if question.kind == "levels":
            options = [chosen.option if vote in agreeing else vote.option for vote in cast]
        shares = {option: options.count(option) / len(cast) for option in question.options}
        reason = f"{chosen.answer.reason} ({said})".strip()
        return question.answer(shares, reason, chosen.answer.quote)
    if not (failing := [option for option in question.options if option not in question.passing]):
        raise JudgeError(f"too few members of the panel answered ({said})")
    against = _typical(question, fails).option if fails else failing[0]
    return question.answer({question.passing[0]: 0.5, against: 0.5}, f"no majority ({said})")


def _typical(question: Question, votes: Sequence[Decision]) -> Decision:
    """A vote for the median level, or for the most common of other options."""
    if question.kind == "levels":
        ordered = sorted(votes, key=lambda vote: question.options.index(vote.option))
        return ordered[(len(votes) - 1) // 2]
    return max(votes, key=lambda vote: sum(each.option == vote.option for each in votes))


def _in_words(vote: Decision | JudgeError) -> str:
    if isinstance(vote, JudgeError):
        return f"no vote, as {vote}"
    return "unsure" if vote.status == "unsure" else vote.option
