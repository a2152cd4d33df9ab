"""The disk cache, seen from fresh processes that call a tiny kernel."""

import logging
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from importlib import import_module
from logging.handlers import BufferingHandler
from pathlib import Path

import pytest
from numba.core import config
from numba.core.compiler_lock import global_compiler_lock

from amxsmall.kernels.jit import kernel

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="forks"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]

SOURCES = {
    "sizes": "SCALE = 2\nSHIFT = 0\nBIAS = 0\n",
    "unrelated": "GREETING = 'hello'\n",
    "helpers": """
from numba.extending import overload
from amxsmall.kernels.jit import inlined
from sizes import BIAS, SCALE

@inlined
def scaled(x):
    return x * SCALE

def biased(x): ...

@overload(biased)
def choose(x):
    return lambda x: x + BIAS
""",
    "tiny": """
import sizes
from amxsmall.kernels.jit import kernel
from helpers import biased, scaled
from unrelated import GREETING

@kernel
def affine(x):
    return biased(scaled(x)) + sizes.SHIFT

def adder(step):
    @kernel
    def add(x):
        return x + step
    return add
""",
}


@pytest.fixture(scope="module", autouse=True)
def warm_compiler():
    """Children inherit Numba's tables, which take longer to load than these kernels to compile."""
    kernel(lambda: 0).targetctx.refresh()


@pytest.fixture(autouse=True)
def install(tmp_path, monkeypatch):
    for folder in "install", "home", "temp":
        (tmp_path / folder).mkdir()
    for name, source in SOURCES.items():
        (tmp_path / "install" / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path / "install")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(config, "CACHE_DIR", "")
    monkeypatch.setattr(config, "reload_config", lambda: None)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    return tmp_path / "install"


def in_children(function, arguments):
    with multiprocessing.get_context("fork").Pool(len(arguments), maxtasksperchild=1) as pool:
        return pool.map_async(function, arguments, chunksize=1).get(timeout=120)


def call_affine(x):
    affine = import_module("tiny").affine
    return affine(x), "loaded" if affine.stats.cache_hits else "compiled"


def run(child=call_affine):
    return in_children(child, [10])[0]


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def make_unwritable(*folders):
    """A file in the folder's place stops even root, whom permissions do not."""
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
        folder.touch()


def test_file_times_comments_and_unrelated_modules_keep_the_cache(install):
    assert run() == (20, "compiled")
    edit(install / "unrelated.py", "hello", "goodbye")
    edit(install / "tiny.py", "import sizes", "# A new line.\nimport sizes")
    for source in install.glob("*.py"):
        os.utime(source, (0, 0))
    assert run() == (20, "loaded")


def test_a_change_to_anything_that_the_kernel_uses_recompiles_it(install):
    run()
    for module, old, new, expected in [
        ("sizes", "SCALE = 2", "SCALE = 3", 30),
        ("sizes", "SHIFT = 0", "SHIFT = 1", 31),
        ("sizes", "BIAS = 0", "BIAS = 100", 131),
        ("helpers", "x * SCALE", "x - SCALE", 108),
        ("tiny", "+ sizes", "- sizes", 106),
    ]:
        edit(install / f"{module}.py", old, new)
        assert run() == (expected, "compiled"), new


