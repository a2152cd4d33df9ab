"""CoNLL and its kin: a token and its tags on each line, and a blank line after each sentence."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from amxsmall.errors import DataError
from amxsmall.rows.layouts import Lines
from amxsmall.rows.options import ReadOptions
from amxsmall.rows.row import Reject, Row
from amxsmall.rows.stream import BAD_BYTES
from amxsmall.rows.tags import TAG, joined

_GAP = re.compile(r"\n[ \t\r]*\n|\r[ \t]*\r(?=[^\n])")
_TEXT_COMMENT = re.compile(r"# ?text ?= ?(.*)")


@dataclass(frozen=True)
class Conll(Lines):
    token: int = 0  # Which columns hold them.
    tag: int = -1

    @classmethod
    def of(cls, sample: str, path: str, options: ReadOptions) -> "Conll":
        if options.columns:
            if not {"tokens", "tags"} <= set(options.columns):
                raise DataError(
                    f"{path}: for CoNLL, --columns must name tokens and tags, as in ,tokens,tags."
                )
            return cls(path, options, options.columns.index("tokens"), options.columns.index("tags"))
        columns = _columns(sample)
        tagged = [index for index, column in enumerate(columns) if _are_tags(column)]
        # CoNLL-2003 has a column of chunk tags, such as B-NP, before that of its entities.
        entities = [index for index in tagged if not {"B-NP", "I-NP"} & set(columns[index])] or tagged
        if len(entities) > 1:
            either = " and ".join(str(index + 1) for index in entities)
            advice = options.advice("Choose with --columns, as in tokens,tags or tokens,,tags")
            raise DataError(f"{path}: columns {either} could each be the tags. {advice}.")
        tag = entities[0] if entities else len(columns) - 1
        others = [index for index in range(len(columns)) if index != tag]
        is_numbered = len(others) > 1 and all(re.fullmatch(r"[\d.-]+", cell) for cell in columns[others[0]])
        return cls(path, options, others[is_numbered], tag) if others else cls(path, options, 0, 1)

    @property
    def columns(self) -> tuple[str, ...]:
        return ("text", "tokens", "tags")

    def first_end(self, text: str) -> int:
        return gap.end() if (gap := _GAP.search(text)) else 0

    def last_end(self, text: str) -> int:
        return max((gap.end() for gap in _GAP.finditer(text)), default=0)

    def abridge(self, unfinished: str) -> str:
        return unfinished[-8:]

    def parse(self, text: str, line: int) -> list[Row | Reject]:
        return [
            self._sentence(lines, stated_text) for lines, stated_text in _sentences(self.split(text, line))
        ]

    def _sentence(self, lines: list[tuple[int, str]], stated_text: str | None) -> Row | Reject:
        tokens, tags = [], []
        for number, line in lines:
            if BAD_BYTES in line + (stated_text or ""):
                return self.undecodable(number)
            if len(cells := _cells(line)) <= max(self.token, self.tag):
                return Reject(f"{self.path}:{number}", "expected a token and its tag")
            tokens.append(cells[self.token])
            tags.append(cells[self.tag])
        fields = {"text": stated_text or joined(tokens), "tokens": tokens, "tags": tags}
        return Row(fields, f"{self.path}:{lines[0][0]}")


def looks_like_conll(sample: str) -> bool:
    """It takes an O and a labelled tag, since bare letters such as S, M and L may be a table's sizes."""
    columns = _columns(sample)
    return len(columns) > 1 and any(_are_tags(x) and "O" in x and max(map(len, x)) > 2 for x in columns)


def _columns(sample: str) -> list[tuple[str, ...]]:
    lines = re.split(r"\r\n?|\n", sample)
    whole = enumerate(lines[:-1] or lines)
    rows = [_cells(line) for sentence, _ in _sentences(whole) for _, line in sentence]
    # The median, so that a malformed line rejects only its own sentence and hides no column.
    width = sorted(map(len, rows))[len(rows) // 2] if rows else 0
    return list(zip(*(cells for cells in rows if len(cells) == width), strict=True))


def _are_tags(column: Sequence[str]) -> bool:
    tags = sum(TAG.fullmatch(cell) is not None for cell in column)
    return set(column) != {"O"} and tags > 0.9 * len(column)


def _sentences(lines: Iterator[tuple[int, str]]) -> Iterator[tuple[list[tuple[int, str]], str | None]]:
    """The numbered lines of each sentence's tokens, and its text if a comment gives that."""
    for is_gap, group in groupby(lines, lambda line: not line[1].strip() or line[1].startswith("-DOCSTART-")):
        if is_gap:
            continue
        sentence, stated_text = list(group), None
        while sentence and _is_comment(sentence[0][1]):
            stated_text = match[1] if (match := _TEXT_COMMENT.match(sentence.pop(0)[1])) else stated_text
        if sentence:
            yield sentence, stated_text


def _is_comment(line: str) -> bool:
    """A sentence may also begin with a hashtag, which has its tag beside it."""
    is_setting = re.match(r"# ?[\w. -]+ =", line) is not None
    return line.startswith("#") and (is_setting or not any(map(TAG.fullmatch, _cells(line)[1:])))


def _cells(line: str) -> list[str]:
    return [cell.strip(" ") for cell in line.split("\t")] if "\t" in line else re.findall("[^ ]+", line)
