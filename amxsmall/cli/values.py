"""The types of flags' values, for argparse."""

import argparse
import re
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from amxsmall.checks import COUNT, FRACTION, NON_NEGATIVE, POSITIVE, WHOLE, Rule

T = TypeVar("T")


def flag_type(parse: Callable[[str], T], rule: Rule) -> Callable[[str], T]:
    def parsed(text: str) -> T:
        with suppress(ValueError):
            if rule.allows(value := parse(text)):
                return value
        raise argparse.ArgumentTypeError(f"{text} is not {rule.wanted}")

    return parsed


whole = flag_type(int, WHOLE)
count = flag_type(int, COUNT)
fraction = flag_type(float, FRACTION)
positive = flag_type(float, POSITIVE)
non_negative = flag_type(float, NON_NEGATIVE)


def labelled_expression(text: str) -> tuple[str, str]:
    label, _, expression = text.partition("=")
    if not re.fullmatch(r"\w[\w .-]*", label) or not expression:
        raise argparse.ArgumentTypeError(f"{text} is not of the form LABEL=REGEX, such as 'order=ORD-[0-9]+'")
    return label, expression
