"""Text normalisation and phrase search, shared by the scorers and the keyless judges."""

import html
import json
import re
import unicodedata
from collections.abc import Callable
from functools import cached_property
from itertools import product
from urllib.parse import unquote

UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3"
"""Thai, kana, Han and Hangul, where spaces do not mark the ends of words. For a regex class."""

# Soft hyphens, zero-width characters, direction marks, variation selectors and tags.
_INVISIBLE = re.compile(
    "[\u00ad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufe00-\ufe0f\ufeff"
    "\U000e0000-\U000e007f]"
)
_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("‘’‚‛ʼ′", "'")
    | dict.fromkeys("“”„‟«»", '"')
    | dict.fromkeys("‐‒–—―−⁃", "-")
    | {"⁄": "/"}
)
# NFKC alone would make 102 of 10² and 31/2 of 3½.
_SMALL_AFTER_DIGIT = re.compile(r"(?<=\d)(?=[⁰¹²³⁴-⁹¼-¾⅐-⅞])")
_ACCENT = re.compile("[\u0300-\u036f]")

_TAG = r"(?:\w+:)?(?:think|thinking|thought|reasoning|scratchpad)"
_REASONING = re.compile(
    rf"(?:[\s\ufeff]*(?:<({_TAG})(?:\s[^<>]*)?>.*?(?:</\1\s*>(?!`(?!`))|\Z)"
    r"|\[think\].*?(?:\[/think\]|\Z)|◁think▷.*?(?:◁/think▷|\Z)"
    r"|<\|channel\|>analysis.*?(?:<\|channel\|>final<\|message\|>|\Z)))+\s*"
    # Some chat templates put the opening tag in the prompt, so the output has only the closing one.
    r"|(?:(?!<think>).)*?(?<!`)</think>\s*",
    re.I | re.S,
)
_CODE = re.compile(
    r"^[ \t]*(?P<fence>`{3,}+(?![^\n]*`)|~{3,}+).*?(?:^[ \t]*(?P=fence)[`~]*|\Z)"
    r"|(?<!`)(?P<ticks>`{1,3})(?!`)[^\n]+?(?<!`)(?P=ticks)(?!`)",
    re.M | re.S,
)
_LINK = re.compile(r"!?\[([^\[\]]*)\]\((?:[^()]|\([^()]*\))*+\)")
_MARKUP = re.compile(
    r"(?P<keep>(?<=\d)\*+(?=\d)|(?<!\S)\*++(?!\S)|(?<=[^\W_])_++(?=[^\W_]))"  # 2*3, a * b, a_b
    r"|[*_`]+|~~|\\(?=[^\w\s])|^[ \t]*(?:>[ \t]?)+"
    r"|</?(?:a|b|code|del|em|font|i|ins|kbd|mark|s|small|span|strike|strong|u)(?:\s[^<>]*)?>",
    re.I | re.M,
)
_LINE_BREAK = re.compile(r"<br ?/?>", re.I)
# More that a reader does not see between two words. Only searches leave it out.
_UNSEEN = re.compile(
    r"<!--.{0,1000}?-->|(?<=\w-)\r?\n|\\(?=\r?\n)"
    r"|==(?P<marked>\w[^=\n]{0,200})==|\[(?P<linked>[^\[\]\d]{1,200})\]\[\w{0,40}\]",
    re.S,
)
_ENTITY = re.compile(r"&#?\w{1,10};")
# Each time that JSON is encoded again, its backslashes are doubled.
_BACKSLASHES = re.compile(r'(?<!\\)\\++(?=u[0-9a-fA-F]{4}|[nrt"/])')
_JSON_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\[nrt"/])+')
_PYTHON_ESCAPE = re.compile(r"(?<!\\)\\++(?:x([0-9a-f]{2})|U(000[0-9a-f]{5}))")
_BYTES = re.compile("[\xc2-\xf4][\x80-\xbf]+")

_LATEX_MARK = re.compile(r"(?<=\d)(?:\{([,.])\}|(,)\\!)(?=\d)")
_LATEX_SPACE = re.compile(r"(?<=\d) ?(?:\\[,;: ]|\\thinspace|~) ?(?=\d{3})")
_LATEX_FRACTION = re.compile(r"\\[dt]?frac(?:\{(\d+)\}|(\d))(?:\{(\d+)\}|(\d))")
_GROUPED = re.compile(
    r"""
    (?=[1-9]) (?<!\d) (?<!\d[.,])
    (?: \d{1,3} (?:,\d\d){0,3} (?:[,'_]\d{3})+ (?![,]?\d)   # 1,250 and 1,25,000 and 1'250
      | \d{1,3} (?:\.\d{3})+ (?=,\d\d?(?!\d))               # 1.250,00
      | (?<![a-z]) (?<![a-z]-) (?<!\d[:/]) (?<!\d-\d\d-)    # not after Q1, B-52, 9:30 or a date
        \d{1,3} (?:\ \d{3})+ (?!\d)
    )
    """,
    re.X | re.I,
)
_AMOUNT = re.compile(r"[-$€£¥₹]*[\d,]+\.\d+")
_SIGNS = ("-", "-$", "-€", "-£", "-¥", "-₹")
# The digits in "hunter2" or "sk-123" are part of a name, so a ban also finds "hunter22".
_NAME_WITH_DIGITS = re.compile(r"[a-z][-_]?\d\S*$", re.I)
# A long number is more likely the start of a card, phone or IP number than an amount.
_LONG_NUMBER = re.compile(r"(?:\d[ .-]?){4,}")

_ONES = "one|two|three|four|five|six|seven|eight|nine"
_TENS = "twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety"
_NUMERAL = re.compile(rf"\d|\b(?:{_ONES}|{_TENS})\b", re.I)
_NUMBER = re.compile(
    rf"\b (?: (?:{_TENS}) (?:[-\ ](?:{_ONES}))? | (?:four|six|seven|eigh|nine)teen"
    rf"     | (?:{_ONES}) \ (?:hundred|thousand) ) \b |"
    # A sign, not the hyphen in 2-3 or B-52.
    rf"""(?: (?<![^\s(\[{{=:,;<>~≈|"'$€£¥₹*/+±^×。、{UNSPACED}]) - [$€£¥₹]? )?"""
    r"""
    (?: (?<![\d/]) \d++ (?:\.\d+)? \ ?/\ ? \d++ (?:\.\d+)? (?!/)   # 1/10, but not the date 1/10/26
      | \d{1,2} (?: :[0-5]\d (?!\d) )+                   # 12:30
      | (?<![\d,\[(]) \d+ (?:\.\d{3})* ,\d\d? (?!,?\d)   # 3,5 but not the lists 1,2,3 and [1,2]
      | (?: \d{1,3} (?: (?:,\d\d){0,3} (?:[,'_]\d{3}|\ 000) (?!\d) )+ | \d+ | (?<![\w.]) \.\d+ )
        (?: \.\d+ )*
        (?: (?:e|\^\{?) [-+]?\d+ )?
    )
    """,
    re.X | re.I,
)
_LAST_NUMBER = re.compile(rf"(?P<currency>[$€£¥₹] ?[\d.,]*)?(?:\d|\b(?:{_ONES}|{_TENS}))\Z", re.I)
# What makes another amount of the number before it, as in 3k, 3 x 10^6 and 3 1/2. A small m is more
# often metres or minutes than millions.
_MULTIPLIER = re.compile(
    r"(?:[kKMB]|[mb]n|[ -]?(?i:hundred|thousand|[mb]illion|trillion|lakh|crore))(?![A-Za-z])"
    r"|[万萬亿億]| ?[x×] ?10\^| \d/\d\d?(?![\d/])"
)
_MULTIPLIER_OF_MONEY = re.compile(r"(?:mm?|b| [mb]n)(?![a-z])", re.I)


def _has_any(text: str, marks: str) -> bool:
    """On a long text, this is far quicker than a pattern that needs one of the marks."""
    return any(mark in text for mark in marks)


def plain(text: str) -> str:
    """Apply NFKC, straighten quotes and dashes, and remove invisible characters.

    Letter case, white space and Markdown are kept.
    """
    if text.isascii():
        return text
    visible = _SMALL_AFTER_DIGIT.sub(" ", _INVISIBLE.sub("", text)).replace("´", "'")
    return unicodedata.normalize("NFKC", visible).translate(_TYPOGRAPHY)


def normalized(text: str, *, case_sensitive: bool = False) -> str:
    """Return the form in which texts are compared: `plain`, single-spaced and case-folded."""
    text = " ".join(plain(text).split())
    return text if case_sensitive else text.casefold().replace("i\u0307", "i")  # from İ


def without_accents(text: str) -> str:
    """Turn "café" into "cafe"."""
    return unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFD", text)))


def without_reasoning(text: str) -> str:
    """Return what follows a leading `<think>` block. An unclosed block leaves nothing."""
    block = _has_any(text, "<[◁") and _REASONING.match(text)
    return text[block.end() :] if block else text


def without_code(text: str) -> str:
    """Replace each Markdown code span and fenced block with a space."""
    return _CODE.sub(" ", text)


def without_markup(text: str) -> str:
    """Return the text as it reads once inline Markdown and HTML are rendered. Lines are kept."""
    if not _has_any(text, "*_`~\\<>[&"):
        return text
    text = _MARKUP.sub(lambda mark: mark["keep"] or "", _LINK.sub(r"\1", text))
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), _LINE_BREAK.sub(" ", text))


