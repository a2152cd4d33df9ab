"""The file of `train --suspects`."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from amxsmall.corpus.outputs import check_installed, refuse_overwriting
from amxsmall.errors import UsageError
from amxsmall.files import replacing
from amxsmall.rows.fields import whole_characters
from amxsmall.rows.locations import is_url
from amxsmall.rows.paths import find_files
from amxsmall.rows.row import SOURCE_COLUMNS, Row, split_place
from amxsmall.rows.writer import OutputFormat
from amxsmall.tasks.examples import Examples
from amxsmall.tasks.loading import task_named

Columns = dict[str, list[Any]]


def check_suspects_file(name: str, inputs: Sequence[str], model: Path) -> None:
    """Worth knowing before the training."""
    path = Path(name).resolve()
    if name in ("", "-") or name.endswith("/") or is_url(name) or os.path.isdir(path):
        raise UsageError(f"--suspects {name}: name a local file, such as suspects.csv.")
    check_installed(OutputFormat.of(name))
    if model.resolve().is_relative_to(path):
        raise UsageError(f"--suspects {name}: the model needs that name for a folder. Choose another.")
    refuse_overwriting([name], inputs, find_files(inputs, any_extension=True))
    parent = next(place for place in path.parents if os.path.exists(place))
    try:  # Only trying shows a read-only disk, or a name too long for the draft's.
        tempfile.NamedTemporaryFile(dir=parent, prefix=f".{path.name}.", suffix=".partial").close()
    except OSError as error:
        raise UsageError(f"--suspects {name}: cannot write in {parent} ({error.strerror}).") from None


def find_suspects(model: Any, examples: Examples) -> Columns:
    """What the model's `suspects` gives, with each row's file and line in the place of its number."""
    if not hasattr(model, "suspects"):
        raise UsageError(f"--suspects is for labels and scores, and these rows are for {model.task}.")
    found = model.suspects(examples.texts, examples.answers)
    sources = [split_place(whole_characters(examples.places[suspect["row"]])) for suspect in found]
    columns = {name: [source[n] for source in sources] for n, name in enumerate(SOURCE_COLUMNS)}
    answer = task_named(examples.task).answer_fields[0]
    names = "text", answer, f"suggested_{answer}", "suspicion"
    return columns | {name: [suspect[name] for suspect in found] for name in names}


def write_suspects(name: str, columns: Columns) -> None:
    """In a table, no cell is left for a spreadsheet to run as a formula."""
    format = OutputFormat.of(name)
    with replacing(Path(name)) as draft:
        if format.name == "parquet":
            import pyarrow as pa
            import pyarrow.parquet as pq

            pq.write_table(pa.table(columns), draft, compression="zstd")
        else:
            rows = [Row({}, "")] * len(columns["text"])
            draft.write_bytes(format.header(list(columns)) + format.encode(rows, (), columns))
