"""The manual's pages, and the examples in them."""

import re

BLOCK = re.compile(r"(?:<!-- file: (\S+) -->\n+)?^```(\w*)\n(.*?)^```$", re.S | re.M)


def pages(checkout):
    return [checkout / "README.md", *sorted(checkout.glob("docs/**/*.md"))]


def name_of(page):
    """The guide and the reference have pages of the same name."""
    return f"reference-{page.stem}" if page.parent.name == "reference" else page.stem


def examples(checkout):
    """By page, its files. Its `python` blocks share their names, so together they make one."""
    found = {}
    for page in pages(checkout):
        blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
        if program := "\n\n".join(code for _, language, code in blocks if language == "python"):
            files = {file: code for file, _, code in blocks if file and code != program}
            found[name_of(page)] = files | {"example.py": program}
    return found
