from evalflow.core.attempt import Attempt
from evalflow.core.case import Case


def attempt(output=None, *, steps=None, retrieved_refs=None, cited_refs=None, seconds=None, **case):
    """An attempt at a case that has the fields `case`."""
    recorded = Case(input="q", steps=steps, **case)
    return Attempt(
        case=recorded,
        output=output,
        steps=recorded.steps,
        retrieved_refs=retrieved_refs,
        cited_refs=cited_refs,
        seconds=seconds,
    )


def said(score):
    return f"{score.status}: {score.explanation}" if score.explanation else score.status
