import html
import json
import os
import socket
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalflow import OpenAICompatibleJudge, OverlapJudge, faithfulness
from evalflow.core.secrets import Redactor

SECRET = "Pa\"ss/w\\örd <&+ 42'x😀"
ESCAPES = {
    "none": str,
    "lower case": str.lower,
    "JSON": lambda text: json.dumps(text)[1:-1],
    "JSON in Unicode": lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    "JSON from PHP": lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    "JSON from Go": lambda text: json.dumps(text)[1:-1].replace("&", "\\u0026"),
    "JSON in JSON": lambda text: json.dumps(json.dumps(text)[1:-1])[1:-1],
    "repr": lambda text: repr(text)[1:-1],
    "ascii": lambda text: ascii(text)[1:-1],
    "repr of bytes": lambda text: repr(text.encode())[2:-1],
    "URL path": quote,
    "URL query": quote_plus,
    "URL in a URL": lambda text: quote(quote(text, safe="")),
    "HTML": html.escape,
}


@pytest.mark.parametrize(
    "name",
    [
        "PGPASSWORD",
        "NGROK_AUTHTOKEN",
        "SECRETKEY",
        "MYSQL_PWD",
        "DB_PASS",
        "API_KEY_2",
        "x_token",
        "SECRET_KEY_BASE",
        "DB_PASSWORD_PROD",
        "SSHPASS",
        "SENTRY_DSN",
        "ALERT_WEBHOOK_URL",
    ],
)
def test_a_variable_named_like_a_secret(monkeypatch, name):
    monkeypatch.setenv(name, "correct horse")
    assert Redactor()("denied: correct horse") == "denied: [redacted]"


@pytest.mark.parametrize("name", ["OLDPWD", "KEYBOARD", "MAX_TOKENS", "BYPASS", "API_KEY_FILE"])
def test_other_variables_are_left_alone(monkeypatch, name):
    monkeypatch.setenv(name, "correct horse")
    assert Redactor()("correct horse") == "correct horse"


@pytest.mark.parametrize("escape", ESCAPES.values(), ids=ESCAPES)
def test_a_secret_is_found_however_it_is_escaped(escape):
    assert Redactor([SECRET])(f"[{escape(SECRET)}]") == "[[redacted]]"


@given(
    st.text("aZ9 \n\\\"'/%&+-é京", min_size=6),
    st.sampled_from(sorted(ESCAPES)),
)
def test_any_secret_is_found_however_it_is_escaped(middle, escape):
    secret = f"q{middle}j"
    assert Redactor([secret])(ESCAPES[escape](secret)) == "[redacted]"


def test_a_near_miss_is_kept():
    text = "a-" * 60 + "c" + "\\" * 100_000
    assert Redactor(["a-" * 60 + "b", "\\" * 30 + "a/b"])(text) == text


@pytest.mark.parametrize("plain_mapping", [False, True])
def test_a_variable_set_later_is_noticed_and_never_forgotten(monkeypatch, plain_mapping):
    if plain_mapping:
        monkeypatch.setattr(os, "environ", dict(os.environ))
    redact = Redactor()
    assert redact("first-value") == "first-value"
    monkeypatch.setenv("LATE_KEY", "first-value")
    assert redact("first-value") == "[redacted]"
    monkeypatch.setenv("LATE_KEY", "other-value")
    assert redact("other-value") == "[redacted]"
    monkeypatch.delenv("LATE_KEY")
    assert redact("first-value other-value") == "[redacted] [redacted]"


@pytest.mark.parametrize("start", ["bearer ", "BEARER ", "Bearer  ", "Bearer%20"])
def test_a_bearer_token_in_any_case(start):
    assert Redactor()(f"{start}abcdef123456xyz") == f"{start}[redacted]"


def test_a_password_in_a_url_in_json():
    assert Redactor()(r"pg:\/\/me:pw@db") == r"pg:\/\/me:[redacted]@db"


