"""`conversation`: an agent talks with a simulated user, or is sent a script."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

from evalflow.core.attempt import Ended, Reply, Turn, state_changes
from evalflow.core.calls import backoff, call_user
from evalflow.core.case import Case
from evalflow.core.errors import ConfigError, Transient, describe, is_transient
from evalflow.core.signatures import accepts, name_of
from evalflow.core.values import is_blank, preview, snapshot, to_jsonable_again
from evalflow.judges.providers.endpoint import ProviderError, UnreadableReply
from evalflow.subjects.agents import FreshAgent, checked_factory
from evalflow.subjects.base import Subject, check_output
from evalflow.subjects.context import AttemptContext, HarnessError, OutOfTime, current_context
from evalflow.subjects.users import ModelUser, Stop, UserFunction, simulator_of
from evalflow.tracing.trace import Trace

MAX_TURNS = 20
CUT_OFF = f"the conversation had not ended after {MAX_TURNS} turns; if that is fine, set max_turns="
_MOST_TURNS = 1_000
_UNREAD = object()


def conversation(
    factory: Callable[..., Any] | Subject,
    user: ModelUser | UserFunction | None = None,
    max_turns: int | None = None,
) -> Subject:
    """Make a subject in which a new agent talks with a simulated user, or is sent a script.

    Args:
        factory: Makes the agent for one attempt, as in `per_attempt`.
        user: `ClaudeUser`, `OpenAICompatibleUser`, or a sync or async `user(case, turns)` that
            returns the next message or a `Stop`. It speaks first. With no user, an input that is
            a list is sent turn by turn.
        max_turns: The most messages that the user may send. By default all of a script is sent,
            and a user's conversation that has not ended after 20 is cut off and is a miss.

    Returns:
        The subject. Its output is the last reply, `attempt.turns` holds every message, and its
        steps and usage cover every turn.

    Raises:
        ConfigError: If an argument is of the wrong kind.

    Example:
        conversation(lambda env: Agent(env), user=ClaudeUser())
    """
    if isinstance(user, type) or not (isinstance(user, ModelUser | None) or accepts(user, 2)):
        raise ConfigError(
            "user must be ClaudeUser(), OpenAICompatibleUser(...) or a function user(case, turns), "
            f"not {name_of(user)}."
        )
    if max_turns is not None and (type(max_turns) is not int or not 0 < max_turns <= _MOST_TURNS):
        raise ConfigError(
            f"max_turns must be a whole number from 1 to {_MOST_TURNS:,}, not {max_turns!r}."
        )
    return Conversation(checked_factory(factory, "conversation"), user, max_turns)


class Conversation(FreshAgent):
    def __init__(
        self,
        factory: Callable[..., Any],
        user: ModelUser | UserFunction | None,
        max_turns: int | None,
    ) -> None:
        super().__init__(factory)
        self._user, self._max_turns = user, max_turns
        self.source = (factory, user, max_turns)
        if simulator := simulator_of(user):
            self.simulator, self.secrets = simulator, simulator.secrets

    async def respond(self, input: Any, trace: Trace) -> Reply:
        context = current_context.get() or AttemptContext(Case(input=input), trace)
        if self._user is None and isinstance(input, list | tuple) and not input:
            raise ValueError(f"a conversation needs at least one turn, not {preview(input)}")
        connected = self.simulator.connected() if self.simulator else nullcontext()
        async with connected, self.session(trace) as send:
            chat = _Chat(context, send)
            ended = await (self._recite(input, chat) if self._user is None else self._talk(chat))
        cut_off = ended == "max_turns" and self._max_turns is None
        context.note(ended=ended, disqualified=CUT_OFF if cut_off else None)
        # The last answer may be based on what an earlier turn retrieved.
        return Reply(
            chat.replies[-1].output,
            context=_joined([reply.context for reply in chat.replies]),
            retrieved_refs=_joined([reply.retrieved_refs for reply in reversed(chat.replies)]),
        )

    async def _recite(self, input: Any, chat: "_Chat") -> Ended:
        script = list(input) if isinstance(input, list | tuple) else [input]
        for message in script[: self._max_turns]:
            await chat.say(message)
        return "script" if len(chat.replies) == len(script) else "max_turns"

    async def _talk(self, chat: "_Chat") -> Ended:
        while len(chat.replies) != self._max_turns:
            message = await self._next_message(chat)
            stops = isinstance(message, Stop)
            if stops and is_blank(message.message):
                return "user"
            # The user is asked once more at the default limit, since it may have been done.
            if self._max_turns is None and len(chat.replies) == MAX_TURNS:
                break
            await chat.say(message.message if stops else message)
            if stops:
                return "user"
        return "max_turns"

    async def _next_message(self, chat: "_Chat") -> Any:
        """Only the failed request is tried again, since the turns so far have been paid for."""
        context, tries = chat.context, 0
        timeout = self.simulator.timeout if self.simulator else None
        while True:
            tries += 1
            try:
                async with context.harness_time("simulated user", timeout):
                    return _checked(await self._ask(chat), first=not chat.turns)
            except Exception as error:
                again = is_transient(error) or isinstance(error, UnreadableReply)
                if not again or tries > context.retries:
                    plain = isinstance(error, OutOfTime | ProviderError | Transient) and str(error)
                    why = plain or describe(error)
                    raise HarnessError("simulated user", why) from error
                wait = backoff(tries, error)
            async with context.harness_time("simulated user", wait + 60):
                await asyncio.sleep(wait)

    def _ask(self, chat: "_Chat") -> Awaitable[Any]:
        context = chat.context
        heard = [Turn(turn.role, snapshot(turn.content, objects=True)) for turn in chat.turns]
        if self.simulator:
            return self.simulator.speak(context.case.input, heard, context.notes.user_usage)
        assert callable(self._user)
        return call_user(partial(self._user, context.case, heard), label=context.trace.label)


class _Chat:
    """The turns of one try. Each is noted at once, so that a crash or a timeout loses none."""

    def __init__(self, context: AttemptContext, send: Callable[[Any], Awaitable[Reply]]) -> None:
        self.context, self._send = context, send
        self.turns: list[Turn] = []
        self.replies: list[Reply] = []
        self._state: Any = _UNREAD

    async def say(self, message: Any) -> None:
        if not self.turns:
            self._state = await self._read_state()
        self.turns += [Turn("user", snapshot(message, objects=True)), Turn("agent", None)]
        self.context.trace.turn = len(self.turns) - 1
        self.context.note(turns=self.turns)
        reply = await self._send(message)
        check_output(reply.output)
        self.replies.append(reply)
        self.turns[-1] = Turn("agent", snapshot(reply.output, objects=True))
        self.context.note()
        before, self._state = self._state, await self._read_state()
        if before is not _UNREAD and self._state is not _UNREAD:
            changes = state_changes(before, self._state)
            self.turns[-1] = self.turns[-1].model_copy(update={"changes": changes})
            self.context.note()

    async def _read_state(self) -> Any:
        """Only the final state has to be readable: the agent may not have made its table yet."""
        if self.context.read_state is None:
            return _UNREAD
        try:
            return await self.context.read_state(partial(to_jsonable_again, before=self._state))
        except HarnessError as error:
            if isinstance(error.__cause__, OutOfTime):  # it still occupies the agent's thread
                raise
            return _UNREAD


def _checked(message: Any, *, first: bool) -> Any:
    said = message.message if isinstance(message, Stop) else message
    if message is Stop or (is_blank(said) and not isinstance(message, Stop)):
        raise ProviderError(f"it returned {preview(said)}; return a message, or Stop() to end")
    if first and is_blank(said):
        raise ProviderError("it stopped before it had said anything")
    check_output(said, "message")
    return message


def _joined(lists: list[Any]) -> list[str] | None:
    given = [texts for texts in lists if texts is not None]
    return list(dict.fromkeys(text for texts in given for text in texts)) if given else None
