"""Reads the words, figures and negations by which `OverlapJudge` and `LocalJudge` compare texts."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from evalflow.core.text import UNSPACED, plain, without_accents

# `\w` leaves out the vowel signs of the Indic scripts, which are part of their words.
_LETTER = rf"(?:[^\W\d_{UNSPACED}]|[\u0900-\u0963\u0971-\u0dff])"
_NUMBER = r"\d+(?:,\d{3}(?!\d))*(?:\.\d+)*"
_TOKEN = re.compile(
    rf"(?P<number>(?:(?<![^\s(:=])-)?{_NUMBER}|[一二三四五六七八九十百千万两]+)(?:(?:st|nd|rd|th)\b)?"
    rf"|(?P<word>{_LETTER}+|[{UNSPACED}])"  # in those scripts each character counts as a word
    r"|[.,;:!?。、()\n]"
)
_MEASURE = re.compile(
    rf"(?P<before>[$€£¥₹])? ?(?P<number>{_NUMBER})[ -]?(?:business |working |calendar )?"
    r"(?:(?P<after>[%$€£¥₹]|percent|dollar|usd|euro?|gbp|second|minute|hour|day|week|month|year"
    r"|[mk]?g|[mck]m|[kmgt]b|ml|mile)s?(?![a-z0-9]))?"
)
_SYMBOLS = {"percent": "%", "dollar": "$", "usd": "$", "eur": "€", "euro": "€", "gbp": "£"}
_COMPOUND = re.compile(r"[a-z0-9]+(?:[-_][a-z0-9]+)*")
_LETTER_THEN_DIGIT = re.compile(r"[a-z][-_]?\d")
_NOT = re.compile(r"\b(?:cannot|(?:ca|wo)n ?['’] ?t|rather than|instead of)\b|n ?['’] ?t\b")
_CLITIC = re.compile(r"['’] ?(?:s|m|d|re|ve|ll)\b")
_CAPITAL_A = re.compile(r"(?<=\w )A\b|\bA\b(?! \w)")
_NOT_ONLY = re.compile(
    r"\bnot (?:only|just)\b|\bno(?=\. ?\d)|\bno (?:more|later|less) than\b|\bor not\b"
    r"|\bnicht nur\b|\bpas seulement\b"
)
_FRENCH_NOT = re.compile(r"\bn(?:e |')(?=(?:\w+[ ']){1,3}(?:pas|jamais|aucune?|rien|(plus))\b)")
_JAPANESE_NOT = re.compile(r"(\w)(?:ません|ない)")
_ENDING = re.compile(r"(?<=\w{3})(?:ations?|ions?|ments?|ings?|able|ed|ly|(?<!s)s)$")


def _each(words: str) -> list[str]:
    return words.split()


_FILLER = frozenset(
    _each("""
    a about according additionally also although am an and answer any are as at based be because
    been being but by can context could did do does each for from furthermore given had has have
    he her here him his how however i if in information into is it its just me mention
    mentioned mentions might my of on or other our passage passages please provided she should
    so some such than that the their them then there therefore these they this those to unless us
    very was we were what when where whereas which while who whom whose why will with would you your
    """)
)
# Without accents, and without words that mean something else in English, such as "sin" and "mai".
_DENIALS = frozenset(
    _each("""
    neither never no non none nor not unable without
    nicht nichts nie niemals kein keine keinem keinen keiner keines keinerlei keinesfalls ohne weder
    pas jamais aucun aucune rien sans nunca ningun ninguna ninguno tampoco nao nenhum nenhuma
    nessun nessuna nessuno senza niet geen nooit zonder inte ikke aldrig ingen degil tidak bukan
    не нет ни без никогда нельзя δεν لا لم لن ليس לא אין नहीं 不 没 沒 未 无 無 않 없 못
    """)
)
_NEW_CLAUSE = frozenset(_each("although because but however if unless whereas while"))
_ONES = _each("""
    zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen
    """)
_TENS = _each("twenty thirty forty fifty sixty seventy eighty ninety")
_ORDINALS = _each("first second third fourth fifth sixth seventh eighth ninth tenth")
SPELLED = {
    **{name: str(n) for n, name in enumerate(_ONES)},
    **{name: str(n * 10) for n, name in enumerate(_TENS, 2)},
    **{name: str(n) for n, name in enumerate(_ORDINALS, 1)},
}
_TENS_AND_ONES = re.compile(rf"\b({'|'.join(_TENS)})[- ]({'|'.join(_ONES[1:10])})\b")
# As often a pronoun or an adverb as a count: "one of", "first, open the lid".
_LOOSELY_SPELLED = frozenset(["one", "一", *_ORDINALS])


_MONTHS = _each("""
    january february march april may june july august september october november december
    """)
_GERMAN_AND_FRENCH_MONTHS = _each("""
    januar februar marz april mai juni juli august september oktober november dezember
    janvier fevrier mars avril mai juin juillet aout septembre octobre novembre decembre
    """)
_IN_ENGLISH = dict(zip(_GERMAN_AND_FRENCH_MONTHS, _MONTHS * 2, strict=True))
_DAY_AND_MONTH = re.compile(rf"(?<=\d)\.? ({'|'.join(_IN_ENGLISH)})\b")
_ISO_DATE = re.compile(r"\b(\d{4})([-/])(0?[1-9]|1[0-2])\2(\d\d?)(?![\d/-])")
_EAST_ASIAN_DATE = re.compile(r"(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日号일]")
_DATE = re.compile(
    r"\b(?:(?P<day_first>\d\d?)(?:st|nd|rd|th)? (?:of )?)?"
    rf"\b(?P<month>{'|'.join(month[:3] for month in _MONTHS)})"
    rf"(?:{'|'.join(month[3:] for month in _MONTHS)}|t|\.)\b"
    r"(?: (?P<day>\d\d?)(?:st|nd|rd|th)?\b)?(?:,? (?P<year>\d{4})\b)?"
)
_JOINER = re.compile(r"[-/:]| (?:to|until|out of) ")
_SERIES = re.compile(rf"(?<![\d.,])\d+(?:(?:{_JOINER.pattern})\d+)+")


class Date(NamedTuple):
    day: str
    month: str
    """Its first three letters."""
    year: str | None

    def fits(self, other: "Date") -> bool:
        same_year = self.year == other.year or None in (self.year, other.year)
        return same_year and self[:2] == other[:2]


@dataclass
class Clause:
    stems: set[str] = field(default_factory=set)
    denied: set[str] = field(default_factory=set)
    """The stems that come after a "not"."""
    denials: int = 0


@dataclass
class Words:
    """What a text says, as far as its words tell."""

    text: str
    content: dict[str, str] = field(default_factory=dict)
    """Stems of the words that carry meaning, each with a form in which it was written."""
    figures: dict[str, str] = field(default_factory=dict)
    """Numbers and ids, which have to match exactly."""
    ids: set[str] = field(default_factory=set)
    """The ids among the figures, and the pieces that they are made of."""
    units: set[tuple[str, str]] = field(default_factory=set)
    """Numbers with what they count: `("30", "day")`, `("42", "$")`."""
    dates: set[Date] = field(default_factory=set)
    series: set[tuple[str, ...]] = field(default_factory=set)
    """Numbers that are joined, and whose order matters: 03/05/2026, 10:15, 3-1, 9 to 5."""
    clauses: list[Clause] = field(default_factory=list)


def read(text: str) -> Words:
    """Return the words, figures and clauses of a text."""
    words = Words(text)
    text = _comparable(text)
    clause, denying = Clause(), False
    for token in _TOKEN.finditer(text + "."):
        written = token[0]
        if token.lastgroup is None or written in _NEW_CLAUSE:
            if clause.stems:
                if denying and not clause.denied:
                    clause.denied = clause.stems  # "Wir erstatten sie nicht."
                words.clauses.append(clause)
            elif denying:
                words.content["no"] = "no"  # on its own it is an answer
            clause, denying = Clause(), False
        elif written in _DENIALS:
            clause.denials += written != "nor"
            denying = True
        elif written not in _FILLER:
            stem = _stem(token)
            words.content.setdefault(stem, written)
            if (token["number"] or written in SPELLED) and written not in _LOOSELY_SPELLED:
                words.figures.setdefault(stem, written)
            clause.stems.add(stem)
            if denying:
                clause.denied.add(stem)
    if _CAPITAL_A.search(words.text):
        words.content["a"] = "A"  # no article, but a name: "vitamin A"
    for compound in filter(_LETTER_THEN_DIGIT.search, _COMPOUND.findall(text)):
        whole = re.sub("[-_]", "", compound)
        words.figures.setdefault(whole, compound)
        words.ids.update([whole], map(_stem, _TOKEN.finditer(compound)))
    for measure in _MEASURE.finditer(text):
        if unit := measure["before"] or measure["after"]:
            words.units.add((_number(measure["number"]), _SYMBOLS.get(unit, unit)))
    words.dates = {
        Date(_number(date["day"] or date["day_first"]), date["month"], date["year"])
        for date in _DATE.finditer(text)
        if date["day"] or date["day_first"]
    }
    words.series = {tuple(map(_number, _JOINER.split(series))) for series in _SERIES.findall(text)}
    return words


def _comparable(text: str) -> str:
    """Without case or accents, and with one way to write "not", "twenty-five" and a date."""
    text = _NOT.sub(" not", without_accents(plain(text).casefold()))
    text = _FRENCH_NOT.sub(lambda found: "not " if found[1] else "", text)
    text = _JAPANESE_NOT.sub(r"不\1", _NOT_ONLY.sub("", _CLITIC.sub("", text)))
    text = _EAST_ASIAN_DATE.sub(r" \1-\2-\3 ", text)
    text = _ISO_DATE.sub(lambda date: f"{date[4]} {_MONTHS[int(date[3]) - 1]} {date[1]} ", text)
    text = _DAY_AND_MONTH.sub(lambda date: f" {_IN_ENGLISH[date[1]]}", text)
    return _TENS_AND_ONES.sub(lambda pair: SPELLED[pair[1]][0] + SPELLED[pair[2]], text)


def _number(written: str) -> str:
    """`1,200.50` and `1200.5` alike, and `05` and `5`."""
    digits = written.replace(",", "")
    if digits.count(".") == 1:
        return digits.rstrip("0").rstrip(".")
    return digits.removeprefix("0") if len(digits) == 2 else digits


def _stem(token: re.Match[str]) -> str:
    if token["number"]:
        return _number(token["number"])
    if token[0] in SPELLED:
        return SPELLED[token[0]]
    stem = _ENDING.sub("", token[0])
    if len(stem) > 3:
        stem = stem.removesuffix("e").replace("y", "i")
    return stem[:-1] if len(stem) > 3 and stem[-1] == stem[-2] else stem


# Words that only frame a claim.

_SOURCE = (
    r"(?:the |these )?(?:(?:given|provided|retrieved) )?"
    r"(?:(?:passage|document|source)s? \d{1,2}(?:(?:, |,? and | & )\d{1,2}){0,9}\b"
    r"|passages?\b|context\b|(?<=ded |ven |ved )(?:documents?|sources)\b"
    r"|[\w/-]{1,99}\.(?:md|txt|pdf)\b|information provided(?: in the passages)?)"
    r"(?: provided| given)?"
)
_REPORTS = (
    r"(?: also| further| \w+ly)? (?:state|mention|say|suggest|note|explain|indicate|clarifie"
    r"|highlight|describe|discusse|add|confirm|show|emphasize|recommend)s?\b(?: that)?"
)
_POINTER = re.compile(
    rf"\((?:\w+: )?{_SOURCE}\)"
    r"|\b(?:based (?:solely )?on|according to"
    rf"|(?:as )?(?:stated|mentioned|described|suggested|noted) in) {_SOURCE},?"
    rf"|\b{_SOURCE}(?::|{_REPORTS})"
    r"|(?<=\bpassage) \d{1,2}\b",
    re.IGNORECASE,
)
_SPLIT_CONTRACTION = re.compile(r"(?<=\w) ?['’] ?(?=(?:s|t|m|d|re|ve|ll)\b)")

# A few words with no figure and no verb of their own, so that no claim can hide in them.
_TOPIC = (
    r"(?: (?!(?:is|are|was|were|has|have|will|can|that \w+|how|because|but|and|since|we|i)\b)"
    r"(?:[^\W\d]|')+){0,6}"
)
_I = r"i(?:'m|'d|'ve| am| do| have| would)?(?: don't| haven't| not| never| really| also| so)*"
_REMARK = "|".join(
    [
        r"additionally|finally|however|overall|therefore|unfortunately|in (?:summary|conclusion)",
        r"also|alternatively|furthermore|moreover|so|thus|in (?:addition|short|other words)",
        r"for (?:example|instance)|on the other hand|to (?:summari[sz]e|sum up)|certainly",
        r"yes|yeah|no|oh|ok|okay|well|wow|sure|of course|me too|you're (?:right|welcome)",
        r"that(?:'s| is) (?:great|true|right|good|interesting)|i (?:agree|think so(?: too)?)",
        rf"{_I} (?:love|like|enjoy|prefer|hope){_TOPIC}",
        rf"i(?:'m not| am not| don't| do not)(?: really)? (?:sure|know){_TOPIC}",
        r"i understand(?: your (?:frustration|concerns?))?",
        rf"(?:{_I} )?(?:thanks|thank you|sorry|glad|happy|apologi[sz]e)"
        rf"(?: (?:for|about|to){_TOPIC})?",
    ]
)
_OPINION = (
    r"i (?:do )?(?:think|believe|know)(?: that)?|i (?:love|like) (?:how|that)|i'm afraid"
    r"|it (?:appears|seems|is clear) that|we can (?:infer|conclude) that|(?:note|answer):"
    r"|(?:it(?:'s| is) (?:important to|worth) |please )?not(?:e|ing) that"
    r'|the answer(?: to (?:the|your) question(?: "[^"]{1,200}")?)? (?:is|would be)(?::| that)'
)
_OPENING = re.compile(
    rf"(?:(?:{_REMARK})(?: ?[,.!]+ ?(?:but )?| but |$)|(?:{_OPINION})(?: |$)){{1,5}}", re.IGNORECASE
)
_PLAIN = r"(?:(?!\b(?:but|so|because)\b)[^\d;:])"
_CANNOT = r"(?:i(?:'m| am)?|it is|it's)? ?(?:unable to|cannot|can't|not possible to|impossible to)"
_NO_FACT = re.compile(
    "|".join(
        [
            rf"(?:please )?let me know if{_PLAIN}*|i can help(?: you)?(?: with that)?\W*",
            rf"(?:without {_PLAIN}{{1,60}}, )?{_CANNOT} "
            rf"(?:answer|(?:give|provide) an? (?:\w+ )?(?:answer|response|solution)){_PLAIN}*",
            rf"{_SOURCE} (?:do|does)(?: not|n't) (?:\w+ly )?"
            rf"(?:provide|mention|contain|include|specify|say|offer|cover|discuss|address){_PLAIN}*",
            rf"there is no (?:mention|information){_PLAIN}*",
            # A line that only announces a list, whose items are claims of their own.
            rf"(?:here(?:'s| is| are)\b|(?={_PLAIN}*\b(?:steps|following|follows)\b)){_PLAIN}*:",
        ]
    ),
    re.IGNORECASE,
)


def without_framing(claim: str) -> str:
    """Strip a claim of words such as "According to passage 2" and "I'm not sure, but".

    The context never has those. The result is empty for a greeting, or a note on what is not known.
    """
    text = " ".join(_SPLIT_CONTRACTION.sub("'", claim).split())
    text = " ".join(_POINTER.sub("", text).split()).lstrip(", ")
    if opening := _OPENING.match(text):
        text = text[opening.end() :]
    return "" if _NO_FACT.fullmatch(text) or not read(text).content else text
