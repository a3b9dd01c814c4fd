"""How a test steers and watches these programs without editing them."""

from pathlib import Path


def fault(*words):
    """Whether faults.txt has this line, such as "wrong a"."""
    return " ".join(words) in Path("faults.txt").read_text(encoding="utf-8").splitlines()


def note(*words):
    """Adds a paid call to calls.txt."""
    with Path("calls.txt").open("a", encoding="utf-8") as file:
        file.write(" ".join(words) + "\n")
