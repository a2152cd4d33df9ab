"""What a run with a teacher writes: its rows, its rejects, and the replies that let it resume."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, Any

from amxsmall.corpus.outputs import (
    check_installed,
    file_behind,
    names_a_folder,
    refuse_overwriting,
    rejects_beside,
)
from amxsmall.corpus.records import lock
from amxsmall.errors import UsageError, import_extra
from amxsmall.files import naming_a_full_disk, replacing
from amxsmall.rows.paths import STANDARD_STREAM, find_files
from amxsmall.rows.row import Row
from amxsmall.rows.writer import OutputFormat, as_json
from amxsmall.teacher.asking import Teacher
from amxsmall.teacher.client import ChatClient
from amxsmall.teacher.journal import Journal
from amxsmall.teacher.settings import TeacherSettings


class Harvest:
    def __init__(self, teacher: Teacher, output: str, format: OutputFormat, rejects: IO[bytes]) -> None:
        self.teacher, self.output, self.format = teacher, output, format
        self.rows: list[dict[str, Any]] = []
        self.label_counts: Counter[str] = Counter()
        self._rejects, self._rejected = rejects, 0

    def keep(self, fields: dict[str, Any], origin: str) -> None:
        self.rows.append(fields | {"origin": origin, "teacher": self.teacher.client.settings.model})

    def reject(self, **fields: Any) -> None:
        self._rejects.write(as_json(fields).encode(errors="backslashreplace") + b"\n")
        self._rejected += 1

    def finish(self, wanted: int, **figures: Any) -> dict[str, Any]:
        """Write the files, and give the run's figures. With no rows, an earlier output stays."""
        if self.rows:
            with replacing(Path(self.output)) as draft:
                self._write_rows(draft)
        rejects_path = rejects_beside(self.output)
        if self._rejected:
            with replacing(rejects_path) as draft, draft.open("wb") as file:
                self._rejects.seek(0)
                shutil.copyfileobj(self._rejects, file)
        else:
            rejects_path.unlink(missing_ok=True)
        client, counts = self.teacher.client, self.teacher.counts
        return {
            "rows": len(self.rows),
            "wanted": wanted,
            "rejected": self._rejected,
            "rejects_file": str(rejects_path) if self._rejected else None,
            "requests": client.requests,
            **{name: counts[name] for name in ("reused_replies", "prompt_tokens", "completion_tokens")},
            "label_counts": dict(self.label_counts.most_common()),
            "stop_reason": client.stop_reason,
            **figures,
        }

    def _write_rows(self, path: Path) -> None:
        if self.format.name == "parquet":
            table = import_extra("pyarrow", "parquet").Table.from_pylist(self.rows)
            import_extra("pyarrow.parquet", "parquet").write_table(table, path, compression="zstd")
        else:
            columns, rows = list(self.rows[0]), [Row(fields, "") for fields in self.rows]
            path.write_bytes(self.format.header(columns) + self.format.encode(rows, columns, {}))


@contextmanager
def harvesting(
    output: str, inputs: Sequence[str], settings: TeacherSettings, identity: dict[str, Any]
) -> Iterator[Harvest]:
    """Finds every fault that it can before a request is paid for. `inputs` are all the files to be read."""
    client = ChatClient(settings)
    if output == STANDARD_STREAM or names_a_folder(output):
        raise UsageError(f"-o {output}: name a file, such as rows.jsonl. The replies are kept beside it.")
    path, format = file_behind(output), OutputFormat.of(output)
    check_installed(format)
    refuse_overwriting([path, rejects_beside(output)], inputs, find_files(inputs, any_extension=True))
    state = path.with_name(f".{path.name}.teacher")
    replies = state / "replies.jsonl"
    with (
        naming_a_full_disk(state),
        lock(state, output),
        closing(Journal(replies, {"--model": settings.model, **identity}, settings.restart)) as journal,
        tempfile.TemporaryFile(dir=state) as rejects,
    ):
        try:
            yield Harvest(Teacher(client, journal), output, format, rejects)
        finally:
            if not replies.exists():
                shutil.rmtree(state, ignore_errors=True)