def test_the_words_of_a_secret_are_not_secrets():
    text = "the projects and credentials of Customer2026"
    assert Redactor(["/home/projects/Customer2026/credentials.json"])(text) == text


@pytest.mark.parametrize(
    "key", ["Zq8XwPLm3RtYv", "Zq8XwPLm3RtYv" * 5, "Zq8XwPLm3RtYv/K7MDENGb+PxRfiCYzzQ=="], ids=len
)
def test_a_key_loaded_during_the_run_is_in_no_file(evaluate, runner, monkeypatch, tmp_path, key):
    def subject(_):
        monkeypatch.setenv("SHOP_KEY", key)  # as `load_dotenv()` does
        return f"The key is {key} today."

    evaluation = evaluate(
        [{"input": "a", "context": ["The shop is open."]}],
        subject=subject,
        scorers={"grounded": faithfulness()},
        judge=OverlapJudge(),
    )
    assert "[redacted]" in runner(evaluation).cases[0].scores["grounded"].explanation
    saved = "".join(file.read_text() for file in tmp_path.rglob("*.*") if file.is_file()).lower()
    assert [part for part in ("xwplm", "mdengb", "pxrfic") if part in saved] == []


@pytest.mark.parametrize(
    "text",
    ["authorization: bearer {}", "'Authorization': 'Basic {}'", "postgres://me:a@{}@db/shop"],
)
def test_credentials_with_no_digit_are_known_by_their_place(text):
    assert "abcdefghijklmn" not in Redactor()(text.format("abcdefghijklmn"))


TOKEN = "x7Kq2mVd9RbT4nLw8ZcH"


@pytest.mark.parametrize("escape", ["none", "JSON from PHP"])
@pytest.mark.parametrize(
    "url",
    [
        f"https://hooks.slack.com/services/T0000000/B0000000/{TOKEN}",
        f"Max retries exceeded with url: /services/T0000000/B0000000/{TOKEN}",
        f"https://discord.com/api/webhooks/1234567890/{TOKEN}",
        f"https://api.telegram.org/bot1234567:{TOKEN}/sendMessage",
        f"https://shop.webhook.office.com/webhookb2/a@b/IncomingWebhook/{TOKEN}/c",
    ],
)
def test_a_webhook_is_known_by_its_form(url, escape):
    redacted = Redactor()(f"'{ESCAPES[escape](url)}' failed")
    assert TOKEN not in redacted
    assert redacted.endswith("[redacted]' failed")


@pytest.mark.parametrize(
    "token",
    [TOKEN, "0c9d3b1e-5f42-4a77-9e10-123456789012", "bot1234567:AAH-correct", "Correct-Horse"],
)
def test_a_token_in_the_path_of_a_variables_url(monkeypatch, token):
    monkeypatch.setenv("AGENT_URL", f"https://example.com/hooks/{token}/chat")
    assert Redactor()(f"404 for /hooks/{token}/chat") == "404 for /hooks/[redacted]/chat"


def test_names_in_a_path_and_links_in_an_answer_are_left_alone(monkeypatch):
    path = "/deployments/gpt-4o-mini-2024-07-18/webhook/customer-support/streamGenerateContent"
    monkeypatch.setenv("AGENT_URL", f"https://example.com{path}")
    monkeypatch.setenv("PREFECT_API_URL", f"https://example.com/accounts/{TOKEN}")
    text = f"{path} https://example.com/documents/{TOKEN} https://example.com/services/translation"
    assert Redactor()(text) == text


def test_a_token_in_a_judges_address_is_not_stored(runner, evaluate, tmp_path):
    with socket.socket() as closed:  # bound, so that it is ours, and not listening
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/{TOKEN}/v1"
        judge = OpenAICompatibleJudge(url, "model")
        report = runner(evaluate(subject=str, scorers={"ok": "Is it?"}, judge=judge, retries=0))
    assert "/[redacted]/v1" in report.to_json()
    assert not any(TOKEN in each.read_text() for each in tmp_path.rglob("*") if each.is_file())
