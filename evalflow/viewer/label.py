"""The labelling page: one item at a time, with its choices, its fields, undo and redo.

label_items.py has the kinds of item.
"""

import secrets
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TextIO
from urllib.parse import parse_qsl

from jinja2 import ChoiceLoader, Environment, PackageLoader
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from evalflow.core.errors import ConfigError, describe
from evalflow.core.file import File
from evalflow.core.fingerprint import digest
from evalflow.reports import html, text
from evalflow.viewer.label_items import Answer, Items
from evalflow.viewer.server import Server

_LARGEST_FORM = 1_000_000
_STALE = "That page was out of date, so nothing was changed. This one is up to date."


def serve_page(items: Items, port: int, out: TextIO, *, open_browser: bool) -> None:
    """Serve the page until Ctrl-C, and then print what the answers show."""
    with LabelPage(items) as page:
        server = Server(page.routes, port)
        print(f"{text.visible(items.invitation)} at\n\n  {server.url}\n", file=out)
        if items.offer:
            print(text.visible("\n  ".join(items.offer)) + "\n", file=out)
        print("Each choice is saved as you make it. Stop with Ctrl-C.", file=out, flush=True)
        server.run(out, open_browser=open_browser)
    lines = [f"\n{page.progress} in {items.file}.", items.summary, page.problem]
    print(text.visible("\n".join(filter(None, lines))), file=out)


class LabelPage:
    """Plain pages and forms. `report` is the address of the page that the labels correct.

    Items are taken in order, since choosing among them would bias an estimate.
    """

    def __init__(self, items: Items, report: str | None = None) -> None:
        self._items, self._report, self._id = items, report, secrets.token_hex()
        self._undone: dict[int, Answer] = {}
        self.problem: str | None = None
        # A large report takes seconds to write, which the labeller should not wait for.
        self._publisher = ThreadPoolExecutor(1)
        self._publishing = self._publisher.submit(self._publish) if items.summary else None

    def __enter__(self) -> "LabelPage":
        return self

    def __exit__(self, *_: object) -> None:
        self._publisher.shutdown()

    @property
    def progress(self) -> str:
        answers = self._items.answers
        return f"{len(answers) - answers.count(None):,} of {len(answers):,} {self._items.done}"

    @property
    def routes(self) -> list[Route]:
        return [
            Route("/", self._show),
            Route("/{number:int}", self._show),
            Route("/{number:int}", self._take, methods=["POST"]),
            Route("/page.{kind}", self._asset),
            Route("/files/{digest}", self._file),
        ]

    @property
    def _reached(self) -> int:
        """The first position with no answer. Once all have one, the number of items."""
        return [*self._items.answers, None].index(None)

    @property
    def _version(self) -> str:
        """A form counts only if no answer has changed since it was drawn, by any tab or process."""
        return digest([self._id, self._items.answers])

    async def _show(self, request: Request) -> Response:
        return self._page(request.path_params.get("number", 0) - 1)

    def _page(self, wanted: int, refusal: str = "", status: int = 200, /, **form: str) -> Response:
        """After a refusal, `form` has what was typed, so that it is not lost."""
        items, reached = self._items, self._reached
        position = wanted if wanted in range(reached) else reached
        is_done, last = position == len(items.answers), items.last()
        if is_done and self._publishing:
            self._publishing.result()
        template = _templates().get_template(items.template)
        page = template.render(
            items=items,
            position=None if is_done else position,
            given=None if is_done else items.answers[position],
            undone=self._undone.get(position),
            last=last if last is not None and last < reached else None,
            typed=form if position == wanted and form.get("label") != "undo" else {},
            version=self._version,
            progress=self.progress,
            notices=filter(None, [refusal, self.problem]),
            report=self._report,
            shown={},
            stored=self._stored,
        )
        return Response(page.encode(errors="replace"), status, media_type="text/html")

    async def _take(self, request: Request) -> Response:
        if int(request.headers.get("content-length", _LARGEST_FORM)) >= _LARGEST_FORM:
            return PlainTextResponse("That text is too long.", 413)
        body = (await request.body()).decode(errors="replace")
        form = {name: _lines(value) for name, value in parse_qsl(body, keep_blank_values=True)}
        position = request.path_params["number"] - 1
        try:
            self._items.reload()
            if form.get("version") != self._version:
                # What this form holds must not take the place of what another has saved.
                saved = self._items.texts(position) if position in range(self._reached) else {}
                typed = {name: value for name, value in form.items() if not saved.get(name)}
                return self._page(position, _STALE, 409, **typed)
            if (address := self._apply(position, form)) is None:
                return self._page(position, "That is not a choice here.", 400)
        except (ConfigError, OSError) as error:
            return self._page(position, f"Not saved: {error}", 422, **form)
        if self._publishing:
            self._publishing.cancel()  # if it is still waiting, the next one does its work
        self._publishing = self._publisher.submit(self._publish)
        return RedirectResponse(address, 303)

    def _apply(self, position: int, form: dict[str, str]) -> str | None:
        """Do what the form asks, and return where to go next. `None` if no page offers that."""
        items, action = self._items, form.get("label", "")
        if position > self._reached or position not in range(len(items.answers)):
            return None
        given = items.answers[position]
        edits = {
            name: form[name]
            for name, was in items.texts(position).items()
            if name in form and form[name] != _lines(text.spell_controls(was))
        }
        if given and action == "next":
            if edits:
                items.edit(position, edits)
            return "./"
        if given and action == "undo":
            items.undo(position)
            self._undone[position] = given
        elif not given and action == "redo" and position in self._undone:
            undone = self._undone[position]
            items.give(position, Answer(undone.choice, undone.texts | edits))
            del self._undone[position]
        elif not given and action in items.choices:
            items.give(position, Answer(action, edits))
            self._undone.pop(position, None)
        else:
            return None
        return str(position + 1)

    async def _asset(self, request: Request) -> Response:
        kind = request.path_params["kind"]
        if (media_type := {"css": "text/css", "js": "text/javascript"}.get(kind)) is None:
            return Response(status_code=404)
        return Response(_templates().get_template(f"page.{kind}").render(), media_type=media_type)

    async def _file(self, request: Request) -> Response:
        digest = request.path_params["digest"]
        if not digest.isalnum() or (file := self._items.stored("file", digest)) is None:
            return Response(status_code=404)
        return Response(file.content, media_type=file.media_type)

    def _stored(self, names: dict[str, str]) -> list[tuple[File, str]]:
        """Each file that is still there, with its address. `names` is by digest."""
        found = (self._items.stored(name, digest) for digest, name in names.items())
        return [(file, f"files/{file.sha256}") for file in found if file]

    def _publish(self) -> None:
        try:
            self._items.publish()
            self.problem = None
        except Exception as error:
            self.problem = f"The labels are saved, but the report is not updated: {describe(error)}"


def _lines(words: str) -> str:
    """A browser sends each line break as CRLF."""
    return words.replace("\r\n", "\n")


@cache
def _templates() -> Environment:
    """The page's own, beside the report's macros and style sheet."""
    own = PackageLoader("evalflow.viewer", "label_files")
    return html.templates().overlay(loader=ChoiceLoader([own, PackageLoader("evalflow.reports")]))
