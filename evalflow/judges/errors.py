"""The ways in which a judge fails to answer."""

from evalflow.model.usage import Usage


class JudgeError(Exception):
    """This request got no usable answer: a refusal, a cut-off reply, an unknown option."""

    def __init__(self, message: str, *, raw: str | None = None, usage: Usage | None = None) -> None:
        super().__init__(message)
        self.raw = raw
        self.usage = usage
        """An unusable reply is paid for too."""


class JudgeDown(JudgeError):
    """Every request would fail in this way, so the run should stop: a wrong key, say."""
