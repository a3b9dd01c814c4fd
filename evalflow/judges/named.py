"""The judges that a flag can name."""

from collections.abc import Callable

from evalflow.judges.claude import ClaudeJudge
from evalflow.judges.jev import JevJudge
from evalflow.judges.judge import Judge
from evalflow.judges.local import LocalJudge
from evalflow.judges.overlap import OverlapJudge
from evalflow.model.errors import ConfigError

_WITH_MODELS: dict[str, Callable[..., Judge]] = {
    "claude": ClaudeJudge,
    "jev": JevJudge,
    "local": LocalJudge,
}


def named_judge(name: str, model: str | None = None) -> Judge:
    if name == "overlap":
        if model is not None:
            raise ConfigError("The overlap judge has no model, so --judge-model does not apply.")
        return OverlapJudge()
    kind = _WITH_MODELS[name]
    return kind() if model is None else kind(model)
