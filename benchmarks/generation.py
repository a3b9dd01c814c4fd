"""Whether generated questions rank retrievers as people's questions do.

    python -m benchmarks.generation DATA --url URL --model NAME [--cases 100] [--out FILE]

DATA is the folder with fairytales.jsonl, each of whose sections becomes a document. URL is a server
with OpenAI's chat API, such as t5_server.py. If FILE exists, its cases are used and no model is.
"""

import argparse
import json
import random
import re
import tempfile
from itertools import product
from pathlib import Path
from statistics import quantiles

import numpy as np
from scipy.stats import kendalltau
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

from evalflow import OpenAICompatibleJudge, generate_cases, load_cases

TOP = 3
SETTINGS = list(product(["bm25", "tf-idf", "shared words"], ["words", "stems"], [None, 25]))
"""The weights, the terms, and the words in a chunk. `None` takes a section whole."""

Questions = list[tuple[str, list[str]]]
"""Each with the documents that answer it."""


def recalls(documents: dict[str, str], questions: Questions, setting: tuple) -> np.ndarray:
    """For each question, the share of its documents that are among the first three."""
    weights, terms, size = setting
    names, chunks = [], []
    for name, text in documents.items():
        words = text.split()
        for at in range(0, len(words), size or len(words)):
            names.append(name)
            chunks.append(" ".join(words[at : at + (size or len(words))]))
    letters = 4 if terms == "stems" else None
    counter = CountVectorizer(
        analyzer=lambda t: [w[:letters] for w in re.findall(r"\w+", t.lower())]
    )
    counts = counter.fit_transform(chunks).astype(float)
    if weights == "tf-idf":
        counts = TfidfTransformer().fit_transform(counts)
    elif weights == "shared words":
        counts = counts.sign()
    else:
        counts = counts.tocoo()
        lengths, having = np.ravel(counts.sum(1)), np.bincount(counts.col)
        rarity = np.log(1 + (len(chunks) - having + 0.5) / (having + 0.5))
        damping = 1.2 * (0.25 + 0.75 * lengths / lengths.mean())
        counts.data = rarity[counts.col] * counts.data / (counts.data + damping[counts.row])
    scores = (counter.transform([text for text, _ in questions]).sign() @ counts.T).toarray()
    shares = []
    for row, (_, relevant) in zip(np.argsort(-scores, kind="stable"), questions, strict=True):
        found = list(dict.fromkeys(names[at] for at in row[:100]))[:TOP]
        shares.append(len(set(found) & set(relevant)) / len(set(relevant)))
    return np.array(shares)


def read_stories(data: Path) -> tuple[dict[str, str], Questions]:
    documents, questions = {}, []
    for story in map(json.loads, (data / "fairytales.jsonl").read_text().splitlines()):
        names = [f"{story['name']}/{at:02}.txt" for at in range(len(story["sections"]))]
        documents |= zip(names, story["sections"], strict=True)
        questions += [
            (q["question"], [names[n] for n in q["sections"]]) for q in story["questions"]
        ]
    return documents, questions


def generate(documents: dict[str, str], given: argparse.Namespace) -> None:
    judge = OpenAICompatibleJudge(given.url, given.model, price=(0, 0), concurrency=1)
    with tempfile.TemporaryDirectory() as folder:
        for name, text in documents.items():
            (Path(folder) / name).parent.mkdir(exist_ok=True)
            (Path(folder) / name).write_text(text)
        generate_cases(folder, given.out, cases=given.cases, unanswerable=0, judge=judge)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--url")
    parser.add_argument("--model")
    parser.add_argument("--cases", type=int, default=100)
    parser.add_argument("--out", type=Path, default=Path("generated.jsonl"))
    given = parser.parse_args()
    documents, peoples = read_stories(given.data)
    if not given.out.exists():
        generate(documents, given)
    generated = [(case.input, case.relevant_refs) for case in load_cases(given.out)]

    both = np.array([recalls(documents, peoples + generated, setting) for setting in SETTINGS])
    by_people, by_model = both[:, : len(peoples)], both[:, len(peoples) :]
    truth = by_people.mean(1)
    print(f"{'recall@3':40} {len(peoples)} people's  {len(generated)} generated")
    for setting, one, other in zip(SETTINGS, truth, by_model.mean(1), strict=True):
        print(f"{setting!s:40} {one:13.3f} {other:14.3f}")
    print(f"Kendall's tau: {kendalltau(truth, by_model.mean(1)).statistic:.2f}")
    draw = random.Random(0)
    for what, scores in {
        "the generated, resampled": by_model,
        "as many people's": by_people,
    }.items():
        samples = (draw.choices(range(scores.shape[1]), k=len(generated)) for _ in range(1000))
        cuts = quantiles([kendalltau(truth, scores[:, s].mean(1)).statistic for s in samples], n=20)
        print(f"With {what}: median {cuts[9]:.2f}, 90% from {cuts[0]:.2f} to {cuts[-1]:.2f}")


if __name__ == "__main__":
    main()
