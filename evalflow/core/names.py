"""The names of runs, branches and cases, in forms that are safe to store and hold no secret."""

import hashlib
import re
from datetime import datetime

from evalflow.core.fingerprint import digest
from evalflow.core.secrets import REDACTED, Redactor

_NAME_TAG = re.compile(r" #([0-9a-f]{8})\Z")
RUN_ID = re.compile(r"(?P<time>\d{8}T\d{6})-(?P<slug>[a-z0-9-]+)-(?P<fraction>[0-9a-f]{5})")


def slug(name: str) -> str:
    """Only `a-z0-9-`. Two names may share a slug, so what is stored under one holds the name."""
    plain = re.sub(r"[^a-z0-9]+", "-", name.lower())[:40].strip("-")
    return plain or hashlib.sha256(name.encode()).hexdigest()[:8]


def new_run_id(name: str, started: datetime) -> str:
    return f"{started:%Y%m%dT%H%M%S}-{slug(name)}-{started.microsecond:05x}"


def flow_name(name: str) -> str:
    return re.sub(r"[/%&><\0]", "-", name)


def side_branch(branch: str | None) -> str | None:
    """The branch under which history keeps a run. `None` is the main line: main, or master."""
    return None if branch in ("", "main", "master") else branch


def safe_name(name: str, redact: Redactor) -> str:
    """A name without its secrets. A digest of the real name then says which case it is."""
    redacted = redact(name)
    return name if redacted == name else f"{redacted} #{digest(name)[:8]}"


def untagged(name: str) -> str:
    """A safe name without its digest."""
    return _NAME_TAG.sub("", name) if REDACTED in name else name


def tag_of(name: str) -> str | None:
    """The digest that `safe_name` added to a name, if it added one."""
    tag = _NAME_TAG.search(name) if REDACTED in name else None
    return tag[1] if tag else None
