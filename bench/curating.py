"""What one pass and a filter save, what the files and the first process cost, and whether memory stays flat.

    python bench/curating.py DATA CLASSIFIER SCORER

CLASSIFIER and SCORER are model folders. The corpora come from DATA/pretrain/wikipedia and DATA/multilingual.
Times are CPU times, and it needs 2 GB of temporary disk.
"""

import timing  # isort: split

import argparse
import gzip
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, repeat
from pathlib import Path

from amxsmall import PredictionOptions, RunSettings, run_corpus
from amxsmall.corpus.runner import Summary
from amxsmall.process import collect_garbage_rarely, keep_freed_memory
from amxsmall.rows.reader import strict_rows
from amxsmall.stages.models import Model, NamedModel, load_models
from amxsmall.tasks.shared.annotation import Annotations, FieldKind
from amxsmall.tasks.shared.inputs import TEXT

N_FILES = 64
ROUNDS = 3
OTHER_LANGUAGES = ("de", "es", "fi", "fr", "it", "nl", "pl", "pt", "ru")
# The command, and then its own CPU time at the end and once it had its models, its workers', and its peak.
MEASURED = """
import json, resource, sys, time
from amxsmall.cli.main import main
from amxsmall.corpus import runner

real = runner.run_corpus
def run_corpus(*arguments):
    global loaded
    loaded = time.process_time()
    return real(*arguments)

runner.run_corpus = run_corpus
assert main(sys.argv[1:]) == 0
own, workers = map(resource.getrusage, [resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN])
print(json.dumps([time.process_time(), loaded, workers.ru_utime + workers.ru_stime, own.ru_maxrss]))
"""


def texts_in(path: Path) -> Iterator[str]:
    return (row.fields["text"] for row in strict_rows([str(path)]))


def up_to(megabytes: float, texts: Iterator[str]) -> Iterator[str]:
    left = megabytes * 1e6
    while left > 0 and (text := next(texts, None)) is not None:
        left -= len(text)
        yield text


def write_corpus(path: Path, texts: Iterable[str]) -> Path:
    path.parent.mkdir(exist_ok=True)
    with gzip.open(path, "wb", 1) if path.suffix == ".gz" else path.open("wb") as file:
        for number, text in enumerate(texts):
            file.write(json.dumps({"id": number, "group": number % 100, "text": text}).encode() + b"\n")
    return path


def command(*words: object) -> list[float]:
    shown = subprocess.check_output(
        [sys.executable, "-c", MEASURED, "run", "--text", "text", *map(str, words)]
    )
    return json.loads(shown.splitlines()[-1])


def memory(data: Path, scale: float, scratch: Path) -> None:
    for megabytes in 100 * scale, 400 * scale:
        endless = chain.from_iterable(map(texts_in, repeat(data / "pretrain/wikipedia")))
        corpus = write_corpus(scratch / "one.jsonl", up_to(megabytes, endless))
        flags = ["--where", "lang == 'en'", "--split-by", "group", "--output-format", "parquet", "--restart"]
        *_, peak = command("lang=language", corpus, "-o", scratch / "split", "--workers", 1, *flags)
        peak /= 1e6 if sys.platform == "darwin" else 1e6 / 1024
        print(f"peak memory, {megabytes:,.0f} MB filtered and split into 100 Parquet files: {peak:.0f} MB")


def first_process(model: str, megabytes: float, data: Path, scale: float, scratch: Path) -> None:
    texts = texts_in(data / "pretrain/wikipedia")
    for number in range(N_FILES):
        write_corpus(scratch / f"many/{number}.jsonl.gz", up_to(megabytes * scale, texts))
    command(model, scratch / "many", "-o", scratch / "few.jsonl", "--limit", 9)  # Warms the kernel cache.
    own, start, workers, _ = command(model, scratch / "many", "-o", f"{scratch}/{model}/", "--workers", 2)
    print(
        f"first process, {model}, {N_FILES} gzipped files of {megabytes * scale:g} MB: "
        f"{own / (own + workers):.1%} of {own + workers:.1f} s; without the {start:.2f} s before it had "
        f"its model, {(own - start) / (own - start + workers):.1%} (target: under 2%)"
    )


def run(corpus: Path, models: list[NamedModel], where: str | None = None) -> Callable[[], Summary]:
    out = corpus.with_name("out.jsonl.gz")
    return partial(run_corpus, models, corpus, out, RunSettings("text", workers=1, where=where))


