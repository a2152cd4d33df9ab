"""ReadOptions: what a user can say about how files are to be read."""

from dataclasses import dataclass

from amxsmall.checks import BOOLEAN, COUNT, STRING, STRINGS, check_fields, one_of, optional
from amxsmall.errors import UsageError

FORMATS = (
    "csv",
    "tsv",
    "jsonl",
    "json",
    "text",
    "document",
    "parquet",
    "wet",
    "xlsx",
    "conll",
    "fasttext",
    "folders",
)
QUOTINGS = ("double", "backslash", "none")
OFFSETS = ("characters", "inclusive", "utf16", "utf8", "crlf")
MAX_ROW_CHARACTERS = 64_000_000


@dataclass(frozen=True)
class ReadOptions:
    """A setting left as None is taken from each file's name or first lines."""

    encoding: str = "utf-8"
    delimiter: str | None = None
    format: str | None = None
    header_line: int | None = None
    has_flags: bool = True  # Whether the user can set these, and name fields, on the command line.
    partitions: bool = True  # Whether folders such as lang=en give a Parquet file a column.
    columns: tuple[str, ...] | None = None  # Of a table with no header, or in the place of `header_line`.
    quoting: str | None = None
    sheet: str | None = None
    with_source: bool = False

    # These concern only the rows that a model learns from or is scored on.
    label_columns: tuple[str, ...] | None = None
    label_separator: str | None = None
    label_names: tuple[str, ...] | None = None
    offsets: str | None = None

    def __post_init__(self) -> None:
        self._check_types()
        if self.delimiter in ("tab", r"\t"):
            object.__setattr__(self, "delimiter", "\t")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise UsageError(f"--encoding {self.encoding} is unknown. Try cp1252 or utf-16.") from None
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise UsageError(f"--delimiter takes one character, such as ';', or tab, not {self.delimiter!r}.")
        if self.label_separator == "":
            raise UsageError("--label-separator takes what stands between labels, such as ';', or none.")

    def _check_types(self) -> None:
        check_fields(
            self,
            encoding=STRING,
            delimiter=optional(STRING),
            format=optional(one_of(*FORMATS)),
            header_line=optional(COUNT),
            partitions=BOOLEAN,
            quoting=optional(one_of(*QUOTINGS)),
            sheet=optional(STRING),
            with_source=BOOLEAN,
            label_separator=optional(STRING),
            offsets=optional(one_of(*OFFSETS)),
        )
        for name in "columns", "label_columns", "label_names":
            if (names := getattr(self, name)) is None:
                continue
            if not (isinstance(names, list | tuple) and STRINGS.allows(names) and any(names)):
                raise UsageError(f"--{name.replace('_', '-')} takes a list of names, not {names!r:.40}.")
            object.__setattr__(self, name, tuple(names))

    def flags(self) -> dict[str, object]:
        """The settings that shape a run's rows, by flag, as JSON gives them back."""
        return {
            "--format": self.format,
            "--encoding": self.encoding,
            "--delimiter": self.delimiter,
            "--header-line": self.header_line,
            "--no-partitions": not self.partitions,
            "--columns": self.columns and list(self.columns),
            "--quoting": self.quoting,
            "--sheet": self.sheet,
            "--with-source": self.with_source,
        }

    def advice(self, with_flags: str) -> str:
        """What a message tells the user to do: `with_flags`, if there are any."""
        if self.has_flags:
            return with_flags
        return "No flag applies to this file: save it as UTF-8 .csv or .jsonl, with nothing above the header"


DEFAULTS = ReadOptions()
# For a file that no flag describes, such as a recipe's source. No message about it suggests one.
NO_FLAGS = ReadOptions(has_flags=False)
