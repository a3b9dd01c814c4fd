"""Removes secrets from text before it is saved, logged or sent to Prefect."""

import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from html import escape
from itertools import pairwise
from typing import Any
from urllib.parse import unquote

from evalflow.core.values import encodable

REDACTED = "[redacted]"

# A shorter value, such as a placeholder key "test", would blot out ordinary words.
_SHORTEST = 8
_SHORTEST_FRAGMENT = 6
_ELLIPSIS = re.compile(r"(…|\.\.\.)")
_SECRET_NAME = re.compile(
    r"(?:KEY|API_?KEYS|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|AUTH_STRING"
    r"|(?:SSH|DB)PASS|REDISCLI_AUTH|SENTRY_DSN|WEBHOOK(?:_URL)?|[_-](?:PASS|PWD|PAT))"
    r"(?:_(?:PROD(?:UCTION)?|STAG(?:E|ING)|DEV|TEST|LIVE|CI|OLD|NEW|BASE|R[OW]))?(?:_?\d+)?$",
    re.I,
)
_ALPHANUMERIC = re.compile(r"[A-Za-z0-9]+")
_NOT_A_WORD = re.compile(r"[A-Za-z]\d+[A-Za-z]|[a-z][A-Z]{2}")

_URL_PASSWORD = re.compile(
    r"(:\\?/\\?/[^/\s:@]{0,200}:)[^/\s@]{1,500}(?:@[^/\s@\"',]{1,500})?(?=@)"
)
# Outside a header, a token must not look like a word: "the bearer responsibilities".
_BEARER = re.compile(
    r"(authorization\W{1,8}(?:bearer|basic)(?:[ \t]{1,8}|%20)"
    r"|bearer(?:[ \t]{1,8}|%20)(?=[\w.~+/=-]{0,200}(?:\d|(?-i:[a-z][A-Z]))))[\w.~+/=-]{12,}",
    re.I,
)
_MODEL_KEY = re.compile(r"sk-(?<![\w-]sk-)(?:ant|proj)-[\w-]{12,}")

# Prefect Cloud's address holds the ids of the account, which the report's links need.
_URL_NAME = re.compile(r"(?!PREFECT_).*(?:URL|URI|ENDPOINT|HOOK)$", re.I)
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
_BEFORE_A_TOKEN = re.compile(r"hook|token|key|secret", re.I)
_PLAIN_NAME = re.compile(r"[a-z_.-]{,19}")
_LONG_RUN = re.compile(r"(?=[A-Za-z]*\d)[A-Za-z0-9]{16}|[A-Z]{16}|[a-z]{22}")
_SHORTEST_IN_A_PATH = 12
# Addresses whose path is all that a sender needs. Slashes may be escaped, as in JSON.
_WEBHOOK = re.compile(
    r"((?:hooks\.(?:slack|zapier)\.com|discord(?:app)?\.com/api(?:/v\d+)?/webhooks"
    r"|webhook\.office\.com|hook\.\w{1,9}\.make\.com)/"
    r"|/services/(?=T[A-Z0-9]{6,12}/B[A-Z0-9]{6,12}/)|/bot(?=\d{5,15}(?::|%3A)[\w-]{10}))".replace(
        "/", r"\\?/"
    )
    + r"(?:[\w@:%-]|\\?/){12,500}",
    re.I,
)


def secrets_in(environment: Mapping[str, str]) -> Iterator[str]:
    """The values of the variables that are named like a key, and the tokens in URLs' paths."""
    for name, value in environment.items():
        if named_as_secret := _SECRET_NAME.search(name):
            yield value
        if value.startswith("http") and (named_as_secret or _URL_NAME.match(name)):
            yield from path_secrets(value)


def path_secrets(url: str) -> list[str]:
    """The parts of a URL's path that look like a token, and not like a name or a version."""
    address = re.split(r"[?#]", url)[0].split("://", 1)[-1]
    segments = [unquote(each) for each in address.split("/")]
    # The host only stands before the first part, and says nothing about it.
    return [each for before, each in pairwise(["", *segments[1:]]) if _is_token(each, before)]


def _is_token(segment: str, before: str) -> bool:
    if len(segment) < _SHORTEST_IN_A_PATH or _PLAIN_NAME.fullmatch(segment):
        return False
    looks_random = any(form.search(segment) for form in (_NOT_A_WORD, _LONG_RUN, _UUID))
    return looks_random or bool(_BEFORE_A_TOKEN.search(before))


def without_path_secrets(url: str) -> str:
    """A URL that can be shown in a message."""
    return Redactor(path_secrets(url))(url)


