"""Folders of documents, and a scripted model that writes questions on them."""

import json
import re

from tests.support.model_servers import Good, Text

ANIMALS = "otter heron badger lynx bison gecko walrus falcon marmot tapir ibis newt".split()  # noqa: SIM905


def write_zoo(folder, animals=ANIMALS):
    """A document of one passage for each animal, in which the fact's number is its own."""
    folder.mkdir()
    for number, animal in enumerate(animals, 11):
        fact = f"The {animal} eats {number} kilos of food each week."
        (folder / f"{animal}.md").write_text(f"# The {animal}\n\n{fact} Keepers clean its pen.\n")
    return folder


def author(**replaced):
    """A model that does as it is asked, but for the fields that are given here."""

    def reply(request):
        if request.questions:
            return Good()
        fact = re.search(r"The (\w+) eats (\d+ kilos)[^.]+.", request.state["passage"])
        written = {"quote": fact[0], "question": f"How much does the {fact[1]} eat?"}
        if "NOT answer" in json.dumps(request.body):
            written = {"question": f"Who named the {fact[1]}?"}
        return Text(json.dumps({"answer": fact[2]} | written | replaced))

    return reply


def pdf(*pages):
    """A PDF with this text on each page."""
    from io import BytesIO

    from pypdf import PdfWriter
    from pypdf.generic import ContentStream, DictionaryObject, NameObject

    def entry(**values):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in values.items()})

    writer, file = PdfWriter(), BytesIO()
    font = entry(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in pages:
        page, content = writer.add_blank_page(600, 800), ContentStream(None, None)
        content.set_data(f"BT /F 12 Tf 50 700 Td ({text}) Tj ET".encode())
        page[NameObject("/Resources")] = entry(Font=entry(F=font))
        page.replace_contents(content)
    writer.write(file)
    return file.getvalue()
