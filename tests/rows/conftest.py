import pytest

from amxsmall.rows.options import ReadOptions
from amxsmall.rows.reader import Row, read_rows


@pytest.fixture
def save(tmp_path, monkeypatch):
    """Write a file under the working folder, and give back its name."""
    monkeypatch.chdir(tmp_path)

    def save(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return save


@pytest.fixture
def read(save):
    """Each row's fields, and in the place of a reject its line and reason."""

    def read(name, content, **options):
        rows = read_rows([save(name, content)], ReadOptions(**options))
        return [row.fields if isinstance(row, Row) else f"{row.place}: {row.reason}" for row in rows]

    return read
