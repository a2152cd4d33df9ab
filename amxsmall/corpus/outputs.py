"""Which files a run writes, and which inputs go into each."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from amxsmall.corpus.inputs import Input
from amxsmall.corpus.partitions import folder_for
from amxsmall.corpus.settings import RunSettings
from amxsmall.corpus.storage import absolute, exists, scratch_for
from amxsmall.errors import AmxsmallError, UsageError, import_extra
from amxsmall.rows.locations import STANDARD_STREAM, is_url, is_web, without_query
from amxsmall.rows.paths import FileName, Name, partitions_of
from amxsmall.rows.writer import OutputFormat


@dataclass(eq=False)
class Target:
    """A file to write, or with `split_by`, one of its name in the folder of each value."""

    folder: str
    name: str
    format: OutputFormat
    split_by: str | None = None
    columns: tuple[str, ...] | None = None  # The input fields to write. None is all that a row has.
    is_gathered: bool = False  # Several outputs add to it, so it is put together at the run's end.

    @classmethod
    def of(cls, path: str, format: OutputFormat | None = None) -> "Target":
        behind = path if is_url(path) else str(file_behind(path))
        return cls(*os.path.split(absolute(behind)), format or OutputFormat.of(path))

    @property
    def path(self) -> str:
        return os.path.join(self.folder, self.name)

    @property
    def partition_columns(self) -> list[str]:
        """Those that the folders above it give."""
        return list(partitions_of(self.name))

    def header(self, added: Iterable[str]) -> bytes:
        return self.format.header([*(self.columns or ()), *added])


@dataclass
class Output:
    inputs: list[Input]
    kept: Target
    dropped: Target | None = None

    @property
    def targets(self) -> list[Target]:
        return [self.kept, self.dropped] if self.dropped else [self.kept]


@dataclass
class Destination:
    outputs: list[Output]
    folder: str  # Where the kept rows go.
    state: str | None  # The folder that tells how far the run has come. Standard output has none.
    rejects: str | None  # None is standard error.
    is_folder: bool = False
    owns_rejects: bool = True  # Their name comes from the output's, and not from the user.
    dropped_file: Target | None = None
    dropped_folder: str | None = None

    @property
    def files(self) -> list[str]:
        """The paths to be written. For a split output, whose values are unknown, the one for null."""
        paths = [output.kept.path for output in self.outputs if self.state and not output.kept.split_by]
        for output in self.outputs:
            if field := output.kept.split_by:
                paths.append(os.path.join(self.folder, folder_for(field, None), output.kept.name))
            if output.dropped and self.dropped_folder:
                paths.append(output.dropped.path)
        if self.dropped_file:
            paths.append(self.dropped_file.path)
        return [*paths, self.rejects] if self.rejects else paths


def plan_destination(
    out: str, everything: Sequence[Input], shard: list[Input], settings: RunSettings, split_by: str | None
) -> Destination:
    """`shard` is this run's part of `everything`."""
    out, extension = _writable(out), settings.output_format
    chosen = OutputFormat.of(f"--output-format *.{extension}") if extension else None
    if split_by and (out == STANDARD_STREAM or (FileName.of(out).format and not names_a_folder(out))):
        raise UsageError("--split-by writes a folder for each value, so give -o a folder, such as out/.")
    if out == STANDARD_STREAM:
        if chosen and chosen.name == "parquet":
            raise UsageError("Parquet cannot be streamed to standard output. Give -o a file.")
        kept = Target("", out, chosen or OutputFormat("jsonl"))
        destination = Destination([Output(shard, kept)], "", None, None)
    elif split_by or names_a_folder(out):
        destination = _plan_folder(out, everything, shard, chosen, settings.shard, split_by)
    else:
        kept = Target.of(out, chosen)
        state = scratch_for(out) if is_url(out) else os.path.join(kept.folder, f".{kept.name}.run")
        destination = Destination([Output(shard, kept)], kept.folder, str(state), f"{out}.rejects.jsonl")
    if settings.rejects:
        destination.rejects, destination.owns_rejects = _writable(settings.rejects), False
        if is_url(destination.rejects) and not destination.state:
            raise UsageError("With -o -, rejects are written as they come, so give --rejects a local file.")
    if settings.dropped is not None:
        _plan_dropped(destination, _writable(settings.dropped))
    for format in {target.format for output in destination.outputs for target in output.targets}:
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


