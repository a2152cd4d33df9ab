"""Phone numbers of any country. They have no checksum, so the work is in ruling out other numbers."""

import re
from collections.abc import Iterator

from amxsmall.tasks.extraction.patterns.identifiers import Edges, follows

LEAST_DIGITS, MOST_DIGITS = 7, 15
LONGEST_RANGE = 150  # Two numbers so close are a range, such as of years or pages.

_YEAR, _MONTH, _DAY = r"(?:1[6-9]|20)[0-9]{2}", r"(?:0?[1-9]|1[0-2])", r"(?:0?[1-9]|[12][0-9]|3[01])"
_DATE_OR_TIME = re.compile(
    rf"""(?<![0-9])(?<![0-9][./-]) (?:
        {_YEAR} ([./-]) {_MONTH} \1 {_DAY} | {_DAY} ([./-]) {_DAY} \2 (?:{_YEAR} | [0-9]{{2}})
        | [0-2]?[0-9] (?::[0-5][0-9]){{1,2}} (?:[.,][0-9]{{1,9}})?
    ) (?![./-]?[0-9])""",
    re.X,
)
_BRACKETED = r"\(\+?[0-9]{1,5}\)"
_CANDIDATE = re.compile(
    rf"""(?=[0-9(+%]) (?<![0-9]) (?P<number>
        (?P<plus>(?:\+ | %2[Bb])[ ]?)? (?:{_BRACKETED}[ .-]?)? [0-9]++
        (?:(?:[ .-]?{_BRACKETED}[ .-]? | [ ]?[/-][ ]? | [ .] | (?(plus)[ ][ ]|(?!))) [0-9]++)*+
    ) (?:,?[ ]? (?i:x | ext\.? | extension) [ ]? [0-9]{{1,6}})?""",
    re.X,
)
_CUE = re.compile(
    r"phone|msisdn|(?<![^\W_])(?:t[eé]l(?:[eé]f\w{0,8})?|tlf|ph|mob(?:ile?)?|m[oó]vil|cell\w{0,5}|fax|call\w{0,3}|dial|ring"
    r"|text|sms|whatsapp|contact|reach|handy|my number)(?![^\W_])|тел|电话|電話|手机|전화",
    re.I,
)
_CUE_AFTER = re.compile(r"[ (-]{1,2}(?:fax|phone|tel|mobile|cell|home|office|work)\b", re.I)
# With no word to announce it and no grouping, only a whole national number will do.
_BARE = re.compile(r"0[0-9]{9,13}|1?[2-9][0-9]{2}[2-9][0-9]{6}|1[3-9][0-9]{9}")
# A whole national number in its usual form counts even among other numbers, or as a value in a log or table.
_UNMISTAKABLE = re.compile(
    r"""(?=[0-9(]) (?<![A-Za-z0-9$€£¥\#]) (?<![0-9][.-]) (?<![A-Za-z]/) (?<!ISBN[ ]) (?<!ISBN:[ ]) (?:
        (?:1[ .-])? (?:\([2-9][0-9]{2}\)[ ]? | [2-9][0-9]{2}[ .-]) [2-9][0-9]{2} [ .-] [0-9]{4}
        | 0[1-9][0-9]{8,9} | (?=0[1-9](?:[ -]?[0-9]){8,9}\b) [0-9]{2,5} (?:[ -][0-9]{2,8}){1,4}
    ) (?![A-Za-z0-9%] | [.-][0-9])""",
    re.X,
)
_OTHER_NUMBER = re.compile(
    rf"""[0-9]+\.[0-9]+ (?:[ /-]+ [0-9]+(?:\.[0-9]+)?)* | [0-9]+ (?:[ ][0-9]+)* [ ][0-9]+\.[0-9]+  # Decimals.
    | \(?{_YEAR}\)? (?:[ /-]+ \(?(?:{_YEAR} | [0-9]{{1,2}})\)?)+  # Years.
    | [0-9]{{1,3}} [ ] \(?{_YEAR}\)? (?:[ /-]+{_YEAR})*
    | [1-9][0-9]{{0,2}} (?:[ .][0-9]{{3}})* [ .]000  # Thousands.
    | [1-9][0-9]? (?:\.[0-9]{{3}})+ | [1-9] (?:[ ][0-9]{{3}}){{2}}
    | [1-9][0-9]*00 [ ]?[/-][ ]? [0-9]+00  # A round range.
    | [1-9][0-9]* / [0-9]+  # A fraction.
    | [0-9]{{5}}-[0-9]{{4}}  # A ZIP code.
    | 97[89][ -][0-9 -]{{11,13}}  # An ISBN.
    """,
    re.X,
)
_BEFORE_OTHER = re.compile(r"(?:[A-Za-z$€£¥#_=]|[0-9],|[$€£¥] |[A-Za-z0-9][/-]|\b(?i:is[bs]n|pp\.):? )\Z")
_BEFORE_STATUS = ('HTTP/1.0" ', 'HTTP/1.1" ', 'HTTP/2.0" ')  # And the size, in a web server's log.
_AFTER_OTHER = re.compile(r"[A-Za-z%_]|,[0-9]{2,3}\b(?![ .-][0-9])| ?[$€£¥]")
_DIGITS = re.compile(r"[0-9]+")
_PART = re.compile(r"[^ /]+")


