from amxsmall.cli.demo import SAMPLES
from amxsmall.cli.main import main


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_every_sample_is_copied_and_described(tmp_path):
    assert main(["samples", str(tmp_path / "new/tour")]) == 0
    assert contents(tmp_path / "new/tour") == contents(SAMPLES)
    card = (SAMPLES / "README.md").read_text(encoding="utf-8")
    assert [path.name for path in SAMPLES.iterdir() if f"`{path.name}" not in card] == ["README.md"]


def test_nothing_of_the_users_is_replaced(tmp_path, capsys):
    (tmp_path / "README.md").write_text("mine")
    assert main(["samples", str(tmp_path)]) == 2
    assert "is not empty" in capsys.readouterr().err
    assert main(["samples", str(tmp_path / "README.md")]) == 1
    assert list(contents(tmp_path).values()) == [b"mine"]
