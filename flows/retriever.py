"""A question answerer with no model: TF-IDF finds the pages, and it quotes their best lines."""

import math
import re
from difflib import get_close_matches
from pathlib import Path

from evalflow import Reply, varied

HANDBOOK = Path(__file__).with_name("handbook")
PAGES = {page.name: page.read_text(encoding="utf-8") for page in sorted(HANDBOOK.glob("*.md"))}
VOCABULARY = sorted(set(re.findall(r"\w+", " ".join(PAGES.values()).lower())))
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


def question_in(message: str) -> str:
    """The message up to its last question mark, with its spelling mended."""
    asked = message[: message.rfind("?") + 1] or message
    return re.sub(r"\w{4,}", lambda word: spelled(word[0]), asked)


def spelled(word: str) -> str:
    return next(iter(get_close_matches(word.lower(), VOCABULARY, n=1, cutoff=0.8)), word)


def retrieve(question: str) -> list[str]:
    return sorted(PAGES, key=lambda name: -tf_idf(question, PAGES[name]))[:TOP_PAGES]


def read(question: str, passages: list[str]) -> str:
    quotes = []
    for source, *lines in map(str.splitlines, passages):
        line = max(lines, key=lambda line: tf_idf(question, line), default="")
        if len(set(words(question)) & set(words(line))) >= LEAST_SHARED_WORDS:
            quotes.append(f"{line} {source}")
    return "\n".join(quotes) or "I don't know."


def answer(message: str) -> Reply:
    question = question_in(message)
    names = retrieve(question)
    # `varied` changes nothing, unless flows/rag_varied.py has planted something for this case.
    passages = varied(f"[{name}]\n{PAGES[name]}" for name in names)
    return Reply(read(question, passages), context=passages, retrieved_refs=names)
