"""Which files a run writes, and which inputs go into each."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from amxsmall.corpus.inputs import Input
from amxsmall.corpus.settings import RunSettings
from amxsmall.errors import UsageError, import_extra
from amxsmall.rows.paths import STANDARD_STREAM, FileName
from amxsmall.rows.writer import OutputFormat


@dataclass
class Output:
    path: Path | None  # None is standard output.
    format: OutputFormat
    inputs: list[Input]
    columns: tuple[str, ...] | None = None  # The input fields to write. None is all that a row has.


@dataclass
class Destination:
    outputs: list[Output]
    rejects: Path | None  # None is standard error.
    state: Path | None  # The folder of unfinished work.
    is_folder: bool = False
    owns_rejects: bool = True  # Their name comes from the output's, and not from the user.

    @property
    def files(self) -> list[Path]:
        paths = [*(output.path for output in self.outputs), self.rejects]
        return [path for path in paths if path]


def plan_destination(
    out: str, everything: Sequence[Input], shard: list[Input], settings: RunSettings
) -> Destination:
    """`shard` is this run's part of `everything`."""
    extension = settings.output_format
    chosen = OutputFormat.of(f"--output-format *.{extension}") if extension else None
    if out == STANDARD_STREAM:
        if chosen and chosen.name == "parquet":
            raise UsageError("Parquet cannot be streamed to standard output. Give -o a file.")
        destination = Destination([Output(None, chosen or OutputFormat("jsonl"), shard)], None, None)
    elif names_a_folder(out):
        destination = _plan_folder(Path(out), everything, shard, chosen, settings.shard)
    else:
        path = file_behind(out)
        outputs = [Output(path, chosen or OutputFormat.of(out), shard)]
        destination = Destination(outputs, rejects_beside(out), path.with_name(f".{path.name}.run"))
    if settings.rejects:
        destination.rejects, destination.owns_rejects = Path(settings.rejects), False
    for format in {output.format for output in destination.outputs}:
        check_installed(format)
    return destination


def names_a_folder(out: str) -> bool:
    return out.endswith(("/", os.sep)) or os.path.isdir(out)


def file_behind(out: str) -> Path:
    """Renaming onto a link would replace the link, and not the file that it leads to."""
    return Path(out).resolve() if os.path.islink(out) else Path(out)


def rejects_beside(out: str) -> Path:
    return Path(f"{out}.rejects.jsonl")


def check_installed(format: OutputFormat) -> None:
    if format.name == "parquet":
        import_extra("pyarrow", "parquet")
    if format.compression == ".zst":
        import_extra("zstandard", "zstd")


def refuse_overwriting(outputs: Iterable[Path], names: Sequence[str], files: Sequence[str]) -> None:
    """`names` are the inputs as the user typed them, and `files` what they stand for."""
    read = set(map(_inode, files)) - {None}
    folders = [Path(name).resolve() for name in names if os.path.isdir(name)]
    written: set[Path] = set()
    for path in outputs:
        real = path.resolve()
        if _inode(path) in read:
            raise UsageError(f"{path} is both an input and an output. Write somewhere else.")
        if any(real.is_relative_to(folder) for folder in folders):
            raise UsageError(f"{path} is inside an input folder, so it would be read. Write somewhere else.")
        if real in written:
            raise UsageError(f"{path} would be written twice. Rename an input, or write to one file.")
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is not a regular file. For standard output, use -o -.")
        written.add(real)


def _plan_folder(
    folder: Path,
    everything: Sequence[Input],
    shard: list[Input],
    chosen: OutputFormat | None,
    numbers: tuple[int, int],
) -> Destination:
    suffix = "-{:05}-of-{:05}".format(*numbers) if numbers[1] > 1 else ""
    root = os.path.commonpath([os.path.dirname(os.path.abspath(input.path)) for input in everything])
    outputs, taken, owners = [], set(shard), dict[str, Input]()
    for input in everything:  # Names must differ across all the shards, not only within this one.
        name = FileName.of("stdin" if input.path == STANDARD_STREAM else os.path.relpath(input.path, root))
        kind = input.options.format or name.format
        format = chosen or OutputFormat(
            kind if kind in ("csv", "tsv", "parquet") else "jsonl", name.compression
        )
        extension = f".{format.name}{format.compression}"
        if (other := owners.setdefault(name.stem + extension, input)) is not input:
            raise UsageError(
                f"{other.path} and {input.path} would both be written to {folder / name.stem}{extension}. "
                "Rename one, or write to one file."
            )
        if input in taken:
            stem = name.stem + suffix if input.is_split else name.stem
            outputs.append(Output(folder / (stem + extension), format, [input]))
    rejects = folder / "_rejects" / f"rejects{suffix}.jsonl"
    return Destination(outputs, rejects, folder / f".run{suffix}", is_folder=True)


def _inode(path: str | Path) -> tuple[int, int] | None:
    """The same for every name of a file, links included."""
    try:
        status = os.fstat(0) if path == STANDARD_STREAM else os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
