"""Run a page's `sh` and `python` blocks, and compare what they print with the `output` blocks after them.

An `output` block may leave out lines, and `...` stands for any text within a line, such as a time. After a
change to a shipped model or to training, this writes today's numbers into pages:

    python -m tests.docs.following README.md docs/jobs/classify.md
"""

import io
import os
import re
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from math import dist
from pathlib import Path
from tempfile import TemporaryDirectory

from amxsmall.cli.main import main

ROOT = Path(__file__).parents[2]
NUMBER = r"-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]\d+)?"
INSTALLING = ("pip install ", "make ")


def blocks(page, languages="sh|python|output"):
    return re.findall(rf"^```({languages})\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


def follow(page):
    """Yield each `output` block with what the block before it printed. Runs in the current folder."""
    names, printed = {}, ""
    for language, text in blocks(page):
        if language == "output":
            yield text, printed
            continue
        with redirect_stdout(io.StringIO()) as stream, redirect_stderr(stream):
            if language == "python":
                exec(text, names)
            else:
                for line in text.replace("\\\n", " ").splitlines():
                    assert type_in(line) == 0, f"{line}\n{stream.getvalue()}"
        printed = stream.getvalue()


def type_in(line):
    """The shell splits amxsmall's arguments, but the command runs in this process, which saves its start."""
    command, _, arguments = line.partition(" ")
    if line.startswith(INSTALLING):
        return 0
    if command not in ("amxsmall", "cd"):
        done = subprocess.run(line, shell=True, capture_output=True, encoding="utf-8")
        print(done.stdout + done.stderr)
        return done.returncode
    words = subprocess.check_output(rf"printf '%s\0' {arguments}", shell=True, text=True).split("\0")[:-1]
    return main(words) if command == "amxsmall" else os.chdir(*words) or 0


def refreshed(quoted, printed):
    """The quoted block with the printed numbers. Its lines must be among those printed, and in order."""
    rest, block = printed.splitlines(), ""
    for line in quoted.splitlines():
        words, numbers = re.split(NUMBER, line), []
        if line:
            pattern = re.compile(rf"\s*{f'({NUMBER})'.join(map(_pattern, words))}\s*")
            alike = {at: match.groups() for at, one in enumerate(rest) if (match := pattern.fullmatch(one))}
            assert alike, f"No such line as\n{line}\nin\n{printed}"
            # The rows of a table differ only in their numbers, so the nearest is the one that is meant.
            _, at = min((dist(_values(re.findall(NUMBER, line)), _values(alike[at])), at) for at in alike)
            rest, numbers = rest[at + 1 :], alike[at]
        block += "".join(word + number for word, number in zip(words, [*numbers, "\n"], strict=True))
    return block


def _values(numbers):
    return [float(number.replace(",", "")) for number in numbers]


def _pattern(words):
    parts = re.split(r"( *\.\.\.| +)", words)
    return "".join(
        ".*?" if "..." in part else r"\s*" if part.isspace() else re.escape(part) for part in parts
    )


def differences(quoted, printed, is_close):
    """The quoted lines with a number that is not close to the printed one, each beside the printed line."""
    pairs = zip(quoted.splitlines(), refreshed(quoted, printed).splitlines(), strict=True)
    return [
        (old, new)
        for old, new in pairs
        if not all(map(is_close, re.findall(NUMBER, old), re.findall(NUMBER, new)))
    ]


def within(absolute=0.0, relative=0.0, whole=0):
    """Compares two numbers as they are printed. `whole` is the tolerance of counts."""

    def is_close(quoted, printed):
        a, b = _values([quoted, printed])
        is_count = not {".", "e"} & {*quoted}
        return abs(a - b) <= (whole if is_count else max(absolute, relative * abs(a)))

    return is_close


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]]:
        text = page.read_text(encoding="utf-8")
        with TemporaryDirectory() as folder, chdir(folder):
            for quoted, printed in follow(page):
                text = text.replace(f"```output\n{quoted}", f"```output\n{refreshed(quoted, printed)}")
                page.write_text(text, encoding="utf-8")
