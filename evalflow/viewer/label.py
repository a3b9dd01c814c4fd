"""The labelling page, which is served on this machine only."""

from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from typing import Any, TextIO
from urllib.parse import parse_qsl

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from evalflow.core.errors import ConfigError, describe
from evalflow.core.file import File, replace_saved_files
from evalflow.core.values import count
from evalflow.reports import text
from evalflow.store.caches import FileStore
from evalflow.store.location import Location
from evalflow.studies.label.sample import Labelling
from evalflow.viewer.server import Server

_LONGEST_REASON = 2_000
_LARGEST_FORM = 20 * _LONGEST_REASON
_FILES = files("evalflow.viewer") / "label_files"


def serve_page(labelling: Labelling, port: int, out: TextIO, *, open_browser: bool) -> None:
    """Serve the page until Ctrl-C, and then print what the labels show."""
    report = labelling.report
    with LabelPage(labelling) as page:
        server = Server(page.routes, port)
        size, name = count(len(labelling.sample), "output"), text.label(labelling.scorer)
        print(f"Label {size} of run {report.run_id} for {name} at\n\n  {server.url}\n", file=out)
        print("Each label is saved as you give it. Stop with Ctrl-C.", file=out, flush=True)
        server.run(out, open_browser=open_browser)
    lines = [f"\n{page.progress} in {labelling.file.location}."]
    if labelling.rate:
        lines.append(f"{text.label(labelling.scorer)} {labelling.summary}")
    print(text.visible("\n".join([*lines, page.problem or ""]).rstrip()), file=out)


class LabelPage:
    """Plain pages and forms. A verdict is put on a page only once its output has a label."""

    def __init__(self, labelling: Labelling) -> None:
        import jinja2  # slow to import

        self._labelling = labelling
        self.problem: str | None = None
        # A large report takes seconds to write, which the labeller should not wait for.
        self._publisher = ThreadPoolExecutor(1)
        self._publishing = self._publisher.submit(self._publish) if labelling.rate else None
        templates = jinja2.Environment(autoescape=True, trim_blocks=True)
        templates.filters |= {
            "shown": lambda value: text.spell_controls(text.pretty(value)),
            "label": text.label,
            "percent": text.percent,
            "call": text.call,
            "files": self._files_in,
        }
        self._template = templates.from_string((_FILES / "page.html").read_text("utf-8"))

    def __enter__(self) -> "LabelPage":
        return self

    def __exit__(self, *_: object) -> None:
        self._publisher.shutdown()

    @property
    def progress(self) -> str:
        labels = self._labelling.labels
        return f"{len(labels) - labels.count(None):,} of {len(labels):,} labelled"

    @property
    def routes(self) -> list[Route]:
        return [
            Route("/", self._show),
            Route("/{number:int}", self._show),
            Route("/{number:int}", self._take, methods=["POST"]),
            Route("/page.{kind}", self._asset),
            Route("/files/{digest}", self._file),
        ]

    async def _show(self, request: Request) -> Response:
        labelling, labels = self._labelling, self._labelling.labels
        first_open = labels.index(None) if None in labels else None
        position = request.path_params.get("number", 0) - 1
        # Outputs are labelled in order, since choosing among them would bias the estimate.
        if position not in range(len(labels)) or labels[position] is None:
            position = first_open
        if position is None and self._publishing:
            self._publishing.result()
        page = self._template.render(
            labelling=labelling,
            labels=labels,
            position=position,
            last=labelling.last_labelled(),
            progress=self.progress,
            problem=self.problem,
            longest_reason=_LONGEST_REASON,
        )
        return Response(page, media_type="text/html")

    async def _take(self, request: Request) -> Response:
        if int(request.headers.get("content-length", _LARGEST_FORM)) >= _LARGEST_FORM:
            return PlainTextResponse(f"A reason has at most {_LONGEST_REASON:,} characters.", 413)
        form = dict(parse_qsl((await request.body()).decode(errors="replace")))
        number, choice = request.path_params["number"], form.get("label")
        if not 1 <= number <= len(self._labelling.sample) or choice not in ("pass", "fail", "undo"):
            return PlainTextResponse("That is not a label for an output of this sample.", 400)
        try:
            if choice == "undo":
                self._labelling.undo(number - 1)
            else:
                self._labelling.give(number - 1, choice == "pass", form.get("reason", ""))
        except (ConfigError, OSError) as error:
            return PlainTextResponse(f"Not saved: {error}\nMend that, and reload this page.", 500)
        if self._publishing:
            self._publishing.cancel()  # if it is still waiting, the next one does its work
        self._publishing = self._publisher.submit(self._publish)
        return Response("", 303, headers={"Location": str(number)})

    async def _asset(self, request: Request) -> Response:
        kind = request.path_params["kind"]
        if (media_type := {"css": "text/css", "js": "text/javascript"}.get(kind)) is None:
            return Response(status_code=404)
        return Response((_FILES / f"page.{kind}").read_bytes(), media_type=media_type)

    async def _file(self, request: Request) -> Response:
        digest = request.path_params["digest"]
        if not digest.isalnum() or (file := self._stored("file", digest)) is None:
            return Response(status_code=404)
        return Response(file.content, media_type=file.media_type)

    def _stored(self, name: str, digest: str) -> File | None:
        results = Location.of(str(self._labelling.folder).rpartition("/")[0] or ".")
        return FileStore(results).get(name, digest)

    def _files_in(self, value: Any) -> list[tuple[str, File | None]]:
        found: list[tuple[str, File | None]] = []
        replace_saved_files(value, lambda name, key: found.append((name, self._stored(name, key))))
        return found

    def _publish(self) -> None:
        try:
            self._labelling.publish()
            self.problem = None
        except Exception as error:
            self.problem = f"The labels are saved, but the report is not updated: {describe(error)}"
