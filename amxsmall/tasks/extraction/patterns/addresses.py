"""Street addresses, from the word for a street and a house number, on to the postcode if there is one."""

import re
from collections.abc import Iterator

from amxsmall.tasks.extraction.patterns.identifiers import Edges


def _any_of(words: str) -> str:
    """In any case. A word that ends in a full stop may be written without it."""
    return "(?i:" + "|".join(word.replace(".", r"\.?") for word in words.split()) + r")(?![^\W\d])"


_STREET = _any_of("street st. str. avenue ave. road rd. boulevard blvd. lane ln. crescent parkway pkwy. hwy.")
# These are everyday words too, so they need capitals.
_CAPITALISED_STREET = _any_of(
    "drive dr. court ct. place pl. way terrace close square sq. circle cir. highway trail gardens grove row "
    "walk mews plaza alley loop parade quay wharf heights hill park pike turnpike broadway"
)
# French, Spanish, Portuguese, Italian, Polish, Romanian and Indonesian put it before the name.
_LEADING_STREET = _any_of(
    "rue avenue boulevard bd. chemin allée impasse quai calle avenida avda. av. carrer paseo plaza camino "
    "carretera rua travessa praça estrada viale piazza corso vicolo strada ulica ul. aleja jalan jl."
)
# Germanic and Finnic languages join it to the name, or put it after.
_STREET_ENDING = _any_of(
    "straße strasse str. weg gasse platz allee damm ufer straat laan plein gracht kade gatan gata vägen "
    "gränd vej gade stræde veien vegen vei katu ntie kuja vegur braut stræti"
)
_TRAILING_STREET = _any_of("utca út körút caddesi cad. sokak sokağı")  # Hungarian and Turkish.
_UNIT = _any_of("apartment apt. suite ste. unit flat floor fl. room building bldg.")
_JOINING_WORD = _any_of(
    "de del della delle dei di da do das dos du des la le les los las el van von am an der"
)
_COMMON_WORD = _any_of(
    "a an the of on in to at by for from and or is was are were with down up along across off per my your "
    "our their this that mile miles km minute minutes hour hours year years people"
)

_CAPITAL = "[A-ZÀ-ÖØ-ÞĀ-ſΑ-ΩА-Я]"
_WORD = r"[^\W\d][\w'’-]{0,30}+\.?"
_NAME = rf"(?={_CAPITAL}){_WORD}"
_ORDINAL = r"[0-9]{1,3}(?i:st|nd|rd|th)"
_NUMBER = r"[0-9]{1,6}+[A-Za-z]?(?:[-/][0-9]{1,4}[A-Za-z]?)?(?![\w%]|[.,:][0-9])"
_GAP = r"(?:[ ]{0,2}[,\n][\s,>]{0,8}+|[ ]{1,4}+|\r\n[\s>]{0,8}+)"
_UNIT_NUMBER = rf"(?:{_UNIT}[ ]?\#?|\#[ ]?)(?:[A-Za-z]?{_NUMBER}|[A-Z]\b)"
_NAMES = rf"(?:(?:{_JOINING_WORD}[ ]){{0,2}}(?:[dl]['’])?{_NAME}[ ]?){{1,4}}"
_BRITISH_POSTCODE = r"[A-Z]{1,2}[0-9][A-Z0-9]?[ ][0-9][ABD-HJLNP-UW-Z]{2}"
_POSTCODE = rf"""(?:
    {_BRITISH_POSTCODE} | [A-Z][0-9][A-Z][ ]?[0-9][A-Z][0-9] | [0-9]{{4}}[ ]?[A-Z]{{2}}
    | [0-9]{{4,5}}-[0-9]{{3,4}} | [0-9]{{2}}-[0-9]{{3}} | [0-9]{{3}}[ ][0-9]{{2}} | [0-9]{{4,6}}
)(?![\w-])"""

_FIRST_LINE = re.compile(
    rf"""(?<![\w'’$€£-]) (?<![0-9][.,:]) (?:
        (?:{_UNIT_NUMBER}{_GAP})? {_NUMBER} ,?[ ] (?:
            (?:(?:{_NAME} | {_ORDINAL})[ ]){{1,4}} (?:{_STREET} | (?={_CAPITAL}){_CAPITALISED_STREET})
            | (?:(?!{_COMMON_WORD}){_WORD}[ ]){{1,3}} (?!St\.?[ ][A-Z]) {_STREET}
            | {_LEADING_STREET} [ ] (?:{_NAMES} | (?:{_JOINING_WORD}[ ]){{0,2}} (?!{_COMMON_WORD}){_WORD})
        ) (?:[ ](?:[NS][EW]?|[EW]|North|South|East|West)\b)?
        | (?:{_LEADING_STREET} | Via) [ ] {_NAMES} ,?[ ]? (?:(?i:n[or°º]\.?)[ ]?)? {_NUMBER}
        | (?={_CAPITAL}) (?:{_WORD}[ ] {_TRAILING_STREET} | (?:{_WORD}[ ] | [\w-]{{2,30}}?) {_STREET_ENDING})
            [ ] {_NUMBER}
        | (?i:p\.?[ ]?o\.?[ ]?box | post[ ]office[ ]box | postfach | postbus) [ ] {_NUMBER}
        | (?i:(?:psc | unit) [ ][0-9]{{1,5}},?[ ]box) [ ] {_NUMBER}  # The US forces' post.
        | (?i:apt\.? | suite) [ ] {_NUMBER}
        | (?i:[adf]po[ ]a[aep]) [ ][0-9]{{5}}
        | {_BRITISH_POSTCODE} \b
    )""",
    re.X,
)
# A town may be followed by anything, so it is taken only on the way to a postcode, or straight after one.
_REST = re.compile(
    rf"""(?:{_GAP}{_UNIT_NUMBER}){{0,2}} (?:
        {_GAP} {_POSTCODE} (?:[ ]{_NAME}){{0,2}}
        | (?:{_GAP}{_NAME}){{1,6}} {_GAP} {_POSTCODE}
        | (?:,[ ]{_WORD}(?:[ ]{_WORD})?){{1,2}} [ ] [0-9]{{5}}\b
    )?""",
    re.X,
)


def street_addresses(text: str) -> Iterator[Edges]:
    at = 0
    while first := _FIRST_LINE.search(text, at):
        written = first[0].rstrip()
        rest = _REST.match(text, first.start() + len(written))
        written += rest[0] if rest else ""
        at = first.start() + len(written)
        yield first.start(), at - written.endswith(".")  # It may end the sentence too.
