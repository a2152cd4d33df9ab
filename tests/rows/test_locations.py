import gzip
import io
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from amxsmall.errors import DataError
from amxsmall.rows import locations
from amxsmall.rows.locations import stamp
from amxsmall.rows.paths import find_files
from amxsmall.rows.reader import read_rows

fsspec = pytest.importorskip("fsspec")

ROWS = [{"text": f"row {i * i}"} for i in range(3000)]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS).encode()


def fields(name):
    return [row.fields for row in read_rows(name)]


def parquet():
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    pq.write_table(pa.Table.from_pylist(ROWS), file := io.BytesIO(), row_group_size=1000)
    return file.getvalue()


@pytest.fixture(autouse=True)
def small_requests(monkeypatch):
    monkeypatch.setattr(locations, "REQUEST_BYTES", 4096)


@pytest.fixture(params=["memory", "s3"])
def bucket(request, monkeypatch):
    if request.param == "memory":  # One store serves the whole process, and keeps the folders of other tests.
        yield "memory://locations"
        fsspec.filesystem("memory").rm("/locations", recursive=True)
        return
    pytest.importorskip("s3fs")
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": endpoint, "key": "a", "secret": "b"})
    fsspec.filesystem("s3").mkdir("bucket")
    yield "s3://bucket"
    fsspec.filesystem("s3").rm("bucket", recursive=True)
    server.stop()


def test_a_store_is_read_as_a_disk_is(bucket):
    store, root = locations.filesystem(bucket)
    files = {"b.jsonl.gz": gzip.compress(LINES), "k=v/[a].parquet": parquet(), "README.txt": b"hi"}
    for name, content in (files | {"_SUCCESS": b"", ".run/c.jsonl": b"{}"}).items():
        store.pipe_file(f"{root}/in/{name}", content)
    lines, table = f"{bucket}/in/b.jsonl.gz", f"{bucket}/in/k=v/[a].parquet"
    assert find_files([f"{bucket}/in"]) == find_files([f"{bucket}/in/", table]) == [lines, table]
    assert find_files([f"{bucket}/**/*.jsonl*"]) == [lines]
    assert fields(lines) == ROWS and fields(f"{bucket}/in/k=v") == [row | {"k": "v"} for row in ROWS]
    for missing in f"{bucket}/out", f"{bucket}/in/*.csv":
        with pytest.raises(DataError, match=re.escape(f"{missing}: no such file")):
            fields(missing)

    before = stamp(lines)
    assert before == stamp(lines) and before[0] == len(files["b.jsonl.gz"])
    store.pipe_file(f"{root}/in/b.jsonl.gz", bytes(before[0]))
    assert stamp(lines) != before


@pytest.fixture
def web():
    pytest.importorskip("aiohttp")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if (body := server.files.get(self.path.partition("?")[0])) is None:
                return self.send_error(403 if "secret" in self.path else 404)
            start, end = 0, len(body)
            if asked := server.has_ranges and re.match(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
                start, end = int(asked[1]), min(int(asked[2]) + 1, end)
            self.send_response(206 if asked else 200)
            self.send_header("Content-Length", str(end - start))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body[start : min(end, server.drops_at) if start < server.drops_at else end])

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.has_ranges, server.drops_at = {}, True, 1 << 30
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_web_server(web, has_ranges):
    web.has_ranges, web.files = has_ranges, {"/a.jsonl.gz": gzip.compress(LINES), "/a.parquet": parquet()}
    rows = list(read_rows(f"{web.url}/a.jsonl.gz?signature=[x]*"))
    assert [row.fields for row in rows] == ROWS and rows[0].place == f"{web.url}/a.jsonl.gz:1"
    if has_ranges:
        assert fields(f"{web.url}/a.parquet") == ROWS
    else:
        with pytest.raises(DataError, match="sends only whole files"):
            fields(f"{web.url}/a.parquet")
    for name, cause in ("b.csv", "no such file"), ("secret.csv", "status 403"):
        with pytest.raises(DataError, match=f"{name}: .*{cause}"):
            fields(f"{web.url}/{name}")


@pytest.mark.parametrize(
    ("name", "has_ranges"), [("a.jsonl", False), ("a.jsonl.gz", False), ("a.jsonl.gz", True), ("a.pq", True)]
)
def test_a_dropped_connection_is_an_error_and_never_a_reject(web, name, has_ranges):
    body = {"a.jsonl": LINES, "a.jsonl.gz": gzip.compress(LINES), "a.pq": parquet()}[name]
    if name == "a.pq":  # Longer than the end that pyarrow reads at once.
        body = (
            body[: -len(footer := body[-8 - int.from_bytes(body[-8:-4], "little") :])]
            + bytes(1 << 17)
            + footer
        )
    web.has_ranges, web.files, web.drops_at = has_ranges, {f"/{name}": body}, 5000
    with pytest.raises(DataError, match=f"{name}: .*connection"):
        list(read_rows(f"{web.url}/{name}"))


def test_an_unknown_scheme_is_named():
    with pytest.raises(DataError, match=r"s4://a/b\.csv: .*s4"):
        fields("s4://a/b.csv")
