"""A recursive-descent parser for `--where`. It builds a tree of comparisons, and never runs code.

either     := both ("or" both)*
both       := negation ("and" negation)*
negation   := "not" negation | "(" either ")" | comparison
comparison := operand (operator operand)*
operand    := field | value | "[" value, ... "]"
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from amxsmall.errors import UsageError
from amxsmall.stages.comparing import OPERATORS, as_number, is_true

FieldGetter = Callable[[str], Any]  # A row's value of a field.

MAX_DEPTH = 50
_TOKEN = re.compile(
    r"""(?P<number>[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?(?![\w.]))
    | (?P<text>"([^"\\]|\\.)*"|'([^'\\]|\\.)*')
    | (?P<quoted>`[^`]+`)
    | (?P<word>[^\s"'`=!<>()\[\],&|+*/%;:{}~-]+)
    | (?P<sign>[=!<>]=|<>|\S)""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"""\\[nrt]|(\\u[0-9a-fA-F]{4})+|\\(?P<itself>["'\\])""")
_CONSTANTS = {"true": True, "false": False, "null": None, "none": None}
_KEYWORDS = ("and", "or", "not", "in", "is")
_SPELLINGS = {"=": "==", "<>": "!=", "is": "==", "is not": "!="}


@dataclass(frozen=True)
class FieldName:
    name: str


@dataclass(frozen=True)
class Comparison:
    left: Any  # A FieldName or a value.
    operator: str | None = None  # With none, it asks whether `left` is true.
    right: Any = None

    def holds(self, lookup: FieldGetter) -> bool:
        left, right = (lookup(x.name) if isinstance(x, FieldName) else x for x in (self.left, self.right))
        if self.operator is None:
            return is_true(left)
        if (
            isinstance(self.left, FieldName)
            and isinstance(self.right, FieldName)
            and "in" not in self.operator
        ):
            numbers = as_number(left), as_number(right)  # Or the cell "10" would come before the cell "9".
            if not any(isinstance(number, str) for number in numbers):
                left, right = numbers
        return OPERATORS[self.operator](left, right)

    def comparisons(self) -> Iterator["Comparison"]:
        yield self

    @property
    def fields(self) -> list[str]:
        return [side.name for side in (self.left, self.right) if isinstance(side, FieldName)]

    def __str__(self) -> str:
        left, right = map(_spelt, (self.left, self.right))
        return f"{left} {self.operator} {right}" if self.operator else left


@dataclass(frozen=True)
class Logic:
    operator: str  # "and", "or" or "not".
    parts: tuple["Condition", ...]

    def holds(self, lookup: FieldGetter) -> bool:
        results = (part.holds(lookup) for part in self.parts)
        return all(results) if self.operator == "and" else any(results) == (self.operator == "or")

    def comparisons(self) -> Iterator[Comparison]:
        for part in self.parts:
            yield from part.comparisons()

    def __str__(self) -> str:
        parts = [f"({part})" if isinstance(part, Logic) else str(part) for part in self.parts]
        return f"not {parts[0]}" if self.operator == "not" else f" {self.operator} ".join(parts)


Condition = Comparison | Logic


def parse_clauses(source: str) -> list[Condition]:
    """The conditions that `and` joins at the top. A row must meet them all."""
    parser = _Parser(source)
    condition = parser.either(0)
    parser.expect("", "and, or, or a comparison")
    return list(_clauses(condition))


def _clauses(condition: Condition) -> Iterator[Condition]:
    if isinstance(condition, Logic) and condition.operator == "and":
        for part in condition.parts:
            yield from _clauses(part)
    else:
        yield condition


def _spelt(operand: Any) -> str:
    if not isinstance(operand, FieldName):
        return json.dumps(operand, ensure_ascii=False)
    is_word = [(token.kind, token.text) for token in _tokens(operand.name)] == [("word", operand.name)]
    return operand.name if is_word else f"`{operand.name}`"


class _Token(NamedTuple):
    kind: str | None
    text: str
    start: int


def _tokens(source: str) -> Iterator[_Token]:
    for match in _TOKEN.finditer(source):
        kind, text = match.lastgroup, match[0]
        if kind == "word" and text.lower() in (*_KEYWORDS, *_CONSTANTS):
            kind, text = "sign", text.lower()
        yield _Token(kind, text, match.start())


class _Parser:
    def __init__(self, source: str) -> None:
        self.source = source
        self.ahead = [_Token("sign", "", len(source)), *reversed(list(_tokens(source)))]

    def either(self, depth: int) -> Condition:
        return self._joined("or", lambda: self._joined("and", lambda: self._negation(depth)))

    def expect(self, sign: str, wanted: str) -> None:
        if not self._take(sign):
            self._fail(wanted)

    def _joined(self, word: str, part: Callable[[], Condition]) -> Condition:
        parts = [part()]
        while self._take(word):
            parts.append(part())
        return Logic(word, tuple(parts)) if len(parts) > 1 else parts[0]

    def _negation(self, depth: int) -> Condition:
        if depth > MAX_DEPTH:
            raise UsageError(f"--where nests more than {MAX_DEPTH} deep.")
        if self._take("not"):
            return Logic("not", (self._negation(depth + 1),))
        if self._take("("):
            condition = self.either(depth + 1)
            self.expect(")", "a closing )")
            return condition
        return self._comparison()

    def _comparison(self) -> Condition:
        left, links = self._operand(), []
        while operator := self._operator():
            links.append(Comparison(left, operator, left := self._operand()))
        links = links or [Comparison(left)]
        for link in links:
            if not link.fields:
                raise UsageError(f"--where: {link} names no field. Write a field's name without quotes.")
        return Logic("and", tuple(links)) if len(links) > 1 else links[0]

    def _operator(self) -> str | None:
        for spelling in "is not", *OPERATORS, *_SPELLINGS:
            if self._take(*spelling.split()):
                return _SPELLINGS.get(spelling, spelling)
        return None

    def _operand(self) -> Any:
        if self.ahead[-1].kind in ("word", "quoted"):
            return FieldName(self.ahead.pop().text.strip("`"))
        for opening, closing in "[]", "()":
            if self._take(opening):
                values = []
                while not self._take(closing):
                    values.append(self._value('a value, such as 3 or "en" with its quotes'))
                    if self.ahead[-1].text != closing:
                        self.expect(",", f"a comma or {closing}")
                return values
        return self._value("a field or a value")

    def _value(self, wanted: str) -> Any:
        kind, text, _ = self.ahead[-1]
        if kind not in ("number", "text") and text not in _CONSTANTS:
            self._fail(wanted)
        self.ahead.pop()
        if kind == "text":
            return _ESCAPE.sub(lambda found: found["itself"] or json.loads(f'"{found[0]}"'), text[1:-1])
        return as_number(text) if kind == "number" else _CONSTANTS[text]

    def _take(self, *signs: str) -> bool:
        if found := [token.text for token in self.ahead[: -len(signs) - 1 : -1]] == list(signs):
            del self.ahead[-len(signs) :]
        return found

    def _fail(self, wanted: str) -> NoReturn:
        _, text, start = self.ahead[-1]
        found = f"{text!r:.40} at character {start + 1}" if text else "the end"
        raise UsageError(
            f"--where {self.source!r:.200}: expected {wanted}, and found {found}. It takes comparisons, in, "
            """and, or and not, as in 'lang == "en" and `word-count` >= 50'."""
        )