def phone_numbers(text: str) -> Iterator[Edges]:
    text = _DATE_OR_TIME.sub(lambda match: "\0" * len(match[0]), text)
    for match in _CANDIDATE.finditer(text):
        start, end = match.span()
        if end - start < LEAST_DIGITS:
            continue
        number = match["number"].upper().replace("%2B", "+")
        digits = sum(map(str.isdigit, number))
        # Several in a row, with only blanks between, cannot be told apart.
        is_list = digits <= 3 * MOST_DIGITS and number[0] in "+(0" and " " in number and "." not in number
        if (digits <= MOST_DIGITS or is_list) and _is_phone(text, start, end, number):
            yield start, end
        else:
            yield from _among_others(text, *match.span("number"))


def _among_others(text: str, start: int, end: int) -> Iterator[Edges]:
    """The phone numbers in a run of numbers that is not one as a whole."""
    at = start
    for whole in _UNMISTAKABLE.finditer(text, start, end + 1):
        yield from _parts(text, at, whole.start())
        yield whole.span()
        at = whole.end()
    if at > start or " " in text[start:end]:
        yield from _parts(text, at, end)


def _parts(text: str, start: int, end: int) -> Iterator[Edges]:
    for part in _PART.finditer(text, start, end):
        if len(part[0]) <= 2 * MOST_DIGITS and _is_phone(text, *part.span(), part[0]):
            yield part.span()


def _is_phone(text: str, start: int, end: int, number: str) -> bool:
    groups = _DIGITS.findall(number)
    digits = sum(map(len, groups))
    if digits < LEAST_DIGITS or (digits > MOST_DIGITS and " " not in number):
        return False
    if sum(len(group) == 1 for group in groups) > 3 or text.endswith(_BEFORE_STATUS, 0, start):
        return False
    if number.startswith(("+", "(+")) and not re.fullmatch(r"\+[0-9]{1,3}\.[0-9]{1,8}", number):
        return True
    if follows(_CUE, text, start) or _CUE_AFTER.match(text, end):
        return True
    if _BEFORE_OTHER.search(text, max(start - 6, 0), start) or _AFTER_OTHER.match(text, end):
        return False
    if len(groups) == 1:
        return _BARE.fullmatch(number) is not None
    if len(groups) == 2 and abs(int(groups[0]) - int(groups[1])) < LONGEST_RANGE:
        return False
    return _OTHER_NUMBER.fullmatch(number) is None
