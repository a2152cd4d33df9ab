"""The kinds of value that flags take."""

import argparse
import math
import re


def whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text} is not a whole number from 0 up")
    return int(text)


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number from 1 up")
    return int(text)


def fraction(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not a number from 0 to 1")
    return float(text)


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a number above 0")
    return float(text)


def non_negative(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a number from 0 up")
    return float(text)


def labelled_expression(text: str) -> tuple[str, str]:
    label, _, expression = text.partition("=")
    if not re.fullmatch(r"\w[\w .-]*", label) or not expression:
        raise argparse.ArgumentTypeError(f"{text} is not of the form LABEL=REGEX, such as 'order=ORD-[0-9]+'")
    return label, expression
