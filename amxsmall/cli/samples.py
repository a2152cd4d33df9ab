"""Copy the sample files that the manual uses into a new folder."""

import argparse
from pathlib import Path

from amxsmall.cli.demo import SAMPLES
from amxsmall.cli.report import Report
from amxsmall.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="a folder that is new or empty")


def execute(args: argparse.Namespace) -> Report:
    folder: Path = args.folder
    if folder.exists() and any(folder.iterdir()):
        raise UsageError(f"{folder} is not empty. Name a new folder, so that nothing of yours is replaced.")
    names = sorted(path.relative_to(SAMPLES).as_posix() for path in SAMPLES.rglob("*") if path.is_file())
    for name in names:  # Not copytree, which would keep the permissions of a read-only install.
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes((SAMPLES / name).read_bytes())
    text = f"Copied {len(names)} files to {folder}. Its README.md describes them."
    return Report({"folder": str(folder), "files": names}, text)
