"""E-mail addresses, and the numbers whose form or checksum says what they are."""

import ipaddress
import re
from collections.abc import Iterator

Edges = tuple[int, int]

# Not \w, which would run on into the Chinese or Thai around an address.
_ALPHABETS = r"0-9A-Za-z_\u00c0-\u0dff\u1e00-\u1fff"
_EMAIL = re.compile(
    rf"""(?<![{_ALPHABETS}.+'&%-]) [.+'&-]*+ (
        (?:[{_ALPHABETS}.+'&-] | %(?!40))++
        (?:@ | %40 | [ ]?[\[(](?i:at)[\])][ ]?)
        [{_ALPHABETS}-]++ (?:(?:\. | [ ]?[\[(](?i:dot)[\])][ ]?)
        (?P<last>[{_ALPHABETS}]++(?:-++[{_ALPHABETS}]++)*+))++
    )""",
    re.X,
)
_AT = re.compile(r"@|%40|[\[(][aA][tT][\])]")
_IBAN = re.compile(
    r"(?:(?<![A-Za-z0-9])|(?<=IBAN))[A-Za-z]{2} ?[0-9]{2}(?=((?:(?: {1,2}|[.-])?[A-Za-z0-9]){11,31}))"
)
_DIGIT_GROUPS = re.compile(
    r"(?<![A-Za-z0-9])(?<![0-9]\.)[0-9]++(?:(?: {1,2}| ?- ?|\.(?=[0-9]{4}\b))[0-9]++)*+"
)
_GROUP = re.compile(r"[A-Za-z0-9]+")
_IPV4 = re.compile(
    r"(?<![A-Za-z0-9])(?<![0-9]\.)(?!0[0-9](?:\.[0-9]{2}){4})"  # Not a French phone number.
    r"(?:[0-9]{1,3}\.){3}[0-9]{1,3}+(?=(?:\.[0-9]{2,5})?(?!\.?[0-9]))"  # tcpdump puts the port after a dot.
)
_IPV6 = re.compile(
    r"(?<![A-Za-z0-9])(?:[0-9A-Fa-f]{0,4}:){2,7}(?:[0-9]{1,3}(?:\.[0-9]{1,3}){3}|[0-9A-Fa-f]{0,4})"
)
_VERSION = re.compile(
    r"\b(?:(?:version|ver\.?|(?<!dhcp )release|section)[ :]{1,2}|(?:chrome|edg|opr)/)\Z", re.I
)
_SSN = re.compile(
    r"(?<![A-Za-z0-9])(?<![0-9][.-])(?!000|666)[0-9]{3}([-. ]?)(?!00)[0-9]{2}\1(?!0000)[0-9]{4}(?![.-]?[0-9])"
)
_SSN_CUE = re.compile(r"\b(?:ssn|ss ?#|social|itin|tax ?(?:payer )?id)", re.I)
CUE_REACH = 40  # Characters.


def follows(cue: re.Pattern[str], text: str, start: int) -> bool:
    return cue.search(text, max(start - CUE_REACH, 0), start) is not None


def emails(text: str) -> Iterator[Edges]:
    if _AT.search(text):
        for match in _EMAIL.finditer(text):
            if match["last"][0].isalpha():  # Not a package's version, such as react@18.2.
                yield match.span(1)


def ibans(text: str) -> Iterator[Edges]:
    """Any country's, however it is grouped. The checksum says where it ends."""
    reached = 0
    for match in _IBAN.finditer(text):
        if match.start() >= reached:
            ends = [group.end() for group in _GROUP.finditer(text, *match.span(1))]
            if end := next((end for end in reversed(ends) if _is_iban(text[match.start() : end])), 0):
                reached = end
                yield match.start(), end


def _is_iban(written: str) -> bool:
    groups = _GROUP.findall(written)
    plain = "".join(groups)
    # Past the bank's code, a group of small letters is the next word of the sentence.
    account = groups[2 + (len(groups[0]) == 2) :]
    if not 15 <= len(plain) <= 34 or any(group.isalpha() and not group.isupper() for group in account):
        return False
    if sum(map(str.isdigit, plain)) < 10:
        return False
    return int("".join(str(int(symbol, 36)) for symbol in plain[4:] + plain[:4])) % 97 == 1


def cards(text: str) -> Iterator[Edges]:
    """Other numbers, such as the expiry date, may stand beside it, so each group is tried as the first."""
    for run in _DIGIT_GROUPS.finditer(text):
        reached = 0
        for first in _GROUP.finditer(text, *run.span()) if len(run[0]) >= 12 else ():
            if first.start() >= reached and (end := _card_end(text, first, run.end())):
                reached = end
                yield first.start(), end


def _card_end(text: str, first: re.Match[str], limit: int) -> int | None:
    if text[first.start() - 1 : first.start()] == "+":  # A phone number.
        return None
    if len(first[0]) not in (4, 6, 8):
        return first.end() if _is_card(first[0]) else None
    digits, found = first[0], None
    for group in _GROUP.finditer(text, first.end(), min(first.end() + 40, limit)):
        digits += group[0]
        if len(group[0]) > 2 and len(digits) > 12 and _is_card(digits):
            found = group.end()
        if len(group[0]) < 4 or len(digits) > 19:
            break
    return found


def _is_card(digits: str) -> bool:
    # One number in ten passes Luhn's check. Those ruled out here are timestamps, ISBNs and dialling prefixes.
    if not 12 <= len(digits) <= 19 or digits.startswith(("00", "19", "20")):
        return False
    if len(digits) < 15 and digits.startswith(("1", "978", "979")):
        return False
    doubled = (sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0


def ip_addresses(text: str) -> Iterator[Edges]:
    reached = 0
    six = [edges for match in _IPV6.finditer(text) if (edges := _ipv6(text, match))] if ":" in text else []
    four = [
        match.span()
        for match in _IPV4.finditer(text)
        if max(map(int, match[0].split("."))) < 256 and not follows(_VERSION, text, match.start())
    ]
    for start, end in sorted(six + four):
        if start >= reached:  # One of version 6 may end in one of version 4.
            reached = end
            yield start, end


def _ipv6(text: str, match: re.Match[str]) -> Edges | None:
    start, end = match.span()
    start += match[0].startswith(":") and not match[0].startswith("::")
    end -= match[0].endswith(":") and not match[0].endswith("::")
    written = text[start:end]
    try:
        ipaddress.IPv6Address(written)
    except ValueError:
        return None
    # Code has such things as x[1::2] and Face::add.
    is_long = written == "::1" or max(map(len, written.split(":"))) > 2
    return (start, end) if is_long and any(map(str.isdigit, written)) else None


def social_security_numbers(text: str) -> Iterator[Edges]:
    """Taxpayer numbers, which begin with 9, count too. Nine bare digits need a word to announce them."""
    for match in _SSN.finditer(text):
        start, end = match.span()
        is_apart = (
            not text[max(start - 2, 0) : start].strip().isdigit() and not text[end + 1 : end + 2].isdigit()
        )
        if match[1] == "-" or (match[1] and is_apart) or follows(_SSN_CUE, text, start):
            yield start, end
