"""Outputs in a store: fsspec's own in memory, and moto's S3 behind a relay on 127.0.0.1 that can fail."""

import shutil
import socket
import socketserver
import tempfile
import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest

from amxsmall import read_rows
from amxsmall.errors import AmxsmallError, DataError, UsageError
from amxsmall.rows.locations import filesystem
from tests.corpus.stand_in import FirstWord, run, text_number, visible_files, write_corpus

fsspec = pytest.importorskip("fsspec")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.chdir(tmp_path)
    return folder


@pytest.fixture
def memory():
    yield "memory://bucket"
    fsspec.filesystem("memory").store.clear()


class Relay(socketserver.BaseRequestHandler):
    """Once `cut_at` is being sent, it drops that connection and every later one, until it is mended."""

    def handle(self):
        line = self.server.line
        with socket.create_connection(line.address) as store, suppress(OSError):
            threading.Thread(target=self.answer, args=[store], daemon=True).start()
            while sent := self.request.recv(512):
                if line.is_down or (line.cut_at and line.cut_at in sent):
                    line.is_down = True
                    break
                store.sendall(sent)
            store.shutdown(socket.SHUT_RDWR)

    def answer(self, store):
        with suppress(OSError):
            while sent := store.recv(65536):
                self.request.sendall(sent)
            self.request.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def line(monkeypatch):
    s3fs = pytest.importorskip("s3fs")
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    relay = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay)
    relay.daemon_threads = True
    relay.line = SimpleNamespace(address=server.get_host_and_port(), cut_at=None, is_down=False)
    threading.Thread(target=relay.serve_forever, daemon=True).start()
    settings = {"endpoint_url": "http://{}:{}".format(*relay.server_address), "key": "a", "secret": "b"}
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    monkeypatch.setitem(
        fsspec.config.conf, "s3", settings | {"config_kwargs": {"retries": {"max_attempts": 0}}}
    )
    fsspec.filesystem("s3").mkdir("outputs")
    yield relay.line
    relay.shutdown()
    relay.server_close()
    server.stop()


def visible_objects(url):
    store, root = filesystem(url)
    store.invalidate_cache()
    names = (name.removeprefix(root) for name in store.find(root))
    return {name: store.cat_file(root + name) for name in names if "/." not in name}


def test_a_connection_that_drops_in_an_upload_and_another_machine_that_goes_on(tmp_path, line, scratch):
    for n, name in enumerate("abc"):
        write_corpus(tmp_path / f"in/{name}.jsonl", 60 + 10 * n, bad_every=50)
    settings = {"where": "id > 4", "split_by": "predicted_label"}
    local = run("in", "local/kept/", dropped="local/rest.csv", **settings)
    expected, settings["dropped"] = visible_files(tmp_path / "local"), "s3://outputs/rest.csv"

    line.cut_at = b'"id": 76'
    with pytest.raises(DataError, match=r"s3://outputs/kept/predicted_label=b/c\.jsonl: .*the connection"):
        run("in", "s3://outputs/kept/", **settings)
    line.cut_at, line.is_down = None, False
    shown = visible_objects("s3://outputs")
    assert len(shown) == 7 and shown.items() <= expected.items()

    shutil.rmtree(scratch)
    scratch.mkdir()
    resumed = run("in", "s3://outputs/kept/", **settings)
    assert (resumed.resumed_rows, resumed.totals) == (54 + 64, local.totals)
    assert visible_objects("s3://outputs") == expected
    assert resumed.rejects == "s3://outputs/kept/_rejects/rejects.jsonl"
    assert run("in", "s3://outputs/kept/", **settings).resumed_rows == local.totals.rows
    assert visible_files(scratch) == {}


@pytest.mark.parametrize("out", ["out.jsonl.gz", "out/"])
def test_the_same_machine_goes_on_from_inside_a_file(tmp_path, memory, out):
    run(corpus := write_corpus(tmp_path / "in.jsonl", 400, bad_every=150), f"local/{out}")
    with pytest.raises(AmxsmallError, match="told to fail"):
        run(corpus, f"{memory}/{out}", FirstWord(fail_on=text_number(350)))
    assert visible_objects(memory) == {}
    assert run(corpus, f"{memory}/{out}").resumed_rows > 200
    assert visible_objects(memory) == visible_files(tmp_path / "local")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.jsonl", "local", "tmp"]


def test_from_store_to_store_with_workers_that_cannot_reach_it_and_a_restart(tmp_path, memory):
    for name in "abcd":
        run(write_corpus(tmp_path / "seed.jsonl", 50), f"{memory}/in/{name}.csv", prefix="old_")
    run(f"{memory}/in", out := f"{memory}/out/", workers=2)
    assert len(list(read_rows(out))) == 200
    with pytest.raises(UsageError, match="different input"):
        run(f"{memory}/in/[ab].csv", out)
    run(f"{memory}/in/[ab].csv", out, restart=True)
    assert sorted(visible_objects(f"{memory}/out")) == ["/a.csv", "/b.csv"]
    for name, message in ("in/a.csv", "both an input and an output"), ("in/out/", "inside an input folder"):
        with pytest.raises(UsageError, match=message):
            run(f"{memory}/in", f"{memory}/{name}")


def test_a_run_stops_when_another_has_taken_its_output(tmp_path, memory, monkeypatch):
    corpus, out = write_corpus(tmp_path / "in.jsonl", 10), f"{memory}/out/"

    class Overtaken(FirstWord):
        def annotate(self, texts, options):
            (elsewhere := tmp_path / "elsewhere").mkdir()
            with monkeypatch.context() as patch:
                patch.setattr(tempfile, "tempdir", str(elsewhere))
                run(corpus, out, prefix="second_", restart=True)
            return super().annotate(texts, options)

    with pytest.raises(AmxsmallError, match="another run has taken it over"):
        run(corpus, out, Overtaken())
    assert all("second_confidence" in row.fields for row in read_rows(out))
