import errno
import fcntl
import os
import random
import resource
import shutil
import signal
import time
from dataclasses import replace

import pytest

from amxsmall.corpus.settings import RunSettings
from amxsmall.errors import AmxsmallError, DataError, UsageError
from amxsmall.rows.reader import read_rows
from tests.corpus.stand_in import (
    FirstWord,
    rows_saved,
    run,
    start,
    text_number,
    visible_files,
    wait_for,
    write_corpus,
)


def break_off(corpus, out, row=700, **settings):
    with pytest.raises(AmxsmallError, match="told to fail"):
        run(corpus, out, FirstWord(fail_on=text_number(row)), **settings)


@pytest.fixture
def corpus(tmp_path):
    return write_corpus(tmp_path / "in.jsonl", 1000, bad_every=300)


def test_twenty_kills_of_a_filtered_split_run(tmp_path):
    for n in range(6):
        write_corpus(tmp_path / f"in/{n}.jsonl", 3000, bad_every=997)
    where, by = "predicted_label != 'b' and id > 9", "predicted_label"

    def whole(root, workers):
        settings = {"where": where, "split_by": by, "output_format": "csv.gz", "workers": workers}
        return run(tmp_path / "in", root / "kept", dropped=root / "rest.jsonl", **settings)

    unbroken, expected = whole(tmp_path / "unbroken", 1), visible_files(tmp_path / "unbroken")
    root, moments = tmp_path / "killed", random.Random(0)
    words = [tmp_path / "in", "-o", out := root / "kept", "--where", where, "--split-by", by]
    words += ["--output-format", "csv.gz", "--dropped", root / "rest.jsonl"]
    for kill in range(20):
        before = rows_saved(out)
        # Two workers each write whole files, and five are fed with blocks.
        with start(*words, "--workers", {3: 2, 7: 5}.get(kill % 8, 1), pause=0.03) as process:
            if kill % 5:  # The others die while they start.
                wait_for(lambda: rows_saved(out) > before or process.poll() is not None)  # noqa: B023
            time.sleep(moments.uniform(0, 0.15))
            process.kill()
            process.communicate()  # Returns once the workers, which share standard error, have gone too.
        assert process.returncode == -signal.SIGKILL
        assert visible_files(root).items() <= expected.items()
    resumed = whole(root, 2)
    assert resumed.resumed_rows > 0 and resumed.totals == unbroken.totals
    assert visible_files(root) == expected
    ids = sorted(int(row.fields["id"]) for row in read_rows([out, root / "rest.jsonl"]))
    assert ids == sorted([i for i in range(3000) if (i + 1) % 997] * 6)


@pytest.mark.parametrize("out", ["out.jsonl", "out.parquet", "out/", "split/"])
def test_a_failure_at_any_step_of_the_bookkeeping_is_survived(tmp_path, monkeypatch, out):
    def attempt(name):
        curating = {"split_by": "predicted_label", "where": "id > 9", "dropped": tmp_path / name / "rest.csv"}
        run(tmp_path / "in", f"{tmp_path}/{name}/{out}", **curating if out == "split/" else {})

    pytest.importorskip("pyarrow" if out == "out.parquet" else "csv")
    for name in "ab":
        write_corpus(tmp_path / f"in/{name}.jsonl", 70, bad_every=40)
    monkeypatch.setattr(os, "fsync", lambda _: None)  # Waiting for the disk would be most of the time.
    attempt("unbroken")
    expected = visible_files(tmp_path / "unbroken")

    def failing(function):
        def call(*arguments, **options):
            nonlocal countdown
            if (countdown := countdown - 1) < 0:
                raise KeyboardInterrupt
            return function(*arguments, **options)

        return call

    for steps in range(200):
        countdown = steps
        with monkeypatch.context() as patch:
            for name in "fsync", "replace", "unlink":
                patch.setattr(os, name, failing(getattr(os, name)))
            try:
                attempt(str(steps))
                break
            except KeyboardInterrupt:
                pass
        assert visible_files(tmp_path / str(steps)).items() <= expected.items()
        attempt(str(steps))
        assert visible_files(tmp_path / str(steps)) == expected
    assert 10 < steps < 199


