"""A model that needs no training, and helpers around it. As a program, it is `amxsmall` with that model."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

from amxsmall.corpus.runner import run_corpus
from amxsmall.corpus.settings import RunSettings
from amxsmall.errors import AmxsmallError
from amxsmall.stages.models import Model
from amxsmall.tasks.shared.annotation import Annotations
from amxsmall.tasks.shared.inputs import TEXT
from tests.stages.toys import Toy

ROOT = Path(__file__).parents[2]
SMALL_BLOCK = 2048


@dataclass
class FirstWord(Toy):
    """Labels a text with its first word."""

    pause: float = 0.0  # Seconds a call.
    fail_on: str | None = None
    die_on: str | None = None
    roles: tuple = (TEXT,)

    def output_fields(self, options):
        return {"predicted_label": "label", "confidence": "number"}

    def annotate(self, texts, options):
        if self.fail_on in texts:
            raise AmxsmallError("told to fail")
        if self.die_on in texts:
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(self.pause)
        labels = [next(iter(text.split()), None) for text in texts]
        columns = {"predicted_label": labels, "confidence": [1 / (1 + len(text)) for text in texts]}
        tokens = sum(len(text.split()) for text in texts)
        return Annotations(columns, tokens, labels.count("a"), Counter(filter(None, labels)))


@dataclass
class Backend:
    name: str

    def __call__(self):
        return self.name

    def __setstate__(self, state):
        """A worker that reads its own files must cut them as the tests' process does."""
        vars(self).update(state)
        make_small(set_by_name)


def model(annotator=None, fingerprint="one", backend="words"):
    return Model(annotator or FirstWord(), fingerprint, Backend(backend))


def run(inputs, output, annotator=None, fingerprint="one", backend="words", **settings):
    if "scheduler" not in settings:
        settings.setdefault("workers", 1)
    inputs = inputs if isinstance(inputs, list) else [inputs]
    named = annotator if isinstance(annotator, dict) else {None: annotator}
    models = [(name, model(one, fingerprint, backend)) for name, one in named.items()]
    return run_corpus(models, inputs, output, RunSettings(**settings))


def text_number(i):
    return f"{'abc'[i % 3]} número {i}"


def write_corpus(path, n_rows, bad_every=None):
    lines = [json.dumps({"id": i, "text": text_number(i)}, ensure_ascii=False) for i in range(n_rows)]
    if bad_every:
        lines[bad_every - 1 :: bad_every] = ["{broken"] * (n_rows // bad_every)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def make_small(patch):
    """Many blocks and checkpoints from a few kilobytes."""
    patch("amxsmall.rows.blocks.BLOCK_SIZE", SMALL_BLOCK)
    patch("amxsmall.rows.compression.CHUNK_BYTES", SMALL_BLOCK // 4)
    patch("amxsmall.corpus.workers.Workers.task_size", SMALL_BLOCK // 2)
    patch("amxsmall.corpus.cluster.DaskPool.task_size", SMALL_BLOCK // 2)
    patch("amxsmall.corpus.sinks.CHECKPOINT_SECONDS", 0.0)
    patch("amxsmall.corpus.state.UNIT_BYTES", 2 * SMALL_BLOCK)
    patch("amxsmall.corpus.partitions.HELD_BYTES", 8 * SMALL_BLOCK)


def set_by_name(name, value):
    owner, _, attribute = name.rpartition(".")
    setattr(resolve_name(owner), attribute, value)


def start(*arguments, pause=0.0, **options):
    """`amxsmall run` in a process of its own."""
    command = [sys.executable, "-m", "tests.corpus.stand_in", "run", str(pause), *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=ROOT, **(pipes | options))


def rows_saved(output):
    state = output / ".run" if output.is_dir() else output.with_name(f".{output.name}.run")
    try:
        return sum(
            json.loads(path.read_text())["totals"]["rows"] for path in state.glob("*/*/checkpoint.json")
        )
    except FileNotFoundError:
        return 0


def visible_files(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {name: file.read_bytes() for file in files if "/." not in (name := f"/{file.relative_to(folder)}")}


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.002)


if __name__ == "__main__":
    from amxsmall.cli.main import main
    from tests.corpus import stand_in  # Workers cannot unpickle a class of __main__.

    make_small(set_by_name)
    Model.load = lambda pause: stand_in.model(stand_in.FirstWord(float(pause)))
    sys.exit(main())
