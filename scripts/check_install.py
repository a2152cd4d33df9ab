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
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parents[1]
WAYS = ("wheel", "sdist", "git", "oldest")
PACKAGES = {"amxsmall", "numpy", "numba", "llvmlite", "scipy", "tqdm"}  # llvmlite is Numba's own.
# PYTHONPATH and its kin could bring in the checkout, and git's variables could point at its repository.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_"))}
LIST_PACKAGES = "import importlib.metadata as m\nfor d in m.distributions(): print(d.name, d.version)"
NOTES = ["Please write to Maria Lopez at maria@example.org this week.", "Завтра утром мы поедем в город."]
PASSAGES = {
    "The lease was signed by Maria Lopez in 2019.": "Maria Lopez",
    "It rained all day, and the river rose.": None,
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
            check_commands(venv)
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
    setup = configparser.ConfigParser()
    setup.read(CHECKOUT / "setup.cfg", encoding="utf-8")
    floor, version = setup["options"]["python_requires"].removeprefix(">="), run(python, "--version")
    require(version.startswith(f"Python {floor}."), f"Python {floor}, named with --python", version)
    return setup["options"]["install_requires"].replace(">=", "==").split()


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


def check_commands(venv: Path) -> None:
    def amxsmall(*words: str | Path) -> Any:
        before = os.times()
        printed = run(venv / "bin/amxsmall", *words, "--json", folder=venv.parent)
        seconds = sum(os.times()[2:4]) - sum(before[2:4])
        print(f"  {words[0]} took {seconds:.1f} s of CPU", flush=True)
        return json.loads(printed)

    parcel, bill, *_ = amxsmall("demo")["predictions"]
    labels = [parcel["predicted_label"], bill["predicted_label"]]
    require(labels == ["delivery", "billing"], "the labels delivery and billing", labels)
    spans = {span["label"]: span["text"] for span in parcel["predicted_spans"]}
    require(spans.get("date") == "Thursday", "the date Thursday", spans)

    passages, output = venv.parent / "passages.txt", venv.parent / "answers.jsonl"
    passages.write_text("\n".join(PASSAGES), encoding="utf-8")
    amxsmall("run", "qa", passages, "--question", "Who signed the lease?", "-o", output)
    rows = map(json.loads, output.read_text(encoding="utf-8").splitlines())
    answers = {row["text"]: row["predicted_answer"] for row in rows}
    require(answers == PASSAGES, PASSAGES, answers)

    notes = venv.parent / "notes.txt"
    notes.write_text("\n".join(NOTES), encoding="utf-8")
    amxsmall(
        "run",
        "lang=language,names=entities,vector=multilingual",
        notes,
        "-o",
        output := notes.with_suffix(".jsonl"),
    )
    english, russian = map(json.loads, output.read_text(encoding="utf-8").splitlines())
    found = [english["lang"], russian["lang"], english["names"][0]["text"], len(russian["vector"])]
    require(found == ["en", "ru", "Maria Lopez", 128], "en, ru, Maria Lopez and 128 channels", found)
    amxsmall("run", "pii", notes, "-o", output := notes.with_name("redacted.jsonl"), "--redact")
    redacted = output.read_text(encoding="utf-8")
    require("Lopez" not in redacted and "example.org" not in redacted, "no name or address", redacted)

    asked = ("When was the letter signed?", "--context", "Ada signed the letter in 1843.", "--no-abstain")
    answer = amxsmall("generate", "instruct", *asked)["text"]
    require(answer == "1843", "the answer 1843", answer)


def run(*words: str | Path, folder: Path | None = None) -> str:
    """What the command prints. Its messages are shown only if it fails."""
    done = subprocess.run(words, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}Failed: {shlex.join(map(str, words))}")
    return done.stdout.strip()


def require(holds: bool, expected: object, found: object) -> None:
    if not holds:
        sys.exit(f"Failed: expected {expected}, and found {found}")


if __name__ == "__main__":
    main()
