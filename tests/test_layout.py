import ast
import subprocess
import sys
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import amxsmall

ORDER = "kernels autograd rows text model training tasks stages lab corpus teacher recipes serve cli".split()  # noqa: SIM905
ROOT = Path(amxsmall.__file__).parent


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_a_package_imports_only_from_those_before_it():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == set(ORDER)
    for place, package in enumerate(ORDER):
        later = tuple(f"amxsmall.{name}." for name in ORDER[place + 1 :])
        for path in (ROOT / package).rglob("*.py"):
            assert [name for name in imports(path) if f"{name}.".startswith(later)] == [], path


def imports_between_parts(package):
    """Each module or subpackage of this package, with the others that it imports."""
    prefix, graph = ".".join(package.relative_to(ROOT.parent).parts) + ".", {}
    for path in package.rglob("*.py"):
        part = path.relative_to(package).parts[0].removesuffix(".py")
        inside = {
            name.removeprefix(prefix).split(".")[0] for name in imports(path) if name.startswith(prefix)
        }
        graph.setdefault(part, set()).update(inside - {part})
    return graph


def test_the_parts_of_a_package_never_import_one_another_in_a_cycle():
    assert imports_between_parts(ROOT / "tasks")["generation"] == {"answering", "shared"}
    for path in ROOT.glob("**/__init__.py"):
        TopologicalSorter(imports_between_parts(path.parent)).prepare()  # Its error names the cycle.


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for path in ROOT.rglob("*.py"):
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].append(path.relative_to(ROOT).as_posix())
    assert homes["Network"] == ["model/network.py"]
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}


def test_help_waits_for_no_heavy_import():
    script = "import sys; from amxsmall.cli.main import build_parser; build_parser(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numba", "scipy"} & set(loaded)


def test_the_demo_needs_only_the_four_dependencies():
    extras = "sklearn pandas pyarrow zstandard dask matplotlib onnxruntime onnx tokenizers safetensors torch"
    script = f"""
import sys

class Refusing:
    def find_spec(name, *_):
        if name in {extras.split()}:
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Refusing)
from amxsmall.cli.main import main
sys.exit(main(["demo"]))
"""
    shown = subprocess.check_output([sys.executable, "-c", script], text=True, stderr=subprocess.STDOUT)
    assert shown.index("de  Mein Paket") < shown.index("Training on")
    assert "please look into it.\n  billing" in shown
    assert "date: Thursday" in shown
