"""Signals and full disks, which `main` handles for every command."""

import errno
import os
import signal
import subprocess
import sys
import time

import pytest

from amxsmall.cli import info
from amxsmall.cli.main import main
from amxsmall.cli.report import Report
from amxsmall.files import replacing
from tests.corpus.stand_in import rows_saved, start, wait_for, write_corpus


def terminate():
    assert callable(signal.getsignal(signal.SIGTERM)), "it would end the tests"
    signal.raise_signal(signal.SIGTERM)


def terminate_twice():
    try:
        terminate()
    finally:
        terminate()
        print("cleaned up")


def terminate_in_a_finalizer():
    class Doomed:
        def __del__(self):
            terminate()

    Doomed()
    time.sleep(30)


def terminate_in_a_kernel():
    try:
        terminate()
    except KeyboardInterrupt as error:
        raise SystemError("returned a result with an exception set") from error


@pytest.mark.parametrize("end", [terminate, terminate_twice, terminate_in_a_finalizer, terminate_in_a_kernel])
def test_sigterm_is_quiet_and_leaves_no_draft(end, tmp_path, monkeypatch, capsys):
    def execute(args):
        with replacing(tmp_path / "model") as draft:
            draft.mkdir()
            end()

    monkeypatch.setattr(info, "execute", execute)
    assert main(["info"]) == 143
    assert capsys.readouterr() == ("cleaned up\n" * (end is terminate_twice), "amxsmall: interrupted\n")
    assert os.listdir(tmp_path) == [] and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_sigterm_ends_the_workers_of_a_run(tmp_path):
    psutil = pytest.importorskip("psutil")
    corpus, out = write_corpus(tmp_path / "in.jsonl", 3000), tmp_path / "out.jsonl"
    with start(corpus, "-o", out, "--workers", 2, "--text", "text", pause=0.5) as run:
        wait_for(lambda: rows_saved(out))
        workers = psutil.Process(run.pid).children()
        run.terminate()
        assert (run.communicate()[1], run.returncode) == (b"amxsmall: interrupted\n", 143)
    assert len(workers) == 2 and not any(map(psutil.Process.is_running, workers))


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_standard_output_is_named(monkeypatch, capsys):
    monkeypatch.setattr(info, "execute", lambda args: Report({}, "text"))
    with open("/dev/full", "w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        assert main(["info"]) == 1
    assert capsys.readouterr().err == f"amxsmall: standard output: {os.strerror(errno.ENOSPC)}\n"


def test_a_command_can_set_the_threads_before_numpy_loads():
    script = """
import sys
from amxsmall.cli import info, main
info.execute = lambda args: sys.exit("numpy" in sys.modules)
main.main(["info"])
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