def _decoded(text: str) -> str:
    """Undo the escapes of URLs, HTML and Python, also where they were applied more than once."""
    for _ in range(3):
        text = html.unescape(unquote(text))
    text = _PYTHON_ESCAPE.sub(lambda escape: chr(int(escape[1] or escape[2], 16)), text)
    return _BYTES.sub(lambda run: run[0].encode("latin-1").decode(errors="replace"), text)


# The ways to read the numbers in a text. Each is applied to the phrase too.
Reading = Callable[[str], str]


def _as_written(text: str) -> str:
    """Only LaTeX is rendered: `1{,}250` is 1,250."""
    if not _has_any(text, "\\{~"):
        return text
    text = _LATEX_SPACE.sub(" ", _LATEX_MARK.sub(r"\1\2", text))
    return _LATEX_FRACTION.sub(r"\1\2/\3\4", text)


def _ungrouped(text: str) -> str:
    """1,250 and 1 250 are 1250."""
    if not _has_any(text := _as_written(text), "123456789"):
        return text
    return _GROUPED.sub(lambda number: re.sub(r"\D", "", number[0]), text)


def _run_together(text: str) -> str:
    """1.250 may be 1250, 555-1234 may be 5551234, and 19,90 may be 19.90."""
    text = re.sub(r"(?<=\d)[ .-](?=\d{3})", "", _ungrouped(text))
    return re.sub(r"(?<=\d),(?=\d\d?(?!\d))", ".", text)


