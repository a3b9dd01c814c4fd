"""An HTTP client's span of a request to a model. It shows a call that may have no other span."""

import re

from evalflow.tracing.spans import Reading, Span

_MODEL_API = re.compile(
    r"(/chat/completions|/v1/(responses|messages)|:(streamG|g)enerateContent|/converse(-stream)?)"
    r"(\?|$)"
)


def read(span: Span, reading: Reading) -> None:
    # A server's spans have a route, and may serve such an API themselves.
    is_client = span.get("http.route", "http.target", "url.scheme") is None
    answered = span.get("http.response.status_code", "http.status_code") == 200
    if is_client and answered and _MODEL_API.search(str(span.get("url.full", "http.url"))):
        reading.fill(kind="model")
