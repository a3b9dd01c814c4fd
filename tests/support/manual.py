"""The manual's pages, and the examples in them."""

import re

BLOCK = re.compile(r"(?:<!-- file: (\S+) -->\n+)?^```(\w*)\n(.*?)^```$", re.S | re.M)


def pages(checkout):
    return [checkout / "README.md", *sorted(checkout.glob("docs/**/*.md"))]


def name_of(page):
    """The guide, the reference and each release's guide have pages of the same name."""
    if "fixtures" in page.parts:
        return f"{page.parts[-3]}-{page.stem}"
    return f"reference-{page.stem}" if page.parent.name == "reference" else page.stem
