"""TypeSafe's Jev as a judge, through typesafe-sdk."""

import os
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any, Unpack, get_args

from evalflow.core.errors import ConfigError, retry_after
from evalflow.core.usage import Usage
from evalflow.core.values import as_text
from evalflow.judges.base import Answer, Answers, JudgeError, Kind, Question, State
from evalflow.judges.grading import Attachments
from evalflow.judges.providers.chat import text_tokens
from evalflow.judges.providers.endpoint import (
    Endpoint,
    RemoteJudge,
    RemoteOptions,
    UnreadableReply,
    key_and_price,
)

# The SDK insists on a limit. The one that counts is the caller's.
_A_DAY = 86_400.0


class _JevEndpoint(Endpoint):
    key_variable = "TYPESAFE_API_KEY"

    @property
    def url(self) -> str:
        return self._base_url or os.environ.get("TYPESAFE_BASE_URL") or "https://api.typesafe.ai"

    def _connect(self) -> Any:
        import typesafe_sdk as sdk

        once = sdk.RetryPolicy(max_retries=0)
        return sdk.AsyncTypeSafeClient(
            api_key=self.key, base_url=self.url, retry=once, timeout=_A_DAY
        )


class JevJudge(RemoteJudge):
    """TypeSafe's Jev as a judge. It gives probabilities and no reasons, and reads only text.

    It needs the `jev` extra.

    Args:
        model: The model's name.
        base_url: The API's address. By default `TYPESAFE_BASE_URL`, or TypeSafe's own.
        **options: `api_key` (by default `TYPESAFE_API_KEY`); `price`, in dollars for a million
            input and output tokens; and `thresholds`, `timeout`, `concurrency` and `escalate`, as
            for every `Judge`.
    """

    name = flag = "jev"

    def __init__(
        self,
        model: str = "jev-latest",
        *,
        base_url: str | None = None,
        **options: Unpack[RemoteOptions],
    ) -> None:
        endpoint = _JevEndpoint(type(self).__name__, base_url, *key_and_price(options))
        super().__init__(model, endpoint, options)

    def settings(self) -> object:
        return [_asked(Question(text="?", kind=kind, claim=".")) for kind in get_args(Kind)]

    def check(self) -> None:
        if find_spec("typesafe_sdk") is None:
            raise ConfigError("JevJudge needs the `jev` extra: pip install 'evalflow[jev]'.")
        super().check()

    async def answer(self, state: State, questions: Mapping[str, Question]) -> Answers:
        (attachments := Attachments()).detach(state)
        if attachments.labels:
            raise JudgeError("the attempt holds an image or a PDF, which Jev cannot read")
        ids = {key: f"q{number}" for number, key in enumerate(questions, 1)}
        response = await self._send(state, {ids[key]: _asked(questions[key]) for key in ids})
        tokens = response.usage.model_dump(include={"input_tokens", "output_tokens"})
        usage = self.endpoint.usage(self.model, **tokens)
        try:
            answers = {key: _read(questions[key], response.answers.get(ids[key])) for key in ids}
        except JudgeError as error:
            raw = response.raw_http_response.text
            raise JudgeError(str(error), raw=raw, usage=usage, retry=True) from None
        return Answers(answers, usage)

    def estimate(self, state: State, questions: Mapping[str, Question]) -> Usage:
        tokens = text_tokens(as_text([state, *map(_asked, questions.values())]))
        return self.endpoint.usage(self.model, input_tokens=tokens, output_tokens=len(questions))

    async def _send(self, state: State, asked: Mapping[str, Any]) -> Any:
        import typesafe_sdk as sdk

        try:
            return await self.endpoint.client.system_one(state, asked, model=self.model)
        except sdk.TypeSafeAPIResponseValidationError as error:
            why = f"the judge's reply cannot be read at {error.field_path or 'its start'}"
            raise UnreadableReply(why, raw=as_text(error.body)) from None
        except sdk.TypeSafeAPIError as error:
            body = as_text(error.body)
            raise self.endpoint.http_error(error.status, body, retry_after(error)) from None
        except sdk.TypeSafeAPIConnectionError as error:
            raise self.endpoint.connection_error(error) from None


def _asked(question: Question) -> dict[str, Any]:
    if question.kind == "yes_no":
        return {"type": "noul", "instructions": question.text}
    if question.kind == "levels":
        return {"type": "score", "instructions": question.text, "criteria": list(question.options)}
    about_claim = {"question": question.text, "claim": question.claim}
    return {
        "type": "choice",
        "instructions": question.text if question.claim is None else about_claim,
        "criteria": {option: question.meanings.get(option) for option in question.options},
    }


def _read(question: Question, given: Any) -> Answer:
    if given is None or given.type != _asked(question)["type"]:
        raise JudgeError("the judge left a question without its kind of answer")
    if given.type == "noul":
        return question.answer(given.noul)
    if given.type == "choice":
        return question.pick(given.choice, given.probabilities)
    levels = dict(enumerate(question.options))
    ranked = given.probabilities.items()
    return question.answer({levels.get(rank, f"level {rank}"): share for rank, share in ranked})