def test_a_damaged_file_heals(install):
    run()
    (stored,) = install.rglob("*.kernel")
    whole = stored.read_bytes()
    for damaged in b"", whole[: len(whole) // 2], whole[:999] + bytes([whole[999] ^ 1]) + whole[1000:]:
        stored.write_bytes(damaged)
        assert run() == (20, "compiled")
    assert run() == (20, "loaded")


def test_processes_that_start_together_each_get_their_own_signature():
    arguments = [3, 0.25, 1j, True] * 2
    expected = [6, 0.5, 2j, 2] * 2
    assert [result for result, _ in in_children(call_affine, arguments)] == expected
    assert in_children(call_affine, arguments) == [(result, "loaded") for result in expected]


def call_adder(step):
    return import_module("tiny").adder(step)(0)


def call_two_adders(x):
    add_one, add_two = map(import_module("tiny").adder, [1, 2])
    return kernel(lambda x: (add_one(x), add_two(x)))(x)


def test_closures_cached_by_different_processes_stay_apart():
    assert in_children(call_adder, [1]) + in_children(call_adder, [2]) == [1, 2]
    assert run(call_two_adders) == (11, 12)


@pytest.mark.parametrize("home_is_writable", [True, False])
def test_a_read_only_install_caches_in_a_private_folder(install, tmp_path, home_is_writable):
    make_unwritable(install / "__pycache__")
    folder = tmp_path / "home/.cache/amxsmall"
    if not home_is_writable:
        make_unwritable(tmp_path / "home")
        folder = tmp_path / f"temp/amxsmall-{os.getuid()}"
    assert [run(), run()] == [(20, "compiled"), (20, "loaded")]
    assert [path.parent for path in tmp_path.rglob("*.kernel")] == [folder]
    assert folder.stat().st_mode & 0o777 == 0o700


def test_a_folder_that_others_can_write_is_neither_read_nor_written(install, tmp_path):
    make_unwritable(install / "__pycache__", tmp_path / "home")
    run()
    (stored,) = tmp_path.rglob("*.kernel")
    before = stored.stat().st_ino
    stored.parent.chmod(0o777)
    assert run() == (20, "compiled")
    assert stored.stat().st_ino == before


def test_kernels_run_with_nowhere_to_write(install, tmp_path):
    make_unwritable(install / "__pycache__", tmp_path / "home", tmp_path / "temp")
    assert run() == (20, "compiled")


def test_numba_cache_dir_replaces_the_other_folders(tmp_path, monkeypatch):
    run()
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "chosen"))
    assert [run(), run()] == [(20, "compiled"), (20, "loaded")]


def call_affine_on_a_full_disk(x):
    resource = import_module("resource")
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    return call_affine(x)


def test_a_full_disk_fails_nothing_and_leaves_nothing(tmp_path):
    assert run(call_affine_on_a_full_disk) == (20, "compiled")
    assert {path.suffix for path in tmp_path.rglob("*") if path.is_file()} == {".py"}


def test_a_child_forked_during_a_compilation_can_compile():
    started = threading.Event()

    def compile_slowly():
        with global_compiler_lock:
            started.set()
            time.sleep(0.3)

    threading.Thread(target=compile_slowly).start()
    started.wait()
    assert run() == (20, "compiled")


def test_a_new_interpreter_finds_the_same_file(install, monkeypatch):
    """Addresses and string hashes differ there, and must not reach the key."""
    run()
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    code = "from tiny import affine; print(affine(10), len(affine.stats.cache_hits))"
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    assert subprocess.check_output([sys.executable, "-c", code], cwd=install).split() == [b"20", b"1"]


MOVES = {
    "a module": "sys.modules['numba.core.caching'] = None",
    "a name": "del numba.core.caching.NullCache",
    "a method": "del numba.core.compiler.CompileResult._rebuild",
    "an argument": "numba.core.compiler.CompileResult._reduce = lambda self, new: None",
}


def call_after_a_move(move):
    for name in "jit", "cache", "fingerprint", "internals":
        del sys.modules[f"amxsmall.kernels.{name}"]
    exec(f"import numba, sys; {MOVES[move]}", {})
    logging.getLogger("amxsmall").handlers = [kept := BufferingHandler(9)]
    return call_affine(10), call_adder(3), [record.getMessage() for record in kept.buffer]


@pytest.mark.parametrize("move", MOVES)
def test_kernels_run_with_one_warning_if_numba_moves_its_internals(move):
    run()
    [(affine, added, [warning])] = in_children(call_after_a_move, [move])
    assert (affine[0], added) == (20, 3) and "compiled at every start" in warning
