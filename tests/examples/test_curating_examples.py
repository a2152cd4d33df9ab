import json
import runpy
import sys
from functools import partial
from pathlib import Path

import pytest

import amxsmall

EXAMPLES = Path(__file__).parents[2] / "examples"
SPORT = [
    f"The {who} won the football match with a late goal." for who in ("home team", "visitors", "champions")
]
FOOD = [f"Fry the {what} in butter and add a little salt." for what in ("onions", "mushrooms", "potatoes")]
GERMAN = ["Das Wetter ist heute sehr schön und wir gehen spazieren."]


def write(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def rows_of(path):
    return [row.fields for row in amxsmall.read_rows(path)]


@pytest.fixture
def example(tmp_path, monkeypatch):
    def call(name, *words):
        monkeypatch.setattr(sys, "argv", [name, *words])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    monkeypatch.chdir(tmp_path)
    Path("corpus").mkdir()
    write("corpus/rows.jsonl", ({"text": text, "n": n} for n, text in enumerate(SPORT + GERMAN + FOOD)))
    return call


def test_the_quality_filter_keeps_the_better_half_of_the_english(example, tiny_start, monkeypatch):
    monkeypatch.setattr(amxsmall, "Scorer", partial(amxsmall.Scorer, start=tiny_start, epochs=5))
    write(
        "rated.jsonl",
        ({"text": f"{x} {n}", "score": 4 * (x in FOOD)} for x in SPORT + FOOD for n in range(9)),
    )
    example("filter_by_quality.py", "rated.jsonl", "corpus", "out", "--share", "0.5")
    assert [row["text"] for row in rows_of("out/kept")] == FOOD
    assert [row["quality"] is None for row in rows_of("out/dropped")] == [False, False, False, True]


def test_clusters_follow_the_subjects(example, capsys):
    pytest.importorskip("pyarrow"), pytest.importorskip("sklearn")
    example("cluster_with_embeddings.py", "corpus", "out", "--clusters", "3")
    found = [row["cluster"] for row in rows_of("out/clusters.parquet")]
    assert found == [found[0]] * 3 + [found[3]] + [found[4]] * 3 and len(set(found)) == 3
    assert FOOD[0] in capsys.readouterr().out


def test_the_datatrove_step_filters_on_its_own_fields_and_on_metadata(example):
    pytest.importorskip("datatrove"), pytest.importorskip("orjson")
    example("datatrove_step.py", "lang=language", "corpus", "out", "--where", 'lang == "en" and n > 0')
    kept = rows_of("out")
    assert [row["text"] for row in kept] == SPORT[1:] + FOOD
    assert kept[0]["metadata"].items() >= {"lang": "en", "n": 1}.items()
