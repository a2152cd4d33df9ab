"""Cloze questions, made by rule from English text: hide a phrase, and ask with the words around it.

They are not good questions. But there is no end to them, and answering one takes the same skill as a real
one: find the place where the question's words cluster, and copy the phrase of the kind that it asks for.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

from amxsmall.recipes.sentences import sentences

MOST_SENTENCES, MOST_CHARACTERS = 6, 900
REACH, KEPT = 9, 0.65  # The words on each side of the answer that a question draws on, and the share kept.

_SMALL_WORDS = frozenset(
    """a about after also although an and any are as at be because been before being between both but by can
    could did do does during each for from had has have he her his however i if in into is it its many may
    more most no not of on only or other over she since so some such than that the their them then there
    these they this those through to under until was we were what when where which while who will with
    would you""".split()  # noqa: SIM905
)
_MONTH = "(?:January|February|March|April|May|June|July|August|September|October|November|December)"
_PHRASE = re.compile(
    rf"(?<= )(?:(?P<date>(?:(?:\d\d? )?{_MONTH} (?:\d\d?, )?)?(?:1\d|20)\d\ds?|\d\d?(?:th|st|nd|rd) century)"
    r"|(?P<number>\d+(?:[.,]\d+)*(?:%| [mb]illion)?|two|three|four|five|six|seven|eight|nine|ten)"
    r"|(?P<name>[A-Z][\w-]+(?: (?:of )?[A-Z][\w-]+)*)"
    rf"|(?P<thing>(?:(?!(?:{'|'.join(sorted(_SMALL_WORDS))})\b)[a-z][a-z-]+\b ?){{1,3}}))(?:(?<= )|(?!\w))"
)
_ODDS = {"date": 6.0, "number": 5.0, "name": 4.0, "thing": 1.0}
_OPENINGS = {
    "date": ("When did", "When was", "In what year did", "What year was"),
    "number": ("How many", "How many", "How much"),
    "name": ("Who", "Who was", "What", "What is the name of", "Which"),
    "place": ("Where", "Where was", "In what", "What"),
    "thing": ("What", "What is", "What did", "What was", "What type of"),
}


@dataclass(frozen=True)
class Cloze:
    question: str
    passage: str
    answer: str


def clozes(text: str, rng: Random) -> Iterator[Cloze]:
    """One for each run of a few sentences, so that the passages cover the text once."""
    for paragraph in text.splitlines():
        remaining = sentences(paragraph.strip())
        while remaining:
            count = rng.randint(1, MOST_SENTENCES)
            run, remaining = remaining[:count], remaining[count:]
            if sum(map(len, run)) <= MOST_CHARACTERS and (asked := _ask(rng.choice(run), rng)):
                yield Cloze(asked[0], " ".join(run), asked[1])


def _ask(sentence: str, rng: Random) -> tuple[str, str] | None:
    phrases = list(_PHRASE.finditer(sentence))
    if len(phrases) < 3:  # Too little would be left to ask with.
        return None
    phrase = rng.choices(phrases, [_ODDS[str(found.lastgroup)] for found in phrases])[0]
    before = re.findall(r"[\w'-]+", sentence[: phrase.start()])[-REACH:]
    after = re.findall(r"[\w'-]+", sentence[phrase.end() :])[:REACH]
    kind = str(phrase.lastgroup)
    if kind == "name" and before[-1:] in (["in"], ["at"], ["from"], ["near"]):
        kind = "place"
    counted = [after.pop(0)] if kind == "number" and after else []
    # Real questions drop words and move clauses, so the order must not be something to rely on.
    words = [
        word for word in (before + after if rng.random() < 0.6 else after + before) if rng.random() < KEPT
    ]
    if len(words) < 3:
        return None
    return " ".join([rng.choice(_OPENINGS[kind]), *counted, *words]) + "?", phrase[0].strip()
