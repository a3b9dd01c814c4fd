import socket
from dataclasses import dataclass
from datetime import date

import pytest
from pydantic import BaseModel

from evalflow import fits_schema
from evalflow.core.errors import ConfigError
from tests.scorers.attempts import attempt, said


class Refund(BaseModel, strict=True):
    amount: int
    on: date


@dataclass
class Lookalike:
    amount: object
    on: date


SCHEMA = {
    "type": "object",
    "required": ["amount", "on"],
    "properties": {"amount": {"$ref": "#/$defs/whole"}, "on": {"type": "string", "format": "date"}},
    "$defs": {"whole": {"type": "integer"}},
}
DAY = date(2024, 3, 1)


@pytest.mark.parametrize("schema", [Refund, SCHEMA])
@pytest.mark.parametrize(
    ("output", "result"),
    [
        (Refund(amount=1, on=DAY), "pass"),
        (Lookalike(1, DAY), "pass"),
        ({"amount": 1, "on": "2024-03-01"}, "pass"),
        ('{"amount": 1, "on": "2024-03-01"}', "pass"),
        ('{"amount": true, "on": "2024-03-01"}', "fail: at amount: "),
        (Lookalike("x", DAY), "fail: at amount: "),
        ({"amount": 1, "on": "soon"}, "fail: at on: "),
        ({"amount": 1}, "fail"),
        ('{"amount": 1', "fail"),
        (None, "fail"),
        (iter([]), "error"),
    ],
)
def test_models_and_json_schemas_agree(schema, output, result):
    assert said(fits_schema(schema)(attempt(output))).startswith(result)


@pytest.mark.parametrize("schema", [list[str], {"items": {"type": "string"}}])
@pytest.mark.parametrize("item", [object(), float("nan"), 1])
def test_only_text_is_text(schema, item):
    assert fits_schema(schema)(attempt(["a"])).passed
    assert fits_schema(schema)(attempt([item])).status == "fail"


@pytest.mark.parametrize("schema", [list[int], {"items": {"type": "integer"}}])
def test_the_explanation_stays_short(schema):
    assert len(fits_schema(schema)(attempt(["x" * 1000] * 500)).explanation) < 700


def test_a_remote_ref_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/schema.json"
        with pytest.raises(ConfigError, match="nothing is fetched"):
            fits_schema({"properties": {"a": {"$ref": url}}})
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