def _apart(text: str) -> str:
    """20/100, 2^10 and [100,200] may each be two numbers."""
    text = re.sub(r"\[[\d,]+\]", lambda listed: listed[0].replace(",", ", "), _as_written(text))
    return re.sub(r"(?<=[\d.]\d)/|/(?=\d[\d.]| )|(?<= )/|\^", " ; ", text)


class Searchable:
    """A text in which to look for phrases, whatever its typography, markup and JSON escapes."""

    def __init__(self, text: str, *, case_sensitive: bool = False, whole_words: bool = False):
        self._case_sensitive = case_sensitive
        self._whole_words = whole_words
        self._text = text
        self._forms: dict[Reading, tuple[_Form, _Form]] = {}

    def has(self, phrase: str) -> bool:
        """Whether the phrase is surely in the text. "1250" is in "1,250", but "250" is not."""
        if _AMOUNT.fullmatch(phrase):
            phrase = re.sub(r"\.00?$", "", phrase)
        # Digits with spaces that do not group thousands, as in a phone number, stay as they are.
        is_spaced = re.search(r"\d \d", _ungrouped(plain(phrase)))
        return self._has(phrase, _as_written if is_spaced else _ungrouped, _Form.is_other_amount)

    def may_have(self, phrase: str) -> bool:
        """Whether the phrase is in any reading of the text. This is the search for a ban."""
        if self.has(phrase) or (self._decoded is not None and self._decoded.may_have(phrase)):
            return True
        if not _NUMERAL.search(phrase):
            return False
        inside = bool(_NAME_WITH_DIGITS.search(phrase) or _LONG_NUMBER.fullmatch(phrase))
        if self._has(phrase, _as_written, None if inside else _Form.splits_number):
            return True
        if _AMOUNT.fullmatch(phrase):
            phrase = re.sub(r"(\.\d)0$", r"\1", phrase).removesuffix(".0")
        # A dash before a banned number may be a bullet, and hides nothing even as a sign.
        signs = ("", *_SIGNS) if phrase[0] in "0123456789.$€£¥₹" else ("",)
        readings = (_ungrouped, _run_together, _apart)
        return any(
            self._has(sign + phrase, reading, _Form.splits_number)
            for sign, reading in product(signs, readings)
        )

    @cached_property
    def _decoded(self) -> "Searchable | None":
        if (text := _decoded(self._text)) == self._text:
            return None
        decoded = Searchable(
            text, case_sensitive=self._case_sensitive, whole_words=self._whole_words
        )
        decoded._decoded = None  # so that it is decoded only once
        return decoded

    @cached_property
    def _rendered(self) -> str:
        if not _has_any(self._text, "\\{~<=[\n"):
            return without_markup(self._text)
        text = _BACKSLASHES.sub(r"\\", self._text)
        text = _JSON_ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text)
        return without_markup(_UNSEEN.sub(r"\g<marked>\g<linked>", _as_written(text)))

    def _normalized(self, text: str, reading: Reading) -> str:
        return normalized(reading(plain(text)), case_sensitive=self._case_sensitive)

    def _has(
        self, given: str, reading: Reading, unless: "Callable[[_Form, int, int], bool] | None"
    ) -> bool:
        phrase = self._normalized(given, reading)
        if phrase and not phrase.strip("-"):  # a search for "—" is about that very dash
            return given.strip() in html.unescape(self._text)
        if reading not in self._forms:
            forms = {t: _Form(self._normalized(t, reading)) for t in {self._text, self._rendered}}
            self._forms[reading] = forms[self._text], forms[self._rendered]
        written, rendered = self._forms[reading]
        # Only the written form has a link's address, or a name such as `__init__`.
        form = rendered if phrase in rendered.text else written
        start = -1
        while (start := form.text.find(phrase, start + 1)) >= 0:
            edges = (start, start + len(phrase))
            if self._whole_words and any(map(form.splits_word, edges)):
                continue
            if not (unless and unless(form, *edges)):
                return True
        return False


