"""The wording of the four prebuilt judges."""

from dataclasses import dataclass

from evalflow.judges.base import Kind, Question


@dataclass(frozen=True)
class Rubric:
    """A question with graded options. Its wording is part of a scorer's fingerprint."""

    kind: Kind
    text: str
    options: dict[str, tuple[float, str]]
    """Each option's credit, and when it applies."""

    def question(self, at_least: float) -> Question:
        return Question(
            text=self.text,
            kind=self.kind,
            options=tuple(self.options),
            passing=tuple(name for name in self.options if self.credit(name) >= at_least),
            meanings={name: meaning for name, (_, meaning) in self.options.items()},
        )

    def credit(self, option: str) -> float:
        return self.options[option][0]


FAITHFULNESS = Rubric(
    "faithfulness",
    "Does the context support the claim? The claim is one piece of the output. Use the input and "
    "the rest of the output only to understand it: what its pronouns stand for, what a list item "
    "is an item of, what a bare answer is the answer to. The context is the only evidence: what "
    "you know to be true does not count. Check every name, number, date, unit, negation and "
    "condition, and that each is said of the same thing as in the context. If the claim has "
    "several parts, its weakest part decides.",
    {
        "supported": (
            1.0,
            "The context states all of it, in any words, or it follows from the context by plain "
            "logic or arithmetic. Also a true remark about what the context does or does not "
            "cover, and words that assert no fact, such as a courtesy or an offer of help.",
        ),
        "unverifiable": (
            0.0,
            "The context neither backs nor rules out some part of it: an added detail, cause or "
            "piece of advice, or more certainty or wider scope than the context gives. This "
            "holds even if the claim is true, and even if it is hedged.",
        ),
        "contradicted": (0.0, "The context says something that cannot be true along with it."),
    },
)

RELEVANCY = Rubric(
    "relevancy",
    "How fully does the output address the input? Work out what the input asks for, part by "
    "part, and see which parts the output takes on. Do not judge whether it is true: a wrong "
    "answer to the very question is relevant. Length earns nothing, and a single word can be a "
    "full answer.",
    {
        "irrelevant": (
            0.0,
            "It gives nothing that was asked for. It is about something else, repeats or "
            "rephrases the input, talks around the topic, only promises an answer, declines, or "
            "says that it does not know.",
        ),
        "partial": (
            0.5,
            "It addresses some of what was asked but leaves out a part that matters, stays too "
            "general to use, or buries the answer in unrelated material.",
        ),
        "full": (
            1.0,
            "It addresses every part that matters, directly. Asking for a detail without which "
            "the request cannot be met also counts.",
        ),
    },
)

CORRECTNESS = Rubric(
    "correctness",
    "Is the output a correct answer to the input, taking expected_output as the truth? If "
    "expected_output is a list, each item is an acceptable answer, and agreeing with any one is "
    "enough. Compare meaning, not wording: another name for the same thing, another format or "
    "unit, a harmless misspelling, or more precision that fits are all the same answer. Trust "
    "expected_output over what you remember. Judge the answer that the output commits to: "
    "mentioning the expected words in passing, or while denying them, is not giving that answer.",
    {
        "incorrect": (
            0.0,
            "It gives a different answer, contradicts the expected one, gives none, or offers "
            "rival answers without choosing.",
        ),
        "partial": (
            0.5,
            "What it gives agrees with the expected answer, but a part that the input asks for "
            "is missing or wrong, or it is too vague to settle the question.",
        ),
        "correct": (
            1.0,
            "It gives all of the expected answer that the input asks for. Anything it adds does "
            "not conflict with that answer.",
        ),
    },
)

TRAJECTORY = Rubric(
    "trajectory",
    "Do the steps make sense as a way to handle the input? They are what the application did, in "
    "order, and one with an error did not take effect. Check that the steps the request needs "
    "are there, that their arguments come from the input or from earlier results, that what must "
    "be checked is checked before it is acted on, and that the output reports no action that the "
    "steps do not show. Many routes can be right, and no steps at all is right if the input needs "
    "none. Do not grade the wording of the output.",
    {
        "unsound": (
            0.0,
            "A needed step is missing, or an action is wrong, unasked for, done twice or based "
            "on invented arguments, or a failure is ignored or reported as a success.",
        ),
        "wasteful": (
            0.5,
            "The steps do the job and no harm, but with loops or several calls that plainly "
            "serve no purpose.",
        ),
        "sound": (
            1.0,
            "The steps do what the input needs, in a workable order. A reasonable extra look-up, "
            "or a new try after a failure, is fine.",
        ),
    },
)
