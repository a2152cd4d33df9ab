"""The journal: a cache of the teacher's replies on disk, so that a resumed run pays for none twice."""

import hashlib
import json
import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from amxsmall.corpus.checkpoints import refuse_newer
from amxsmall.errors import UsageError
from amxsmall.teacher.client import ChatReply

FORMAT_VERSION = 1  # Also covers what goes into each digest.


class Entry(NamedTuple):
    reply: ChatReply
    settings: str  # A digest of the settings that it was asked with.


def journal_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


class Journal:
    """JSON Lines: the run's identity, then a reply a line. The caller holds the folder's lock.

    `identity` holds all that defines the job. Replies are not reused if any of it has changed.
    """

    def __init__(self, path: Path, identity: dict[str, Any], restart: bool) -> None:
        header = {"format_version": FORMAT_VERSION} | {
            name: journal_digest(part) for name, part in identity.items()
        }
        stored_header, records = ({}, []) if restart or not path.exists() else _read(path)
        self.entries = {
            record["question"]: Entry(
                ChatReply(record["content"], record["finish_reason"]), record["settings"]
            )
            for record in records
        }
        changed = [name for name in header if stored_header.get(name) != header[name]]
        if self.entries and changed:
            raise UsageError(
                f"{path} holds {len(self.entries):,} replies from a run that differs in "
                f"{', '.join(changed)}. Repeat that run's flags, write elsewhere, or discard the replies "
                "with --restart."
            )
        self._path, self._header, self._lock = path, header, threading.Lock()
        self._file: IO[bytes] | None = None

    def add(self, question: str, entry: Entry) -> None:
        record = {
            "question": question,
            "settings": entry.settings,
            "content": entry.reply.content,
            "finish_reason": entry.reply.finish_reason,
        }
        with self._lock:
            # Not before there is a reply, so that a mistyped --restart costs nothing.
            self._file = self._file or self._path.open("ab" if self.entries else "wb")
            header = "" if self.entries else json.dumps(self._header)
            # With the line break first, a line that a kill left unfinished cannot spoil this one.
            self._file.write(f"{header}\n{json.dumps(record)}".encode())
            self._file.flush()
            os.fsync(self._file.fileno())
            self.entries[question] = entry

    def close(self) -> None:
        if self._file:
            self._file.close()


def _read(path: Path) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The header and the replies, without any line that a kill left unfinished."""
    lines = []
    for line in path.read_bytes().splitlines():
        with suppress(ValueError):
            lines.append(json.loads(line))
    header = lines[0] if lines else {}
    refuse_newer(path, header.get("format_version", FORMAT_VERSION), FORMAT_VERSION)
    return header, [record for record in lines if "question" in record]
