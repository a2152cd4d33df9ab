"""What a user can say about how files are to be read."""

from dataclasses import dataclass

from amxsmall.errors import UsageError

FORMATS = ("csv", "tsv", "jsonl", "json", "text", "document", "parquet", "wet")
MAX_ROW_CHARACTERS = 64_000_000


def check_kind(name: str, value: object, kind: type, *, optional: bool = False) -> None:
    """For settings that come from Python, with no parser of flags before them."""
    if not (isinstance(value, kind) or (optional and value is None)):
        raise UsageError(f"{name} must be of type {kind.__name__}, not {value!r:.40}.")


@dataclass(frozen=True)
class ReadOptions:
    """A setting left as None is taken from each file's name or first lines."""

    encoding: str = "utf-8"
    delimiter: str | None = None
    format: str | None = None
    header_line: int | None = None
    has_flags: bool = True  # Whether the user can set these, and name fields, on the command line.
    partitions: bool = True  # Whether folders such as lang=en give a Parquet file a column.

    def __post_init__(self) -> None:
        check_kind("encoding", self.encoding, str)
        check_kind("delimiter", self.delimiter, str, optional=True)
        check_kind("header_line", self.header_line, int, optional=True)
        check_kind("partitions", self.partitions, bool)
        if self.delimiter in ("tab", r"\t"):
            object.__setattr__(self, "delimiter", "\t")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise UsageError(f"--encoding {self.encoding} is unknown. Try cp1252 or utf-16.") from None
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise UsageError(f"--delimiter takes one character, such as ';', or tab, not {self.delimiter!r}.")
        if self.format is not None and self.format not in FORMATS:
            raise UsageError(f"--format takes one of {', '.join(FORMATS)}, not {self.format!r}.")
        if self.header_line is not None and self.header_line < 1:
            raise UsageError("--header-line counts lines from 1.")

    def flags(self) -> dict[str, object]:
        """The settings that shape a run's rows, by flag, as JSON gives them back."""
        return {
            "--format": self.format,
            "--encoding": self.encoding,
            "--delimiter": self.delimiter,
            "--header-line": self.header_line,
            "--no-partitions": not self.partitions,
        }

    def advice(self, with_flags: str) -> str:
        """What a message tells the user to do: `with_flags`, if there are any."""
        if self.has_flags:
            return with_flags
        return "No flag applies to this file: save it as UTF-8 .csv or .jsonl, with nothing above the header"


DEFAULTS = ReadOptions()
# For a file that no flag describes, such as a recipe's source. No message about it suggests one.
NO_FLAGS = ReadOptions(has_flags=False)
