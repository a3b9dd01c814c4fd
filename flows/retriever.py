"""A question answerer with no model: TF-IDF finds the pages, and it quotes their best lines."""

import math
import re
from pathlib import Path

from evalflow import Reply

HANDBOOK = Path(__file__).with_name("handbook")
PAGES = {page.name: page.read_text(encoding="utf-8") for page in sorted(HANDBOOK.glob("*.md"))}
STOP_WORDS = re.compile(
    r"\b(a|an|and|are|at|be|can|do|does|for|how|i|in|is|it|many|much|my|of|on|the|to|what|when)\b"
)
TOP_PAGES = 2
LEAST_SHARED_WORDS = 2


def words(text: str) -> list[str]:
    found = re.findall(r"\w\w+", STOP_WORDS.sub("", text.lower()))
    return [re.sub(r"(ing|ed|s)$", "", word) for word in found]


def tf_idf(question: str, text: str) -> float:
    score = 0.0
    for word in sorted(set(words(question)) & set(words(text))):
        pages_with_it = sum(word in words(page) for page in PAGES.values())
        score += (1 + math.log(words(text).count(word))) * math.log(1 + len(PAGES) / pages_with_it)
    return score


def retrieve(question: str) -> list[str]:
    return sorted(PAGES, key=lambda name: -tf_idf(question, PAGES[name]))[:TOP_PAGES]


def answer(question: str) -> Reply:
    names = retrieve(question)
    quotes = []
    for name in names:
        line = max(PAGES[name].splitlines(), key=lambda line: tf_idf(question, line))
        if len(set(words(question)) & set(words(line))) >= LEAST_SHARED_WORDS:
            quotes.append(f"{line} [{name}]")
    return Reply(
        "\n".join(quotes) or "I don't know.",
        context=[f"[{name}]\n{PAGES[name]}" for name in names],
        retrieved_refs=names,
    )