@pytest.mark.parametrize("extension", ["jsonl", "csv.gz", "parquet"])
def test_a_run_goes_on_from_inside_a_file(tmp_path, corpus, extension):
    pytest.importorskip("pyarrow" if extension == "parquet" else "csv")
    run(corpus, source := tmp_path / f"source.{extension}", prefix="old_")
    run(source, tmp_path / "unbroken.jsonl")
    break_off(source, tmp_path / "out.jsonl")
    # A model that fails on an early row shows that the row is not done again.
    assert run(source, tmp_path / "out.jsonl", FirstWord(fail_on=text_number(400))).resumed_rows > 400
    assert (tmp_path / "out.jsonl").read_bytes() == (tmp_path / "unbroken.jsonl").read_bytes()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"fingerprint": "two"}, "model"),
        ({"keep": ("id",)}, "--keep"),
        ({"backend": "other"}, "backend"),
        ({}, "input"),
    ],
)
def test_a_change_is_noticed_not_mixed_in(tmp_path, corpus, change, named):
    break_off(corpus, out := tmp_path / "out.jsonl")
    if not change:
        write_corpus(corpus, 900)
    with pytest.raises(AmxsmallError, match=f" {named}.*--restart"):
        run(corpus, out, **change)
    assert rows_saved(out) > 0
    assert run(corpus, out, restart=True, **change).resumed_rows == 0
    run(corpus, tmp_path / "fresh.jsonl", **change)
    assert out.read_bytes() == (tmp_path / "fresh.jsonl").read_bytes()


def test_an_input_that_changes_during_the_run_is_noticed(tmp_path, corpus):
    class Meddler(FirstWord):
        def annotate(self, texts, options):
            os.utime(corpus, (0, 0))
            return super().annotate(texts, options)

    with pytest.raises(DataError, match="changed while"):
        run(corpus, tmp_path / "out.jsonl", Meddler())
    assert not (tmp_path / "out.jsonl").exists()


@pytest.mark.parametrize("name", ["checkpoint.json", "*/0/checkpoint.json", "*/0/0.part", "*/0/rejects.part"])
def test_damaged_state_means_starting_again(tmp_path, corpus, name):
    break_off(corpus, tmp_path / "out.jsonl")
    (damaged,) = (tmp_path / ".out.jsonl.run").glob(name)
    damaged.write_text("{")
    assert run(corpus, tmp_path / "out.jsonl").resumed_rows == 0
    assert len((tmp_path / "out.jsonl").read_bytes().splitlines()) == 997


@pytest.mark.parametrize(("out", "state"), [("out.jsonl", ".out.jsonl.run"), ("out/", "out/.run")])
def test_state_of_a_newer_format_is_refused_and_kept(tmp_path, corpus, out, state):
    break_off(corpus, out := f"{tmp_path}/{out}")
    (tmp_path / state / "checkpoint.json").write_text('{"format_version": 3}')
    before = visible_files(tmp_path / state)
    with pytest.raises(AmxsmallError, match=r"checkpoint\.json has format 3, newer than 2\. Upgrade"):
        run(corpus, out)
    assert visible_files(tmp_path / state) == before
    assert run(corpus, out, restart=True).totals.rows == 997


