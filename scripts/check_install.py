"""Install amxsmall in a new venv outside the checkout, and see that it works with four dependencies.

wheel    build a wheel, and install it
sdist    build a source archive, and install it
git      install from a git URL
oldest   install a wheel beside the oldest dependencies that setup.cfg allows, under its oldest Python
"""

import argparse
import configparser
import json
import os
import platform
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parents[1]
WAYS = ("wheel", "sdist", "git", "oldest")
PACKAGES = {"amxsmall", "numpy", "numba", "llvmlite", "scipy", "tqdm"}  # llvmlite is Numba's own.
# PYTHONPATH and its kin could bring in the checkout, and git's variables could point at its repository.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_"))}
LIST_PACKAGES = "import importlib.metadata as m\nfor d in m.distributions(): print(d.name, d.version)"
NOTE = "Please write to Maria Lopez at maria@example.org this week."
NEWS = ["The striker scored twice in the cup final.", "Parliament voted to dissolve the government."]
NOTICIAS = ["El equipo ganó el partido de fútbol.", "El parlamento votó contra el gobierno."]
PASSAGES = ["The lease was signed by Maria Lopez in 2019.", "It rained all day, and the river rose."]

EXTRAS_FOR_DEVELOPERS = {"test", "dev", "bench"}
NEEDING_AN_EXTRA = {
    "parquet": ["run language in.parquet -o out.jsonl", "run language in.txt -o out.parquet"],
    "zstd": ["run language in.jsonl.zst -o out.jsonl", "run language in.txt -o out.jsonl.zst"],
    "excel": ["train in.xlsx -o model"],
    "warc": ["run language in.warc.wet -o out.jsonl"],
    "remote": ["run language memory://in.jsonl -o out.jsonl", "run language in.txt -o memory://out/"],
    "cluster": ["run language in.txt -o out.jsonl --scheduler inproc://none"],
    "serve": ["serve language --warm-only"],
    "plot": ["roofline --plot out.png", "diagnose instruct --plot out.png"],
    "teacher": ["label in.txt -o out.jsonl --teacher owner/model"],
}
# Without its library, a file is read no further than this.
FILE_STARTS = {
    "in.parquet": b"PAR1",
    "in.jsonl.zst": b"\x28\xb5\x2f\xfd",
    "in.xlsx": b"PK\x03\x04",
    "in.warc.wet": b"WARC/1.0\r\n",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("ways", nargs="+", choices=WAYS)
    parser.add_argument("--python", default=sys.executable, help="to install under (default: this one)")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave each venv in FOLDER/WAY/venv")
    args = parser.parse_args()
    for way in args.ways:
        with tempfile.TemporaryDirectory() as temporary:
            work = (args.keep or Path(temporary)).resolve() / way
            require(
                not work.exists() and CHECKOUT not in work.parents, "a new folder outside the checkout", work
            )
            work.mkdir(parents=True)
            print(f"{way}: installing under {run(args.python, '--version')}", flush=True)
            venv = install(way, args.python, work)
            check_contents(venv)
            for check in check_demo, check_models, check_extras:
                check(Installed(venv))
            print(f"{way}: passed", flush=True)


def install(way: str, python: str, work: Path) -> Path:
    """The tools have a venv of their own, so that the one returned holds not even pip or setuptools."""
    pins = oldest_dependencies(python) if way == "oldest" else []
    repository, tools, venv = snapshot(work), work / "tools", work / "venv"
    run(python, "-m", "venv", tools)
    run(python, "-m", "venv", "--without-pip", venv)
    if way == "git":
        package = f"git+{repository.as_uri()}"
    else:
        run("git", "clone", repository, work / "source")
        run(tools / "bin/pip", "install", "build")
        kind = "--sdist" if way == "sdist" else "--wheel"
        run(tools / "bin/python", "-m", "build", kind, "--outdir", work / "dist", work / "source")
        (archive,) = (work / "dist").iterdir()
        print(f"  built {archive.name}, {archive.stat().st_size / 1e6:.1f} MB")
        package = str(archive)
    run(tools / "bin/pip", "--python", venv / "bin/python", "install", package, *pins)
    return venv


def snapshot(work: Path) -> Path:
    """A new repository of the checkout as it is now, without what .gitignore lists."""
    repository = work / "amxsmall.git"
    run("git", "init", "--bare", repository)
    git = ("git", "-C", CHECKOUT, "--git-dir", repository, "--work-tree", CHECKOUT)
    run(*git, "add", "--all")
    run(*git, "-c", "user.name=check", "-c", "user.email=", "commit", "--no-gpg-sign", "-nm", "Snapshot")
    return repository


def oldest_dependencies(python: str) -> list[str]:
    options = setup()["options"]
    floor, version = options["python_requires"].removeprefix(">="), run(python, "--version")
    require(version.startswith(f"Python {floor}."), f"Python {floor}, named with --python", version)
    return options["install_requires"].replace(">=", "==").split()


def check_contents(venv: Path) -> None:
    python = (venv / "bin/python", "-I", "-c")
    installed = sorted(run(*python, LIST_PACKAGES).lower().splitlines())
    require({line.split()[0] for line in installed} == PACKAGES, f"only {sorted(PACKAGES)}", installed)
    print(f"  installed {', '.join(installed)}")
    package = Path(run(*python, "import amxsmall; print(amxsmall.__file__)")).parent
    require(venv in package.parents, f"a package inside {venv}", package)
    if (sys.platform, platform.machine()) == ("linux", "x86_64"):
        library = package / "kernels/libamx.so"
        require(library.exists(), "the AMX library, which needs a C compiler", "none")
        run(*python, "import ctypes, sys; ctypes.CDLL(sys.argv[1]).amx_interface_version()", library)


class Installed:
    """The installed command, at work in a folder beside its venv."""

    def __init__(self, venv: Path) -> None:
        self.program, self.folder = venv / "bin/amxsmall", venv.parent

    def __call__(self, *words: str) -> Any:
        before = os.times()
        printed = run(self.program, *words, "--json", folder=self.folder)
        seconds = sum(os.times()[2:4]) - sum(before[2:4])
        print(f"  {' '.join(words[:2])} took {seconds:.1f} s of CPU", flush=True)
        return json.loads(printed)

    def rows(self, model: str, texts: Iterable[str], *flags: str) -> list[Any]:
        (self.folder / "in.txt").write_text("\n".join(texts), encoding="utf-8")
        self("run", model, "in.txt", "-o", "out.jsonl", *flags)
        return list(map(json.loads, (self.folder / "out.jsonl").read_text(encoding="utf-8").splitlines()))


def check_demo(amxsmall: Installed) -> None:
    parcel, bill, *_ = amxsmall("demo")["predictions"]
    labels = [parcel["predicted_label"], bill["predicted_label"]]
    require(labels == ["delivery", "billing"], "the labels delivery and billing", labels)
    spans = {span["label"]: span["text"] for span in parcel["predicted_spans"]}
    require(spans.get("date") == "Thursday", "the date Thursday", spans)
    samples, copied = CHECKOUT / "amxsmall/samples", amxsmall("samples", "samples")["files"]
    expected = sorted(path.relative_to(samples).as_posix() for path in samples.rglob("*") if path.is_file())
    require(copied == expected, expected, copied)


def check_models(amxsmall: Installed) -> None:
    def column(model: str, texts: Iterable[str], *flags: str) -> list[Any]:
        return [row["found"] for row in amxsmall.rows(f"found={model}", texts, *flags)]

    letter = ("When was the letter signed?", "--context", "Ada signed the letter in 1843.", "--no-abstain")
    found_and_right = {
        "base": (column("base", NEWS, "--labels", "sport,politics"), ["sport", "politics"]),
        "multilingual": (
            column("multilingual", NOTICIAS, "--labels", "sport,politics"),
            ["sport", "politics"],
        ),
        "language": (column("language", [NOTE, "Завтра утром мы поедем в город."]), ["en", "ru"]),
        "entities": (column("entities", [NOTE])[0][0]["text"], "Maria Lopez"),
        "pii": (re.findall("Lopez|example", json.dumps(amxsmall.rows("pii", [NOTE], "--redact"))), []),
        "qa": (column("qa", PASSAGES, "--question", "Who signed the lease?"), ["Maria Lopez", None]),
        "instruct": (amxsmall("generate", "instruct", *letter)["text"], "1843"),
    }
    shipped = {card.parent.name for card in CHECKOUT.glob("amxsmall/shipped/*/README.md")}
    require(found_and_right.keys() == shipped, f"a check of each of {sorted(shipped)}", list(found_and_right))
    for model, (found, right) in found_and_right.items():
        require(found == right, f"{right} from {model}", found)


def check_extras(amxsmall: Installed) -> None:
    """No extra is installed, so each of these commands must end in one line that says how to get it."""
    extras = set(setup()["options.extras_require"]) - EXTRAS_FOR_DEVELOPERS
    require(
        NEEDING_AN_EXTRA.keys() == extras, f"a command for each of {sorted(extras)}", list(NEEDING_AN_EXTRA)
    )
    (amxsmall.folder / "in.txt").write_text(NOTE, encoding="utf-8")
    for name, start in FILE_STARTS.items():
        (amxsmall.folder / name).write_bytes(start)
    for extra, commands in NEEDING_AN_EXTRA.items():
        advice = f'pip install ".[{extra}]"'
        for command in commands:
            done = attempt(amxsmall.program, *command.split(), folder=amxsmall.folder)
            is_clear = done.stderr.endswith(f"{advice}\n") and "Traceback" not in done.stderr
            require(done.returncode == 1 and is_clear, f"{advice} from `{command}`", done.stderr)
    print(f"  each of {len(extras)} missing extras gave its install command")


def setup() -> configparser.ConfigParser:
    parser = configparser.ConfigParser()
    parser.read(CHECKOUT / "setup.cfg", encoding="utf-8")
    return parser


def attempt(*words: str | Path, folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(words, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)


def run(*words: str | Path, folder: Path | None = None) -> str:
    """What the command prints. Its messages are shown only if it fails."""
    done = attempt(*words, folder=folder)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}Failed: {shlex.join(map(str, words))}")
    return done.stdout.strip()


def require(holds: bool, expected: object, found: object) -> None:
    if not holds:
        sys.exit(f"Failed: expected {expected}, and found {found}")


if __name__ == "__main__":
    main()