def one_pass(folders: dict[str, str], data: Path, scale: float, scratch: Path) -> None:
    models = load_models(folders)
    lines = (line for text in texts_in(data / "pretrain/wikipedia") for line in text.split("\n") if line)
    corpus = write_corpus(scratch / "paragraphs.jsonl.gz", up_to(0.5 * scale, lines))
    ways = {"together": run(corpus, models)} | {str(model[0]): run(corpus, [model]) for model in models}
    seconds = timing.fastest(ways, ROUNDS)
    together = seconds.pop("together")
    each = ", ".join(f"{name} {taken:.2f} s" for name, taken in seconds.items())
    print(f"three models in one pass: {together:.2f} s, {together / sum(seconds.values()):.2f} of {each}")

    words = [(f"{scratch}/alone-{name}.jsonl.gz", f"{name}={folder}") for name, folder in folders.items()]
    apart = sum(command(model, corpus, "-o", out, "--workers", 1)[0] for out, model in words)
    listed = ",".join(model for _, model in words)
    together = command(listed, corpus, "-o", scratch / "out.jsonl.gz", "--workers", 1)[0]
    print(f"as commands, start-up included: {together:.2f} s, {together / apart:.2f} of three runs")


def nine_in_ten(folders: dict[str, str], data: Path, scale: float, scratch: Path) -> None:
    models = load_models(folders)
    sources = (texts_in(data / f"multilingual/{code}.jsonl.gz") for code in ("en", *OTHER_LANGUAGES))
    corpus = write_corpus(
        scratch / "mixed.jsonl.gz", up_to(0.5 * scale, chain.from_iterable(zip(*sources, strict=False)))
    )
    where = "lang == 'en'"
    ways = {"first": run(corpus, models[:1], where), "filtered": run(corpus, models, where)}
    ways |= {"first, all": run(corpus, models[:1]), "all": run(corpus, models)}
    seconds, totals = timing.fastest(ways, ROUNDS), ways["first"]().totals
    later = seconds["filtered"] - seconds["first"], seconds["all"] - seconds["first, all"]
    print(
        f"a filter that drops {totals.dropped / (totals.rows + totals.dropped):.1%}: the later models take "
        f"{later[0]:.2f} s against {later[1]:.2f}, which saves {1 - later[0] / later[1]:.1%}"
    )


class NoModel:
    roles, defaults = (TEXT,), PredictionOptions()

    def option_names(self, given: object) -> tuple[()]:
        return ()

    def output_fields(self, options: object) -> dict[str, FieldKind]:
        return {"predicted_label": "label", "confidence": "number"}

    def annotate(self, texts: Sequence[str], options: object) -> Annotations:
        return Annotations({"predicted_label": ["a"] * len(texts), "confidence": [0.9731] * len(texts)}, 0)


def files_alone(data: Path, scale: float, scratch: Path) -> None:
    documents = list(up_to(10 * scale, texts_in(data / "pretrain/wikipedia")))
    sentences = [sentence for text in documents for sentence in text.split(". ")]
    words = sum(len(text.split()) for text in documents)
    go = partial(run_corpus, Model(NoModel(), "none"), settings=RunSettings("text", workers=1))
    for name, texts in ("documents", documents), ("sentences", sentences):
        lines, table = write_corpus(scratch / "in.jsonl.gz", texts), scratch / "in.parquet"
        go(lines, table, settings=RunSettings("text", prefix="old_", workers=1))
        pairs = (lines, "jsonl"), (lines, "jsonl.gz"), (table, "parquet")
        ways = {f"{path.name} to {out}": partial(go, path, scratch / f"out.{out}") for path, out in pairs}
        for way, seconds in timing.fastest(ways, ROUNDS).items():
            rates = f"{words / seconds / 1e6:.1f}M words/s, {len(texts) / seconds:,.0f} rows/s"
            print(f"no model, {name}, {way}: {rates}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("classifier")
    parser.add_argument("scorer")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the size of every corpus")
    parser.add_argument("--only", nargs="+", help="of memory, language, base, pass, filter and files")
    args = parser.parse_args()
    folders = {"lang": "language", "topic": args.classifier, "quality": args.scorer}
    parts: dict[str, Callable[[Path, float, Path], None]] = {
        "memory": memory,  # First, since a child's peak starts from its parent's.
        "language": partial(first_process, "language", 3),
        "base": partial(first_process, "base", 1),
        "pass": partial(one_pass, folders),
        "filter": partial(nine_in_ten, folders),
        "files": files_alone,
    }
    keep_freed_memory()  # As the command does.
    collect_garbage_rarely()
    with tempfile.TemporaryDirectory() as temporary:
        for name in args.only or parts:
            parts[name](args.data, args.scale, Path(temporary))


if __name__ == "__main__":
    main()
