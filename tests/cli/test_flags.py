"""What users type. Scripts rely on every word here, so one may be added but never renamed or removed."""

import argparse
import re
from collections import defaultdict
from pathlib import Path

import pytest

from amxsmall.cli.main import build_parser

DOCS = Path(__file__).parents[2] / "docs"

READING = """
    --format=csv|tsv|jsonl|json|text|document|parquet|wet|xlsx|conll|fasttext|folders --encoding=NAME
    --delimiter=CHAR --quoting=double|backslash|none --header-line=N --columns=NAMES --sheet=NAME
    --no-partitions --with-source
"""
FIELDS = """
    --text=FIELD --label=FIELD --question-field=FIELD --label-columns=NAMES --label-separator=TEXT
    --weight=FIELD --label-names=NAMES --offsets=characters|inclusive|utf16|utf8|crlf
"""
PREDICTING = "--precision=fp32|bf16|int8 --effort=low|default|high --no-cascade --min-confidence=P"
RECIPE = "RECIPE -o/--output=MODEL! --data=FOLDER --work=FOLDER --threads=N"
TEACHER = """
    -o/--output=OUT! --endpoint=URL --model=NAME --instructions=TEXT --examples=FILE --temperature=T
    --max-tokens=N --concurrency=N --timeout=SECONDS --retries=N --max-requests=N --extra-body=JSON --restart
"""

# Positionals are in order. A flag that must be given ends in !. Every command also has --help and --json.
COMMANDS = {
    "demo": "",
    "samples": "FOLDER",
    "train": f"""
        FILE... -o/--output=MODEL! {FIELDS} {READING} --validation=FILE --from=MODEL
        --preset=small|paper|small-moe|paper-moe --epochs=N --minutes=N --learning-rate=RATE --seed=N
        --threads=N
        --training-precision=fp32|bf16|int8 --false-answers=SHARE --task=labels|spans|score|answers
        --suspects=FILE --update/--no-update
    """,
    "eval": f"MODEL FILE... {FIELDS} {READING} {PREDICTING} --labels=NAMES",
    "run": f"""
        MODEL INPUT... -o/--output=OUT! --text=FIELD --question-field=FIELD --question=TEXT {READING}
        {PREDICTING} --top-k=K --explain --novelty --keep=FIELDS --prefix=TEXT --output-format=EXT
        --rejects=FILE --strict
        --restart --workers=N --scheduler=ADDRESS --shard=I/N --labels=NAMES --where=CONDITION --dropped=FILE
        --split-by=FIELD --redact --limit=N --pattern=LABEL=REGEX
    """,
    "serve": f"""
        MODEL... --host=HOST --port=N --workers=N --warm-only --max-body-bytes=N --max-rows=N --max-queue=N
        --max-tokens=N --timeout=SECONDS {PREDICTING} --top-k=K --explain --novelty --labels=NAMES
        --pattern=LABEL=REGEX
    """,
    "generate": """
        MODEL PROMPT --context=TEXT --context-file=FILE --no-abstain --encoding=NAME
        --precision=fp32|bf16|int8 --max-tokens=N --temperature=T --top-k=K --top-p=P --min-p=P
        --no-repeat=N --min-token-count=N --seed=N
    """,
    "info": "[MODEL]",
    "diagnose": f"MODEL [FILE] --text=FIELD --tokens=N {READING} --plot=FILE",
    "probe": f"MODEL [FILE] --text=FIELD --tokens=N {READING} --per-task=N --seed=N",
    "roofline": "--plot=FILE",
    "distil": f"{RECIPE} --from=MODEL",
    "pretrain": f"{RECIPE} --from=MODEL",
    "posttrain": f"MODEL {RECIPE}",
    "grow": "MODEL -o/--output=MODEL! --jitter=SHARE --seed=N",
    "label": f"""
        INPUT... --text=FIELD {READING} --labels=NAMES --spans=NAMES --multi-label --rows=N --seed=N
        --teacher=NAME --workers=N --uncertain=MODEL --pool=N --exclude=FILE --max-characters=N {TEACHER}
    """,
    "synthesize": f"--topics=NAMES! --labels=NAMES --breadth=N --depth=N --per-topic=N {TEACHER}",
}

PARSER = build_parser()
(SUBPARSERS,) = (x.choices for x in PARSER._actions if isinstance(x, argparse._SubParsersAction))


def spelt(action):
    value = "|".join(action.choices) if action.choices else action.metavar
    value = {None: value, 0: None, "+": f"{value}...", "?": f"[{value}]"}[action.nargs]
    if not action.option_strings:
        return value
    return "/".join(action.option_strings) + (f"={value}" if value else "") + ("!" if action.required else "")


def positionals_and_flags(words):
    return [x for x in words if x[0] != "-"], sorted(x for x in words if x[0] == "-")


def uses_of_each_flag():
    uses = defaultdict(list)
    for parser in SUBPARSERS.values():
        for action in parser._actions:
            if action.option_strings:
                uses[action.option_strings[-1]].append(action)
    return uses


def test_the_commands():
    assert SUBPARSERS.keys() == COMMANDS.keys()
    assert [flag for action in PARSER._actions for flag in action.option_strings] == [
        "-h",
        "--help",
        "--version",
    ]


@pytest.mark.parametrize("command", COMMANDS)
def test_the_arguments_of(command):
    found = [spelt(action) for action in SUBPARSERS[command]._actions]
    expected = [*COMMANDS[command].split(), "-h/--help", "--json"]
    assert positionals_and_flags(found) == positionals_and_flags(expected)
    assert f"usage: amxsmall {command}" in SUBPARSERS[command].format_help()


def test_a_flag_is_the_same_in_every_command():
    def varying(part):
        return {flag for flag, uses in uses_of_each_flag().items() if len(set(map(part, uses))) > 1}

    # -o is a model or rows, --top-k ranks labels or tokens, and --labels are for a teacher or an encoder.
    described = varying(lambda action: action.help.partition(" (default")[0])
    assert described == {"--output", "--top-k", "--labels"}
    # The right amount of these depends on the job.
    amounts = {"--max-tokens", "--temperature", "--tokens"}
    # A task model has a precision of its own.
    assert varying(lambda action: repr(action.default)) == amounts | {"--precision"}


def test_no_flag_can_be_abbreviated():
    assert not any(parser.allow_abbrev for parser in (PARSER, *SUBPARSERS.values()))


def test_the_docs_mention_every_flag():
    pages = "\n".join(page.read_text(encoding="utf-8") for page in DOCS.rglob("*.md"))
    assert uses_of_each_flag().keys() - re.findall(r"--[a-z][a-z-]*", pages) == set()


def test_the_page_of_commands_gives_each_its_own_flags():
    page = (DOCS / "commands.md").read_text(encoding="utf-8")
    synopses = dict(re.findall(r"^amxsmall (\w+)(.*(?:\n +.*)*)", page, re.M))
    groups = dict(re.findall(r"^([A-Z]+) += (.*(?:\n +.*)*)", page, re.M))
    assert synopses.keys() == COMMANDS.keys()
    for command, synopsis in synopses.items():
        synopsis += "".join(flags for name, flags in groups.items() if f"[{name}]" in synopsis)
        real = {action.option_strings[0] for action in SUBPARSERS[command]._actions if action.option_strings}
        assert set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", synopsis)) == real - {"-h", "--json"}, command
