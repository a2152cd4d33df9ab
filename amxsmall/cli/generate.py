"""Answer a prompt with a language model, or continue it if the model was only pretrained."""

import argparse
import logging
import time
from dataclasses import asdict
from typing import TYPE_CHECKING

from amxsmall.cli.flags import add_shared, from_flags
from amxsmall.cli.report import Report
from amxsmall.cli.values import count, fraction, whole
from amxsmall.errors import DataError, UsageError
from amxsmall.model.sampling import Sampling
from amxsmall.rows.options import ReadOptions

if TYPE_CHECKING:
    from amxsmall.model.language import LanguageModel
    from amxsmall.tasks.generation.scores import Completion

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_shared(parser, "model")
    add("prompt", metavar="PROMPT", help="the text itself, or - to read standard input")
    passage = parser.add_mutually_exclusive_group().add_argument
    passage("--context", metavar="TEXT", help="a passage to answer from")
    passage("--context-file", metavar="FILE", help="the same from a file, or - for standard input")
    add("--no-abstain", action="store_true", help="answer even if the passage seems to hold no answer")
    add_shared(parser, "--encoding", "--precision")

    group = parser.add_argument_group("choosing tokens")
    add = group.add_argument
    add_shared(group, "--max-tokens", default=Sampling.max_tokens)
    add_shared(group, "--temperature", unset="0; 1 with any of the next three")
    add("--top-k", type=count, metavar="K", help="draw from the K likeliest tokens")
    add("--top-p", type=fraction, metavar="P", help="from the fewest whose probabilities add up to P")
    add("--min-p", type=fraction, metavar="P", help="from those at least P times as likely as the best")
    add("--no-repeat", type=count, metavar="N", help="let no run of N tokens occur twice in the answer")
    add(
        "--min-token-count",
        type=whole,
        metavar="N",
        help="ban tokens that training saw fewer times (default: the model's own)",
    )
    add_shared(group, "--seed")


def execute(args: argparse.Namespace) -> Report:
    from amxsmall.kernels import backend
    from amxsmall.model.language import LanguageModel
    from amxsmall.tasks.generation.generator import Generator

    settings = asdict(from_flags(Sampling, args))
    if args.prompt == args.context_file == "-":
        raise UsageError("standard input can give the prompt or the context, but not both.")
    generator = Generator(LanguageModel.load(args.model), precision=args.precision)
    prompt = _read("-", args.encoding) if args.prompt == "-" else args.prompt
    context = args.context if args.context_file is None else _read(args.context_file, args.encoding)
    if context is not None and not context.strip():
        log.warning("The context is empty, so the model reads the prompt alone.")

    began = time.perf_counter()
    stream = generator.stream(prompt, context, abstain=not args.no_abstain, **settings)
    for piece in stream:
        if not args.json:
            print(piece, end="", flush=True)
    seconds, done = time.perf_counter() - began, stream.completion
    assert done is not None
    if done.text and not args.json:
        print(flush=True)
    _explain(done, generator.model)
    return Report(
        {
            "text": done.answer,
            "stopped": done.stopped,
            "abstained": done.abstained,
            "prompt_tokens": done.prompt_tokens,
            "tokens": len(done.ids),
            "seconds": seconds,
            "backend": backend.current().name,
            "precision": args.precision,
        }
    )


def _read(path: str, encoding: str) -> str:
    """A file's text as a shell would pass it: with plain line ends, and none at the end."""
    from amxsmall.rows.blocks import read_blocks
    from amxsmall.rows.row import Reject

    text = ""
    for block in read_blocks(path, ReadOptions(encoding, format="document")):
        for row in block.rows():
            if isinstance(row, Reject):
                raise DataError(f"{row.place}: {row.reason}")
            text = row.fields["text"]
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\n")


def _explain(done: "Completion", model: "LanguageModel") -> None:
    if done.prompt_tokens > model.config.window and "swa" in model.config.layers:
        log.warning(
            "The prompt has %d tokens. All were read, but the model sees only the last %d clearly.",
            done.prompt_tokens,
            model.config.window,
        )
    if done.abstained:
        log.info("The model finds no answer in the context. --no-abstain gives its best guess.")
    elif not done.stopped:
        log.info("Cut off at %d tokens; --max-tokens allows more.", len(done.ids))
    elif not done.text:
        log.info("The model ended the text at once.")