def refuse_overwriting(outputs: Iterable[Name], names: Sequence[str], files: Sequence[str]) -> None:
    """`names` are the inputs as the user typed them, and `files` what they stand for."""
    read = set(map(file_identity, files)) - {None}
    folders = tuple(_real(name).rstrip("/") + "/" for name in names if is_url(name) or os.path.isdir(name))
    written: set[str] = set()
    for path in map(str, outputs):
        real = _real(path)
        if file_identity(path) in read:
            raise UsageError(f"{path} is both an input and an output. Write somewhere else.")
        if real.startswith(folders):
            raise UsageError(f"{path} is inside an input folder, so it would be read. Write somewhere else.")
        if real in written:
            raise UsageError(f"{path} would be written twice. Rename an input, or write to one file.")
        if os.path.exists(path) and not os.path.isfile(path):
            raise UsageError(f"{path} is not a regular file. For standard output, use -o -.")
        written.add(real)


def refuse_splitting_over(folder: str, field: str, files: Sequence[str]) -> None:
    """Any file in a folder of the field's values may be replaced."""
    start = os.path.join(_real(folder), folder_for(field, None).partition("=")[0] + "=")
    for file in files:
        if _real(file).startswith(start):
            raise UsageError(f"{file} is an input, and lies where --split-by writes. Write somewhere else.")


def file_identity(path: str) -> tuple[int, int] | str | None:
    """The same for every name of a file, links included."""
    if is_url(path := path.removeprefix("file://")):
        return path
    try:
        status = os.fstat(0) if path == STANDARD_STREAM else os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _real(path: str) -> str:
    return path if is_url(path := path.removeprefix("file://")) else os.path.realpath(path)


def _writable(name: Name) -> str:
    """Some files are written only at the end of a run, which is too late to learn that they cannot be."""
    name = os.fspath(name).removeprefix("file://")
    if is_web(name):
        raise UsageError(
            f"{without_query(name)}: a web address can only be read. Write to disk or to a store."
        )
    if is_url(name):
        exists(name)  # Raises if the store is unknown, or does not let us in.
    elif name != STANDARD_STREAM:
        path = Path(name) if names_a_folder(name) else file_behind(name).parent
        nearest = next(folder for folder in (path, *path.parents) if os.path.exists(folder))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)) and not os.path.exists(name):
            raise AmxsmallError(f"{name}: {nearest} is not a folder that you can write to.")
    return name


def _plan_dropped(destination: Destination, name: str) -> None:
    if name == STANDARD_STREAM:
        raise UsageError("--dropped takes a file or a folder. To stream those rows, negate --where.")
    if not names_a_folder(name):
        destination.dropped_file = replace(Target.of(name), is_gathered=len(destination.outputs) != 1)
    elif destination.state:
        destination.dropped_folder = absolute(name)
    else:
        raise UsageError("With -o -, give --dropped a file.")
    for output in destination.outputs:
        kept = output.kept
        output.dropped = destination.dropped_file or Target(absolute(name), kept.name, kept.format)


def _plan_folder(
    out: str,
    everything: Sequence[Input],
    shard: list[Input],
    chosen: OutputFormat | None,
    numbers: tuple[int, int],
    split_by: str | None,
) -> Destination:
    suffix = "-{:05}-of-{:05}".format(*numbers) if numbers[1] > 1 else ""
    paths = [os.path.abspath(without_query(input.path)) for input in everything]
    root, folder = os.path.commonpath(list(map(os.path.dirname, paths))), absolute(out)
    outputs, taken, owners = [], set(shard), dict[str, Input]()
    for input, path in zip(everything, paths, strict=True):  # Names must differ across all the shards.
        name = FileName.of("stdin" if input.path == STANDARD_STREAM else os.path.relpath(path, root))
        kind = input.options.format or name.format
        format = chosen or OutputFormat(
            kind if kind in ("csv", "tsv", "parquet") else "jsonl", name.compression
        )
        extension = f".{format.name}{format.compression}"
        if (other := owners.setdefault(name.stem + extension, input)) is not input:
            raise UsageError(
                f"{without_query(other.path)} and {without_query(input.path)} would both be written to "
                f"{os.path.join(out, name.stem)}{extension}. Rename one, or write to one file."
            )
        if input in taken:
            stem = name.stem + suffix if input.is_split else name.stem
            outputs.append(Output([input], Target(folder, stem + extension, format, split_by)))
    rejects = os.path.join(out, "_rejects", f"rejects{suffix}.jsonl")
    return Destination(outputs, folder, os.path.join(folder, f".run{suffix}"), rejects, is_folder=True)
