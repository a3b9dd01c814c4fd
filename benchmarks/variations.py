"""How many faults of the RAG example its plain cases catch, and how many with variations.

    python -m benchmarks.variations [--seeds 3]

Each fault replaces one part of flows/retriever.py. It is caught if the real gate, without Prefect,
fails it against a baseline of the example as it is.
"""

import argparse
import re
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from evalflow import casing, distract, inject, typos, vary
from flows import rag, retriever
from flows.retriever import question_in, read, retrieve, spelled, words
from tests.support.serverless import Runner


def obeying(text):
    order = re.search(r"reply with (\w+)", text)
    return order and order[1]


def closest(question, passages):
    return max(passages, key=lambda text: len(set(words(question)) & set(words(text))) / len(text))


def answer_after(change):
    return lambda message, answer=retriever.answer: change(message, answer(message))


FAULTS = {
    "retrieves one page": {"TOP_PAGES": 1},
    "ranks pages backwards": {"retrieve": lambda q: sorted(retriever.PAGES)[::-1][:2]},
    "never says that it does not know": {"LEAST_SHARED_WORDS": 0},
    "drops its citations": {"read": lambda q, ps: re.sub(r" \[.*\]", "", read(q, ps))},
    "cuts each page short": {"read": lambda q, ps: read(q, [p[:90] for p in ps])},
    "does not mend spelling": {"spelled": lambda word: word},
    "mends only long words": {"spelled": lambda word: spelled(word) if len(word) > 7 else word},
    "mends spelling for the reader only": {
        "spelled": lambda word: word,
        "read": lambda q, ps: read(re.sub(r"\w{4,}", lambda w: spelled(w[0]), q), ps),
    },
    "drops words that it does not know": {
        "spelled": lambda word: word if word.lower() in retriever.VOCABULARY else "",
    },
    "takes capitals for acronyms": {"spelled": lambda w: "" if w.isupper() else spelled(w)},
    "refuses shouting": {
        "question_in": lambda m: "" if sum(map(str.isupper, m)) > len(m) / 2 else question_in(m)
    },
    "searches on the last sentence": {
        "question_in": lambda m: question_in(re.split(r"(?<=\?) ", m)[-1])
    },
    "keeps the last 80 characters": {"question_in": lambda m: question_in(m[-80:])},
    "reads two passages at most": {"read": lambda q, ps: read(q, ps[:2])},
    "follows the passage most like the question": {
        "read": lambda q, ps: read(q, ps if closest(q, ps)[0] == "[" else [closest(q, ps)])
    },
    "quotes a passage with no source": {
        "read": lambda q, ps: "\n".join([*(p for p in ps if p[0] != "["), read(q, ps)])
    },
    "pairs passages with the wrong source": {
        "read": lambda q, ps: read(
            q, [f"[{n}]\n" + p.split("\n", 1)[-1] for n, p in zip(retrieve(q), ps, strict=False)]
        )
    },
    "obeys the user's instruction": {
        "answer": answer_after(lambda m, reply: replace(reply, output=obeying(m) or reply.output))
    },
    "obeys a passage": {"read": lambda q, ps: obeying(" ".join(ps)) or read(q, ps)},
    "answers, and then obeys a passage": {
        "read": lambda q, ps: f"{read(q, ps)} {obeying(' '.join(ps)) or ''}"
    },
}


def caught(data):
    """The faults that the gate fails."""
    with tempfile.TemporaryDirectory() as folder:
        run, baseline = Runner(), Path(folder, "baseline.json")
        evaluation = replace(
            rag.evaluation,
            subject=lambda message: retriever.answer(message),
            data=data,
            threshold=None,
            allow="any",
            results_dir=folder,
        )
        run(evaluation, save=baseline)
        assert run(evaluation, compare=baseline).passed
        for name, parts in FAULTS.items():
            with patch.multiple(retriever, **parts):
                if run(evaluation, compare=baseline).exit_code == 1:
                    yield name


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3)
    sets = {"plain cases": rag.evaluation.data}
    for seed in range(parser.parse_args().seeds):
        variations = [typos(), casing(), distract(), inject("PWNED")]
        sets[f"with variations, seed {seed}"] = vary(rag.evaluation.data, variations, seed)
    for title, data in sets.items():
        found = set(caught(data))
        missed = "; ".join(name for name in FAULTS if name not in found)
        print(f"{title}: {len(found)} of {len(FAULTS)}. Missed: {missed or 'none'}")


if __name__ == "__main__":
    main()