def test_every_option_is_part_of_what_a_resumed_run_must_repeat(tmp_path, corpus):
    changes = {
        "reading": {"encoding": "cp1252", "delimiter": ";", "format": "jsonl", "header_line": 1}
        | {"partitions": False, "columns": ["a"], "quoting": "none", "sheet": "a", "with_source": True},
        "prediction": {"precision": "fp32", "cascade": False, "min_confidence": 0.5, "top_k": 2}
        | {"labels": ["x", "y"], "cutoffs": [1], "patterns": {"x": "y"}, "effort": "low", "explain": True}
        | {"novelty": True},
    }
    usual = RunSettings()
    assert len(changes["reading"]) == len(usual.reading.flags())
    assert changes["prediction"].keys() == vars(usual.prediction).keys()
    break_off(corpus, out := tmp_path / "out.jsonl")
    for group, values in changes.items():
        for name, value in values.items():
            with pytest.raises(UsageError, match=f"different (--)?(no-)?{name.replace('_', '-')}?\\."):
                run(corpus, out, **{group: replace(getattr(usual, group), **{name: value})})


def test_a_finished_folder_is_not_done_twice_unless_files_are_gone(tmp_path, corpus):
    run(corpus, out := f"{tmp_path}/out/")
    expected = visible_files(tmp_path / "out")
    assert run(corpus, out).resumed_rows == 997
    assert visible_files(tmp_path / "out") == expected
    (tmp_path / "out/in.jsonl").unlink()
    shutil.rmtree(tmp_path / "out/_rejects")
    assert run(corpus, out).resumed_rows == 0
    assert visible_files(tmp_path / "out") == expected


def test_a_dead_worker_ends_the_run_and_loses_nothing(tmp_path, corpus):
    with pytest.raises(AmxsmallError, match="A worker was killed by signal 9"):
        run(corpus, tmp_path / "a/out.jsonl", FirstWord(die_on=text_number(900)), workers=2)
    assert run(corpus, tmp_path / "a/out.jsonl").resumed_rows > 0
    run(corpus, tmp_path / "b/out.jsonl")
    assert visible_files(tmp_path / "a") == visible_files(tmp_path / "b")


def test_a_second_run_is_refused_and_ctrl_c_is_quiet(tmp_path):
    corpus, out = write_corpus(tmp_path / "in.jsonl", 3000), tmp_path / "a/out.jsonl"

    def listen():  # A shell's background jobs inherit an ignored SIGINT.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with start(corpus, "-o", out, "--workers", 2, "--text", "text", pause=0.5, preexec_fn=listen) as first:
        wait_for(lambda: rows_saved(out))
        with pytest.raises(AmxsmallError, match="Another run is writing"):
            run(corpus, out, restart=True)
        first.send_signal(signal.SIGINT)
        assert first.communicate() == (b"", b"amxsmall: interrupted\n")
    assert run(corpus, out).resumed_rows > 0
    run(corpus, tmp_path / "b/out.jsonl")
    assert visible_files(tmp_path / "a") == visible_files(tmp_path / "b")


def test_a_full_disk(tmp_path, corpus):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    out = tmp_path / "a/out.jsonl"
    with start(corpus, "-o", out, "--workers", 1, preexec_fn=limit) as process:
        assert b"Make room, and the same command resumes" in process.communicate()[1].splitlines()[-1]
    assert process.returncode == 1 and not out.exists()
    assert run(corpus, out).resumed_rows > 0
    run(corpus, tmp_path / "b/out.jsonl")
    assert visible_files(tmp_path / "a") == visible_files(tmp_path / "b")


def test_a_file_system_with_no_locks_gets_a_warning_and_the_run_goes_on(
    tmp_path, corpus, monkeypatch, caplog
):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert run(corpus, f"{tmp_path}/out/").totals.rows == 997
    assert caplog.text.count("out/: this file system has no locks") == 1


@pytest.mark.parametrize("out", ["out.csv", "out.parquet", "out/"])
def test_a_file_that_is_replaced_keeps_its_permissions(tmp_path, corpus, out):
    pytest.importorskip("pyarrow" if out == "out.parquet" else "csv")
    run(corpus, out := f"{tmp_path}/a/{out}")
    files = [tmp_path / f"a{name}" for name in visible_files(tmp_path / "a")]
    for file in files:
        file.chmod(0o640)
    run(corpus, out, prefix="new_", restart=True)
    assert [file.stat().st_mode & 0o777 for file in files] == [0o640, 0o640]
