"""Against a real scheduler and two real workers, all on 127.0.0.1."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from amxsmall.corpus.cluster import DaskPool
from amxsmall.errors import AmxsmallError
from tests.corpus.stand_in import ROOT, FirstWord, rows_saved, run, visible_files, wait_for, write_corpus

distributed = pytest.importorskip("distributed")


@pytest.fixture
def cluster(tmp_path):
    processes = []

    def start(*arguments):
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *map(str, arguments), *local]
        environment = os.environ | {"PYTHONPATH": str(ROOT), "DASK_TEMPORARY_DIRECTORY": str(tmp_path)}
        processes.append(subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL))

    try:
        card = tmp_path / "scheduler.json"
        start("scheduler", "--port", 0, "--scheduler-file", card)
        wait_for(lambda: card.exists() and card.read_text().endswith("}"))
        address = json.loads(card.read_text())["address"]
        for threads in 2, 1:
            start("worker", address, "--nthreads", threads, "--no-nanny")
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def write_own_files(tmp_path, address, monkeypatch):
    """The workers have another current folder than this process."""
    for n in range(16):
        write_corpus(tmp_path / f"many/{n}.jsonl", 120, bad_every=100)
    settings = {"where": "id > 9", "split_by": "predicted_label"}
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path)
        local = run("many", "local/kept/", dropped="local/rest/", **settings)
        patch.setattr("amxsmall.corpus.sinks.FileSink.write", None)  # In this process only.
        assert (
            run("many", "own/kept/", dropped="own/rest/", scheduler=address, **settings).totals
            == local.totals
        )
    assert visible_files(tmp_path / "own") == visible_files(tmp_path / "local")


def test_a_cluster_that_writes_its_own_files_and_loses_one_worker_then_the_other_then_its_scheduler(
    tmp_path, cluster, monkeypatch
):
    address, (scheduler, *workers) = cluster
    monkeypatch.setattr("amxsmall.corpus.cluster.POLL_SECONDS", 0.1)
    with closing(DaskPool(None, address)) as pool:
        assert pool.count == 3
    write_own_files(tmp_path, address, monkeypatch)
    corpus = write_corpus(tmp_path / "in.jsonl", 4000, bad_every=900)
    local = run(corpus, tmp_path / "local.csv")

    def run_and_kill(process, out):
        before = rows_saved(out)
        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(run, corpus, out, FirstWord(pause=0.03), scheduler=address)
            wait_for(lambda: running.done() or rows_saved(out) > before + 300)
            assert not running.done(), running.result()
            process.kill()
            return running.result()

    assert run_and_kill(workers[0], tmp_path / "one.csv").totals == local.totals
    assert (tmp_path / "one.csv").read_bytes() == (tmp_path / "local.csv").read_bytes()

    monkeypatch.setattr("amxsmall.corpus.cluster.NO_WORKERS_SECONDS", 0.5)
    with pytest.raises(AmxsmallError, match="every worker is gone"):
        run_and_kill(workers[1], tmp_path / "none.csv")

    monkeypatch.setattr("amxsmall.corpus.cluster.CONNECT_SECONDS", 2)
    monkeypatch.setattr("amxsmall.corpus.units.Unit.settle_headers", lambda *_: scheduler.kill())
    with pytest.raises(AmxsmallError, match="The cluster failed"):
        run(corpus, tmp_path / "orphan.jsonl", scheduler=address)
    with pytest.raises(AmxsmallError, match="no Dask scheduler answers"):
        run(corpus, tmp_path / "orphan.jsonl", scheduler=address)
