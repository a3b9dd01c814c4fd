"""The prebuilt judges: scorers that can also run as a flow by themselves."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from evalflow.core.case import Case
from evalflow.evaluation import Evaluation
from evalflow.judges import Correctness, Faithfulness, Judge, Judged, Relevancy, Trajectory
from evalflow.judges.scorer import Examples, Guidance
from evalflow.settings import Pathish

if TYPE_CHECKING:
    from evalflow.engine.deployment import EvalFlow


@dataclass(frozen=True, kw_only=True)
class Prebuilt(Judged):
    """A scorer that runs as a subflow of an eval flow, or as a flow by itself."""

    def flow(
        self, data: Pathish | Iterable[Case | Mapping[str, Any]], **arguments: Any
    ) -> "EvalFlow":
        """A Prefect flow that judges recorded rows. `arguments` are those of `Evaluation`."""
        kind = str(self.subflow)
        return Evaluation(
            arguments.pop("name", kind), data, scorers={kind: self}, **arguments
        ).flow()


class _Faithfulness(Faithfulness, Prebuilt): ...


class _Relevancy(Relevancy, Prebuilt): ...


class _Correctness(Correctness, Prebuilt): ...


class _Trajectory(Trajectory, Prebuilt): ...


def faithfulness(
    *,
    judge: Judge | None = None,
    at_least: float = 1.0,
    guidance: Guidance | None = None,
    examples: Examples | None = None,
) -> Prebuilt:
    """Make a scorer that checks each claim of the output against the context.

    Its value is the share of the claims that the context supports, and `Score.claims` has the
    verdict on each. An attempt with no context is an error, and one with no claim is skipped.

    Args:
        judge: A judge for this scorer, in place of the evaluation's.
        at_least: The least share of supported claims that passes.
        guidance: Your own rules for the judge: text, or a function that takes the case and
            returns text.
        examples: Labelled outputs to show the judge, as dicts with `output`, `label` (a bool) and
            optionally `input` and `reason`. Or the path of a labels file, to take eight from.

    Example:
        `scorers={"grounded": faithfulness(at_least=0.9)}`
    """
    return _Faithfulness(judge=judge, at_least=at_least, guidance=guidance, examples=examples)


def relevancy(
    *,
    judge: Judge | None = None,
    at_least: float = 1.0,
    guidance: Guidance | None = None,
    examples: Examples | None = None,
) -> Prebuilt:
    """Make a scorer that judges how fully the output addresses the input, true or not.

    Its value is 0 for irrelevant, 0.5 for partial and 1 for full.

    Args:
        judge: A judge for this scorer, in place of the evaluation's.
        at_least: The least value that passes. With 0.5, a partial answer passes.
        guidance: Your own rules for the judge: text, or a function that takes the case and
            returns text.
        examples: Labelled outputs to show the judge, as dicts with `output`, `label` (a bool) and
            optionally `input` and `reason`. Or the path of a labels file, to take eight from.
    """
    return _Relevancy(judge=judge, at_least=at_least, guidance=guidance, examples=examples)


def correctness(
    *,
    judge: Judge | None = None,
    at_least: float = 1.0,
    guidance: Guidance | None = None,
    examples: Examples | None = None,
) -> Prebuilt:
    """Make a scorer that judges whether the output means the same as `expected_output`.

    Its value is 0 for incorrect, 0.5 for partial and 1 for correct. If `expected_output` is a
    list, any one of its items is a right answer. A case with none is an error.

    Args:
        judge: A judge for this scorer, in place of the evaluation's.
        at_least: The least value that passes. With 0.5, a partial answer passes.
        guidance: Your own rules for the judge: text, or a function that takes the case and
            returns text.
        examples: Labelled outputs to show the judge, as dicts with `output`, `label` (a bool) and
            optionally `input` and `reason`. Or the path of a labels file, to take eight from.
    """
    return _Correctness(judge=judge, at_least=at_least, guidance=guidance, examples=examples)


def trajectory(
    expected: Any = None,
    *,
    judge: Judge | None = None,
    at_least: float = 1.0,
    ordered: bool = False,
    extra: bool = False,
    ignore: Sequence[str] = (),
    args: Literal["exact", "subset", "ignore"] = "exact",
    guidance: Guidance | None = None,
    examples: Examples | None = None,
) -> Prebuilt:
    """Make a scorer that checks the steps that the subject took.

    Where steps are expected, it compares them as `calls` does, and asks no judge. Otherwise the
    judge grades them: 0 for unsound, 0.5 for wasteful and 1 for sound.

    Args:
        expected: The calls to expect in every case, in place of each case's `expected_steps`.
        judge: A judge for this scorer, in place of the evaluation's.
        at_least: The least value that passes.
        ordered: Whether the calls must come in the expected order.
        extra: Whether calls that were not expected are allowed.
        ignore: Names of steps to leave out of the comparison.
        args: Whether a call's arguments must equal the expected ones ("exact"), include them
            ("subset"), or are not compared ("ignore").
        guidance: Your own rules for the judge: text, or a function that takes the case and
            returns text.
        examples: Labelled outputs to show the judge, as dicts with `output`, `label` (a bool) and
            optionally `input` and `reason`. Or the path of a labels file, to take eight from.
    """
    return _Trajectory(
        expected=expected,
        judge=judge,
        at_least=at_least,
        ordered=ordered,
        extra=extra,
        ignore=ignore,
        args=args,
        guidance=guidance,
        examples=examples,
    )
