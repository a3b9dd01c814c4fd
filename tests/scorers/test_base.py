from typing import Any

import pytest

import evalflow as s
from evalflow.core.errors import ConfigError
from evalflow.core.fingerprint import fingerprint


@pytest.mark.parametrize(
    "make",
    [
        lambda: s.matches(["a"]),
        lambda: s.mentions([]),
        lambda: s.mentions([""]),
        lambda: s.mentions(None),
        lambda: s.mentions("a", "b"),
        lambda: s.mentions(["a"], at_least=0),
        lambda: s.mentions(["a"], at_least=80),
        lambda: s.avoids([" "]),
        lambda: s.avoids("a", "b"),
        lambda: s.expect_refusal(phrases=[]),
        lambda: s.citation_count(min=0),
        lambda: s.citation_count(skip_when=True),
        lambda: s.recall(k=0),
        lambda: s.recall(at_least=float("nan")),
        lambda: s.marker_citations("["),
        lambda: s.marker_citations(r"\d*"),
        lambda: s.marker_citations(b"a"),
        lambda: s.ran_steps([1]),
        lambda: s.calls(args="partial"),
        lambda: s.calls([], extra=True),
        lambda: s.calls(["a"], ignore="a", extra=True),
        lambda: s.calls([{"name": "a", "arg": {}}]),
        lambda: s.steps_at_most(-1),
        lambda: s.steps_at_most(True),
        lambda: s.under(seconds=0),
        lambda: s.under(seconds=float("inf")),
        lambda: s.fits_schema({}),
        lambda: s.fits_schema({"name": "string"}),
        lambda: s.fits_schema({"type": "text"}),
        lambda: s.fits_schema(Any),
        lambda: s.fits_schema(object),
        lambda: s.fits_schema("schema.json"),
        lambda: s.fits_schema(lambda output: True),
        lambda: s.fits_schema(type("Plain", (), {})),
    ],
)
def test_bad_arguments_are_refused_at_once(make):
    with pytest.raises(ConfigError):
        make()


def test_checks_say_what_they_need():
    assert s.matches().needs == s.includes().needs == ("expected_output",)
    assert (s.calls().needs, s.calls(["a"]).needs) == (("expected_steps",), ())
    assert (s.recall().needs, s.citation_count().needs) == (("relevant_refs",), ("citations",))
    for make in (s.must_mention, s.must_not_mention, s.expect_refusal):
        assert make().needs == (make.__name__,)


def test_fingerprints_follow_the_settings():
    def prints():
        checks = [
            s.mentions("a"),
            s.mentions("b"),
            s.avoids("a"),
            s.calls(),
            s.calls(ignore="a"),
            s.calls([{"name": "a", "args": {"n": 1}}]),
            s.calls([{"name": "a", "args": {"n": 2}}]),
            s.fits_schema(list[int]),
            s.fits_schema(list[str]),
            s.marker_citations("a"),
            s.marker_citations("b"),
        ]
        return [fingerprint(check) for check in checks]

    assert prints() == prints()
    assert len(set(prints())) == len(prints())
