"""Serves google/flan-t5-base to `evalflow generate`, as OpenAI's chat API. Needs evalflow[local].

    python benchmarks/t5_server.py [PORT]

The model cannot follow evalflow's prompt or write JSON. So this asks it for a question on the
passage, and then for the answer, and gives as the quote the sentence that is closest to those.
"""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

NAME = "google/flan-t5-base"

torch.set_num_threads(1)
tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForSeq2SeqLM.from_pretrained(NAME, dtype=torch.bfloat16)


def say(prompt: str) -> str:
    tokens = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=24)
    return tokenizer.decode(tokens[0], skip_special_tokens=True)


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def write(passage: str) -> dict[str, str]:
    question = say(f"{passage}\n\nAsk a question about this article.")
    answer = say(f"Read this and answer the question.\n\n{passage}\n\n{question}")
    quote = max(
        re.split(r"(?<=[.!?]) ", passage),
        key=lambda each: (len(words(each) & words(answer)), len(words(each) & words(question))),
    )
    return {"quote": quote, "question": question, "answer": answer}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        passage = " ".join(json.loads(body["messages"][-1]["content"])["passage"].split())
        choice = {"message": {"content": json.dumps(write(passage))}, "finish_reason": "stop"}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [choice]}).encode())


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8080), Handler).serve_forever()
