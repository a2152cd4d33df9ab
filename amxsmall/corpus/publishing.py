"""Publishing: complete part files take their final names, each at once."""

import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from amxsmall.corpus import storage
from amxsmall.corpus.outputs import Target
from amxsmall.corpus.partitions import frames, sort_into
from amxsmall.rows.row import Reject, split_place
from amxsmall.rows.writer import as_json
from amxsmall.tasks.shared.annotation import FieldKind

Kinds = Mapping[str, FieldKind]


def publish(part: Path, target: Target, added: Kinds) -> None:
    """The part is deleted last, so this is safe to repeat, and so safe to interrupt."""
    if target.format.name != "parquet":
        return storage.move_into_place(part, target.path)
    from amxsmall.rows.parquet_writer import convert_spool, spool_schema

    draft = part.with_name("whole.parquet")  # Here, so that a kill leaves no draft among the outputs.
    convert_spool(part, draft, spool_schema(part, added))
    storage.move_into_place(draft, target.path)
    part.unlink()


def publish_split(part: Path, target: Target, added: Kinds, announce: Callable[[list[str]], None]) -> None:
    """Likewise, with a file for each value. `announce` is told their names before any appears."""
    drafts, whole = part.with_name("drafts"), part.with_name("whole.parquet")
    shutil.rmtree(drafts, ignore_errors=True)
    drafts.mkdir()
    if is_parquet := target.format.name == "parquet":
        from amxsmall.rows.parquet_writer import convert_spool, spool_schema, spools_by_folder

        # One schema for all the values, so that they read as one table.
        schema = spool_schema(part, added, target.split_by)
        sort_into(drafts, spools_by_folder(part, schema))
    else:
        sort_into(drafts, frames(part), target.header(added))
    folders = sorted(os.listdir(drafts))
    announce([f"{folder}/{target.name}" for folder in folders])
    for folder in folders:
        if is_parquet:
            convert_spool(drafts / folder, whole, schema)
            (drafts / folder).unlink()
        storage.move_into_place(
            whole if is_parquet else drafts / folder, os.path.join(target.folder, folder, target.name)
        )
    part.unlink()


def gathered(parts: Iterable[str], draft: Path, header: bytes = b"") -> Path:
    with draft.open("wb") as file:
        file.write(header)
        for part in parts:
            storage.copy_into(file, part)
    return draft


def reject_line(reject: Reject) -> bytes:
    file, line = split_place(reject.place)
    record = as_json({"file": file, "line": line, "reason": reject.reason})
    return f"{record}\n".encode(errors="backslashreplace")
