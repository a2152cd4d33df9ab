"""What a run with a teacher writes: its rows, its rejects, and the replies that let it resume."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, Any

from amxsmall.corpus.checkpoints import lock
from amxsmall.corpus.outputs import (
    check_installed,
    file_behind,
    names_a_folder,
    refuse_overwriting,
    rejects_beside,
)
from amxsmall.errors import UsageError, import_extra
from amxsmall.files import naming_a_full_disk, replacing
from amxsmall.rows.locations import is_url
from amxsmall.rows.paths import STANDARD_STREAM, find_files
from amxsmall.rows.row import Row
from amxsmall.rows.writer import OutputFormat, as_json
from amxsmall.teacher.asking import ChatTeacher
from amxsmall.teacher.client import ChatClient
from amxsmall.teacher.journal import Journal
from amxsmall.teacher.settings import TeacherSettings


class TeacherOutput:
    """The output of any teacher, on a server or here."""

    def __init__(self, teacher_name: str, output: str, rejects: IO[bytes]) -> None:
        self.teacher_name, self.output, self.format = teacher_name, output, OutputFormat.of(output)
        self.rows: list[dict[str, Any]] = []
        self.label_counts: Counter[str] = Counter()
        self._rejects, self._rejected = rejects, 0

    def keep(self, fields: dict[str, Any], origin: str) -> None:
        self.rows.append(fields | {"origin": origin, "teacher": self.teacher_name})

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
        return {
            "rows": len(self.rows),
            "wanted": wanted,
            "rejected": self._rejected,
            "rejects_file": str(rejects_path) if self._rejected else None,
            "label_counts": dict(self.label_counts.most_common()),
            **figures,
        }

    def _write_rows(self, path: Path) -> None:
        if self.format.name == "parquet":
            table = import_extra("pyarrow", "parquet").Table.from_pylist(self.rows)
            import_extra("pyarrow.parquet", "parquet").write_table(table, path, compression="zstd")
        else:
            columns, rows = list(self.rows[0]), [Row(fields, "") for fields in self.rows]
            path.write_bytes(self.format.header(columns) + self.format.encode(rows, columns, {}))


class ChatOutput(TeacherOutput):
    """The output of a teacher on a server, with what it cost."""

    def __init__(self, teacher: ChatTeacher, output: str, rejects: IO[bytes]) -> None:
        super().__init__(teacher.client.settings.model, output, rejects)
        self.teacher = teacher

    def finish(self, wanted: int, **figures: Any) -> dict[str, Any]:
        client, counts = self.teacher.client, self.teacher.counts
        costs = {name: counts[name] for name in ("reused_replies", "prompt_tokens", "completion_tokens")}
        return super().finish(
            wanted, requests=client.requests, **costs, stop_reason=client.stop_reason, **figures
        )


@contextmanager
def open_chat_output(
    output: str, inputs: Sequence[str], settings: TeacherSettings, identity: dict[str, Any]
) -> Iterator[ChatOutput]:
    client, identity = ChatClient(settings), {"--model": settings.model, **identity}
    with journal_and_rejects(output, inputs, identity, settings.restart) as (journal, rejects):
        yield ChatOutput(ChatTeacher(client, journal), output, rejects)


@contextmanager
def journal_and_rejects(
    output: str, inputs: Sequence[str], identity: dict[str, Any], restart: bool
) -> Iterator[tuple[Journal, IO[bytes]]]:
    """Finds every fault that it can before the teacher is asked. `inputs` are all the files to be read."""
    if output == STANDARD_STREAM or names_a_folder(output):
        raise UsageError(f"-o {output}: name a file, such as rows.jsonl. The replies are kept beside it.")
    if is_url(output):
        raise UsageError("-o names a URL. Name a local file, since the replies are kept beside it.")
    path, format = file_behind(output), OutputFormat.of(output)
    check_installed(format)
    refuse_overwriting([path, rejects_beside(output)], inputs, find_files(inputs, any_extension=True))
    state = path.with_name(f".{path.name}.teacher")
    replies = state / "replies.jsonl"
    with (
        naming_a_full_disk(state),
        lock(state, output),
        closing(Journal(replies, identity, restart)) as journal,
        tempfile.TemporaryFile(dir=state) as rejects,
    ):
        try:
            yield journal, rejects
        finally:
            if not replies.exists():
                shutil.rmtree(state, ignore_errors=True)