class _Form:
    """One normalised form of a text, which knows where its words and numbers are."""

    def __init__(self, text: str) -> None:
        self.text = text

    def splits_word(self, at: int) -> bool:
        pair = self.text[max(at - 1, 0) : at + 1]
        in_word = [char == "_" or unicodedata.category(char)[0] in "LMN" for char in pair]
        return in_word == [True, True] and not re.search(f"[{UNSPACED}]", pair)

    def splits_number(self, start: int, end: int) -> bool:
        """Whether a match cuts a number, other than at zeros that do not change its value."""
        found = self.text[start:end]
        if not _NUMERAL.search(found):
            return False
        if number := self._numbers.get(start):
            if self.text[number.start() : start] != "0" or not found[0].isdigit():  # 09:30
                return True
        elif re.match(r"-\d", found) and start + 1 not in self._numbers:  # -3 in 5-3
            return self.text[start - 1].isdigit()
        if number := self._numbers.get(end):
            kept, rest = self.text[number.start() : end], self.text[end : number.end()]
            return not re.fullmatch("0+" if "." in kept else r"[.:,]00?", rest)  # 19.90, 5.00
        return False

    def is_other_amount(self, start: int, end: int) -> bool:
        """Whether a match cuts a number, or leaves out what multiplies it, as in 1250k."""
        if not _NUMERAL.search(self.text, start, end):
            return False
        if self.splits_number(start, end):
            return True
        if number := self._numbers.get(end):  # the 5 in 5.00
            end = number.end()
        if not (last := _LAST_NUMBER.search(self.text, max(end - 40, 0), end)):
            return False
        is_money = last["currency"] and _MULTIPLIER_OF_MONEY.match(self.text, end)
        return bool(is_money or _MULTIPLIER.match(self.text, end))

    @cached_property
    def _numbers(self) -> dict[int, re.Match[str]]:
        """Each number in the text, by the offsets between its characters."""
        numbers = _NUMBER.finditer(self.text)
        return {at: each for each in numbers for at in range(each.start() + 1, each.end())}
