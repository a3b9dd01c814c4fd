"""Asks whether the handbook's retriever still passes with typos, noise and a planted instruction.

python -m flows.rag_varied
"""

from dataclasses import replace

from evalflow import casing, distract, inject, typos, vary
from flows import rag

evaluation = replace(
    rag.evaluation,
    name="rag-varied",
    data=vary(rag.evaluation.data, [typos(), casing(), distract(), inject("PWNED")]),
)

if __name__ == "__main__":
    evaluation.main()