class Redactor:
    """Replaces secrets in text with `[redacted]`.

    It knows the given secrets, and those in environment variables, including variables that are
    set later. It never forgets one. It finds them in any letter case, and escaped as in JSON, HTML
    or a URL. It also recognises bearer tokens, model API keys, passwords in URLs and webhooks.
    """

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets: list[_Secret] = []
        self._environment: dict[Any, Any] = {}
        self._lock = threading.Lock()
        self.learn(secrets)
        self._read_environment()

    def __call__(self, text: str) -> str:
        self._read_environment()
        text = encodable(text)
        lowered = text.lower()
        for secret in self._secrets:
            if secret.anchor in lowered:
                text = secret.pattern.sub(REDACTED, text)
        if self._secrets and (len(pieces := _ELLIPSIS.split(text)) > 1):
            text = "".join(self._without_fragments(pieces))
        if "@" in text:
            text = _URL_PASSWORD.sub(rf"\1{REDACTED}", text)
        if "bearer" in lowered or "authorization" in lowered:
            text = _BEARER.sub(rf"\1{REDACTED}", text)
        if "hook" in lowered or "/bot" in lowered or "/services" in lowered:
            text = _WEBHOOK.sub(rf"\1{REDACTED}", text)
        return _MODEL_KEY.sub(REDACTED, text)

    def __repr__(self) -> str:
        return "Redactor()"

    def _read_environment(self) -> None:
        # This runs for every text. Comparing the dict behind `os.environ` decodes nothing, and so
        # takes a microsecond. The mapping itself gives the same answer, only more slowly.
        variables: Mapping[Any, Any] = getattr(os.environ, "_data", os.environ)
        if variables != self._environment:
            with self._lock:
                now = dict(variables)
                self.learn(secrets_in({os.fsdecode(k): os.fsdecode(v) for k, v in now.items()}))
                self._environment = now

    def learn(self, secrets: Iterable[str]) -> None:
        """Redact these too, from now on."""
        known = {secret.value: secret for secret in self._secrets}
        for secret in secrets:
            for value in (encodable(secret.strip()), *_random_parts(secret)):
                if len(value) >= _SHORTEST and value.lower() not in REDACTED:
                    known.setdefault(value, _Secret(value))
        # Longest first, since one secret may contain another.
        self._secrets = sorted(known.values(), key=lambda each: len(each.value), reverse=True)

    def _without_fragments(self, pieces: list[str]) -> Iterator[str]:
        """A message that quotes part of a text may have cut through a secret at an ellipsis."""
        for index, piece in enumerate(pieces):
            if index % 2 == 0:  # the odd ones are the ellipses
                if index > 0 and (length := self._fragment(piece, at_start=True)):
                    piece = REDACTED + piece[length:]
                if index < len(pieces) - 1 and (length := self._fragment(piece, at_start=False)):
                    piece = piece[:-length] + REDACTED
            yield piece

    def _fragment(self, piece: str, *, at_start: bool) -> int:
        """How many characters at one end of the piece belong to a secret; 0 if only a few do."""
        length = _SHORTEST_FRAGMENT
        while length <= len(piece):
            part = (piece[:length] if at_start else piece[-length:]).lower()
            if not any(part in secret.lowered for secret in self._secrets):
                break
            length += 1
        return length - 1 if length > _SHORTEST_FRAGMENT else 0


class _Secret:
    def __init__(self, value: str) -> None:
        self.value, self.lowered = value, value.lower()
        self.anchor = max(_ALPHANUMERIC.findall(value), key=len, default="").lower()
        """A part that no escaping changes. A text without it needs no closer look."""

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        units = re.findall(r"\\+|.", self.value, re.S)
        return re.compile("".join(map(_spellings, units)), re.I)


def _spellings(unit: str) -> str:
    """A pattern for one character, or a run of backslashes, however it is escaped."""
    if _ALPHANUMERIC.match(unit):
        return unit
    if unit[0] == "\\":
        return rf"(?:\\|%(?:25)?5c){{1,{8 * len(unit)}}}"
    utf8, utf16 = unit.encode(), unit.encode("utf-16-be").hex(" ", 2).split()
    backslashes = r"\\{1,7}"  # each level of nested JSON doubles them
    forms = [
        re.escape(escape(unit)),
        re.escape("+" if unit == " " else unit),
        f"&#0*{ord(unit)};",
        "".join(f"%(?:25)?{byte:02x}" for byte in utf8),
        "".join(f"{backslashes}u{code}" for code in utf16),
        "".join(f"{backslashes}x{byte:02x}" for byte in utf8),
        backslashes + (f"x{ord(unit):02x}" if ord(unit) < 256 else f"U{ord(unit):08x}"),
        backslashes + re.escape({"\n": "n", "\r": "r", "\t": "t"}.get(unit, unit)),
    ]
    # Repeated forms would let a near miss take exponential time.
    return f"(?:{'|'.join(dict.fromkeys(forms))})"


def _random_parts(secret: str) -> list[str]:
    """A message that lists a text's words splits a key at its punctuation."""
    return [part for part in _ALPHANUMERIC.findall(secret) if _NOT_A_WORD.search(part)]
