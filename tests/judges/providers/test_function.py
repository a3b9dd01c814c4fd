import jinja2
import pytest

from evalflow import FunctionJudge
from tests.support.judging import ROWS


class OnTheClass:
    def __call__(self, state, questions):
        return {"q": getattr(self.prompt, "render", self.prompt.__str__)() == "kind"}


class InASlot:
    __slots__ = ("prompt",)
    __call__ = OnTheClass.__call__


@pytest.mark.parametrize("Holder", [OnTheClass, InASlot])
@pytest.mark.parametrize(
    ("Prompt", "version", "requests"), [(str, "1", [1, 0, 1]), (jinja2.Template, None, [1, 1, 1])]
)
def test_an_edited_prompt_is_asked_again(evaluate, runner, Holder, Prompt, version, requests):
    def run(text):
        function = Holder()
        (Holder if Holder is OnTheClass else function).prompt = Prompt(text)
        judge = FunctionJudge(function, version=version)
        return runner(evaluate(ROWS[:1], scorers={"q": "Polite?"}, judge=judge))

    reports = [run("kind"), run("kind"), run("harsh")]
    assert [report.passed for report in reports] == [True, True, False]
    assert [report.judging.requests for report in reports] == requests
